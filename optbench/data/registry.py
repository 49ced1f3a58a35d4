"""The data types that a recipe can name. A source's keyword arguments are the recipe's keys."""

from collections.abc import Callable

from optbench.data.arrays import arrays
from optbench.data.cifar import cifar10, cifar100
from optbench.data.dataset import Dataset
from optbench.data.digits import digits
from optbench.data.mnist1d import mnist1d
from optbench.data.mnist5k import mnist5k
from optbench.data.prose import prose
from optbench.data.quadratic import quadratic
from optbench.data.text import text
from optbench.data.tfds import tfds
from optbench.data.tiny_shakespeare import tiny_shakespeare
from optbench.data.tokens import tokens

SOURCES: dict[str, Callable[..., Dataset]] = {
    "arrays": arrays,
    "cifar10": cifar10,
    "cifar100": cifar100,
    "digits": digits,
    "mnist1d": mnist1d,
    "mnist5k": mnist5k,
    "prose": prose,
    "quadratic": quadratic,
    "text": text,
    "tfds": tfds,
    "tiny_shakespeare": tiny_shakespeare,
    "tokens": tokens,
}
