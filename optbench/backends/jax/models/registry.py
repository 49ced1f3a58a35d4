"""The models and losses that a recipe can name."""

from optbench.backends.jax.models.cnn import CNN
from optbench.backends.jax.models.gpt import GPT
from optbench.backends.jax.models.llama import Llama
from optbench.backends.jax.models.losses import cross_entropy, squared_error
from optbench.backends.jax.models.mlp import MLP
from optbench.backends.jax.models.resnet import ResNet
from optbench.backends.jax.models.vit import ViT

MODELS = {"gpt": GPT, "llama": Llama, "cnn": CNN, "resnet": ResNet, "vit": ViT, "mlp": MLP}
LOSSES = {"cross_entropy": cross_entropy, "squared_error": squared_error}
