"""The trainer behind `make tuning`, which calls the runner's private parts."""

import math

from support import ROOT

COSINE = {"schedule": "cosine"}


def test_the_trainer_gives_final_losses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.tuning.trainer import Trainer

    trainer = Trainer(tmp_path, "digits", {"type": "sgd", "learning_rate": "auto"}, train=COSINE)
    found = trainer.search(0, 6)
    assert 3 <= found.cost <= 6 and max(trainer.losses(found.winner, [0, 1])) < 1
    assert trainer.losses({"learning_rate": 1e30}, [0]) == [math.inf]
