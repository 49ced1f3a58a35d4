"""optbench's GPT, ResNet and ViT in PyTorch. Axes: B batch, L positions, D width."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SIDE, CHANNELS = 32, 3
_GELU_FORMS = {"gelu": "tanh", "gelu_exact": "none"}


class Block(nn.Module):
    def __init__(
        self, width: int, heads: int, mlp_width: int, activation: str, causal: bool, bias: bool
    ) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.attention_norm = nn.LayerNorm(width, bias=bias)
        self.qkv = nn.Linear(width, 3 * width, bias=bias)
        self.attention_out = nn.Linear(width, width, bias=bias)
        self.mlp_norm = nn.LayerNorm(width, bias=bias)
        self.mlp_in = nn.Linear(width, mlp_width, bias=bias)
        self.activation = nn.GELU(_GELU_FORMS[activation])
        self.mlp_out = nn.Linear(mlp_width, width, bias=bias)

    def forward(self, x_BxLxD: Tensor) -> Tensor:
        batch, length, width = x_BxLxD.shape
        parts = self.qkv(self.attention_norm(x_BxLxD)).split(width, 2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x_BxLxD = x_BxLxD + self.attention_out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x_BxLxD + self.mlp_out(self.activation(self.mlp_in(self.mlp_norm(x_BxLxD))))


class GPT(nn.Module):
    def __init__(
        self,
        classes: int,
        layers: int,
        width: int,
        heads: int,
        context: int,
        activation: str = "gelu",
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(classes, width)
        self.positions = nn.Parameter(torch.empty(context, width))
        blocks = (
            Block(width, heads, 4 * width, activation, causal=True, bias=False)
            for _ in range(layers)
        )
        self.blocks = nn.Sequential(*blocks)
        self.final_norm = nn.LayerNorm(width, bias=False)
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                shrink = math.sqrt(2 * layers) if name.endswith("_out.weight") else 1
                nn.init.normal_(parameter, std=0.02 / shrink)

    def forward(self, tokens_BxL: Tensor) -> Tensor:
        x_BxLxD = self.blocks(self.tokens(tokens_BxL) + self.positions)
        return F.linear(self.final_norm(x_BxLxD), self.tokens.weight)


def _conv_norm(inputs: int, channels: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, channels, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int) -> None:
        super().__init__()
        self.conv_0 = _conv_norm(inputs, channels, 3, stride)
        self.conv_1 = _conv_norm(channels, channels, 3, 1)
        same = stride == 1 and inputs == channels
        self.shortcut = nn.Identity() if same else _conv_norm(inputs, channels, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.shortcut(x) + self.conv_1(F.relu(self.conv_0(x))))


class ResNet(nn.Module):
    def __init__(self, classes: int, blocks: Sequence[int], width: int) -> None:
        super().__init__()
        self.stem = _conv_norm(CHANNELS, width, 3, 1)
        self.blocks = nn.Sequential()
        inputs = width
        for stage, count in enumerate(blocks):
            for n in range(count):
                channels, stride = width * 2**stage, 2 if stage > 0 and n == 0 else 1
                self.blocks.append(BasicBlock(inputs, channels, stride))
                inputs = channels
        self.head = nn.Linear(inputs, classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, images_BxHxWxC: Tensor) -> Tensor:
        # This view is already in the channels_last format, so nothing is copied.
        x = images_BxHxWxC.permute(0, 3, 1, 2)
        return self.head(self.blocks(F.relu(self.stem(x))).mean((2, 3)))


class ViT(nn.Module):
    def __init__(
        self,
        classes: int,
        layers: int,
        width: int,
        heads: int,
        patch: int,
        mlp_width: int | None = None,
    ) -> None:
        super().__init__()
        self.patch = patch
        self.patches = nn.Linear(patch * patch * CHANNELS, width)
        self.positions = nn.Parameter(torch.randn((SIDE // patch) ** 2, width) * width**-0.5)
        blocks = (
            Block(width, heads, mlp_width or 4 * width, "gelu", causal=False, bias=True)
            for _ in range(layers)
        )
        self.blocks = nn.Sequential(*blocks)
        self.final_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, classes)

    def forward(self, images_BxHxWxC: Tensor) -> Tensor:
        across = SIDE // self.patch
        tiles = images_BxHxWxC.reshape(-1, across, self.patch, across, self.patch, CHANNELS)
        x_BxLxD = self.patches(tiles.transpose(2, 3).flatten(3).flatten(1, 2)) + self.positions
        return self.head(self.final_norm(self.blocks(x_BxLxD)).mean(1))


def build(model: Mapping[str, Any], classes: int) -> nn.Module:
    """From a recipe's `model` mapping. A setting that is not implemented here is an error."""
    settings = dict(model)
    kind = {"gpt": GPT, "resnet": ResNet, "vit": ViT}[settings.pop("type")]
    return kind(classes, **settings)
