"""The models and losses that a recipe can name."""

from optbench.models.cnn import CNN
from optbench.models.gpt import GPT
from optbench.models.llama import Llama
from optbench.models.losses import cross_entropy, squared_error
from optbench.models.mlp import MLP
from optbench.models.resnet import ResNet
from optbench.models.vit import ViT

MODELS = {"gpt": GPT, "llama": Llama, "cnn": CNN, "resnet": ResNet, "vit": ViT, "mlp": MLP}
LOSSES = {"cross_entropy": cross_entropy, "squared_error": squared_error}
