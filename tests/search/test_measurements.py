"""The trainer behind `make tuning`, which calls the runner's private parts."""

import math

from support import ROOT


def test_the_trainer_gives_final_losses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.tuning.trainer import Trainer

    runs = [({"learning_rate": rate}, 0) for rate in (0.1, 1e30)]
    trained, diverged = Trainer(tmp_path, "digits", "sgd").losses(runs)
    assert trained < 1 and diverged == math.inf
