"""The data types that a recipe can name. A source's keyword arguments are the recipe's keys."""

from collections.abc import Callable

from optbench.data.arrays.cora import cora
from optbench.data.arrays.mnist1d import mnist1d
from optbench.data.arrays.quadratic import quadratic
from optbench.data.arrays.splits import arrays
from optbench.data.dataset import Dataset
from optbench.data.images.cifar import cifar10, cifar100
from optbench.data.images.digits import digits
from optbench.data.images.mnist5k import mnist5k
from optbench.data.text.prose import prose
from optbench.data.text.tiny_shakespeare import tiny_shakespeare
from optbench.data.text.token_files import tokens
from optbench.data.text.user_text import text
from optbench.data.tfds.source import tfds

SOURCES: dict[str, Callable[..., Dataset]] = {
    "arrays": arrays,
    "cifar10": cifar10,
    "cifar100": cifar100,
    "cora": cora,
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
