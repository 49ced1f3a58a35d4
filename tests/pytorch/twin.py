"""A small network and its training loop in PyTorch alone, as a class's author would write them."""

import inspect
import math
import random

import numpy as np
import torch
from torch import nn

# The same network in Flax, and data for it. Its sizes differ, so a transposed kernel would show.
PLUG_IN = """
import flax.linen as nn
import numpy as np

class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.tanh(nn.Conv(6, (3, 2), padding="VALID", name="a")(x)).reshape(len(x), -1)
        x = nn.LayerNorm(1e-5, name="c")(nn.Dense(12, name="b")(x))
        return nn.Dense(10, name="d")(nn.tanh(x))

def data():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 256, 4, 3, 3), np.float32)
    y = (x.reshape(3, 256, -1) @ rng.standard_normal((36, 10))).argmax(-1)
    splits = enumerate(["train", "val", "test"])
    return {f"{k}_{name}": v[n] for n, name in splits for k, v in (("x", x), ("y", y))}
"""
STEPS, DECAY, EXAMPLES, SECOND_RATE = 8, 0.01, 256, 3e-4


class Net(nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.a, self.b = nn.Conv2d(3, 6, (3, 2)), nn.Linear(24, 12)
        self.c, self.d = nn.LayerNorm(12), nn.Linear(12, 10)
        self.load_state_dict(in_pytorchs_layout(weights))

    def forward(self, x):
        x = self.a(x.permute(0, 3, 1, 2)).tanh().permute(0, 2, 3, 1).flatten(1)
        return self.d(self.c(self.b(x)).tanh())


def in_pytorchs_layout(weights):
    axes = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
    return {
        f"{path.split('/')[1]}.{'bias' if path.endswith('bias') else 'weight'}": torch.tensor(
            np.ascontiguousarray(x.transpose(axes[x.ndim]))
        )
        for path, x in weights.items()
    }


# What each class's documentation asks of its caller.
CLOSURE = {"LBFGS", "BSAM", "AliG", "SAM", "LookSAM", "FriendlySAM"}
GRAPH = {"AdaHessian", "SophiaH"}
USE_MUON = {"Muon", "AdaMuon", "AdaGO", "MuonClip", "NorMuon"}
MATRICES_ONLY = {"SpectralSphere"}
TAKES_A_CLASS = {"SAM", "LookSAM", "FriendlySAM"}
TAKES_AN_OPTIMIZER = {"Lookahead", "OrthoGrad", "TRAC", "ScheduleFreeWrapper", "Magma", "PCGrad"}
REQUIRED = {"num_iterations": STEPS, "num_data": EXAMPLES}
# At their defaults these would diverge on small batches, or not have begun to move.
ARGUMENTS = {"LBFGS": {"max_iter": 2}, "AdaShift": {"keep_num": 3}, "TRAC": {"s_prev": 0.01}}


def named(kind):
    return inspect.signature(kind).parameters


def rate_of(kind):
    default = getattr(named(kind).get("lr"), "default", None)
    usable = isinstance(default, int | float) and default > 0 and kind is not torch.optim.LBFGS
    return default if usable else 1e-2


def is_wrapper(kind):
    return kind.__name__ in TAKES_A_CLASS | TAKES_AN_OPTIMIZER


def decay_of(kind):
    return DECAY * ("weight_decay" in named(kind) or is_wrapper(kind))


def optimizers(kind, net):
    name, rate, decay = kind.__name__, rate_of(kind), decay_of(kind)
    given = REQUIRED | {"lr": rate, "weight_decay": decay} | ARGUMENTS.get(name, {})
    given = {key: value for key, value in given.items() if key in named(kind)}
    matrices = [net.a.weight, net.b.weight, net.d.weight]
    vectors = [net.a.bias, net.b.bias, net.c.bias, net.c.weight, net.d.bias]

    def group(params, decay=decay, lr=rate, **keys):
        keys |= {"weight_decay": decay} if decay_of(kind) else {}
        return {"params": params, "lr": lr, **keys}

    groups = [group(matrices), group(vectors, 0.0)]
    if not decay:
        groups = [group([x for _, x in sorted(net.named_parameters())])]
    if kind is torch.optim.Muon or name in MATRICES_ONLY:
        rest = [group(matrices[::2], lr=SECOND_RATE), group(vectors, 0.0, SECOND_RATE)]
        return [kind([net.b.weight], **given), torch.optim.AdamW(rest, betas=(0.9, 0.95))]
    if name in USE_MUON:
        second = {"lr": named(kind)["adamw_lr"].default, "use_muon": False}
        rest = [group(matrices[2:], **second), group(vectors, 0.0, **second)]
        return [kind([group(matrices[:2], use_muon=True), *rest], **given)]
    if name in TAKES_A_CLASS:
        return [kind(groups, torch.optim.AdamW, lr=rate)]
    if name in TAKES_AN_OPTIMIZER:
        return [kind(torch.optim.AdamW(groups, lr=rate), **ARGUMENTS.get(name, {}))]
    return [kind({"AdamMini": net, "LBFGS": net.parameters()}.get(name, groups), **given)]


def reseed(number):
    """As docs/reference/pytorch.md says that it is done for seed 0."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(number * 0x85EBCA6B % 2**32)


def train(kind, weights, batches):
    """The weights to score after a cosine decay to a tenth of each group's rate."""
    net, name = Net(weights), kind.__name__
    reseed(0)
    own, *others = all_of_them = optimizers(kind, net)
    groups = [group for optimizer in all_of_them for group in optimizer.param_groups]
    peaks = [group.get("lr") for group in groups]
    getattr(own, "train", list)()
    for step, (x, y) in enumerate(zip(*map(torch.tensor, batches), strict=True)):

        def closure(x=x, y=y):
            loss = nn.functional.cross_entropy(net(x), y.long())
            grads = torch.autograd.grad(loss, list(net.parameters()), create_graph=name in GRAPH)
            for param, grad in zip(net.parameters(), grads, strict=True):
                param.grad = grad.contiguous()
            return loss.detach()

        for group, peak in zip(groups, peaks, strict=True):
            group["lr"] = peak and peak * (0.55 + 0.45 * math.cos(math.pi * step / STEPS))
        reseed(step + 1)
        closure()
        for other in others:
            other.step()
        own.step(*[torch.enable_grad()(closure)] * (name in CLOSURE))
    getattr(own, "eval", list)()
    return net.state_dict()


def distance(first, second):
    return math.sqrt(sum(float(((first[k] - second[k]) ** 2).sum()) for k in first))
