"""A class that edits the gradients before its parent's step is not benchmarked as its parent."""

import pytest
from support import last_losses, write_files, write_recipe

pytest.importorskip("torch")

SCALED = """
import torch


class Scaled(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr)

    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                p.grad.mul_(4)
        return super().step(closure)
"""


def test_a_closure_does_not_undo_the_edits(cli, tmp_path):
    write_files(tmp_path, {"scaled.py": SCALED})
    optimizers = {
        "sgd": {"learning_rate": 0.2},
        "scaled": {"type": "scaled.py:Scaled", "learning_rate": 0.05},
    }
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    losses = last_losses(tmp_path)
    assert losses["scaled"] == pytest.approx(losses["sgd"], rel=1e-4)
