"""Settings under which two forms of a step can be compared, and the comparison."""

import jax
import numpy as np
import pytest

from optbench.backends.jax.devices.placement import DataParallel, Placement, Sharded

CPUS = jax.devices("cpu")
ONE, FOUR, MESH = Placement(CPUS[:1]), DataParallel(CPUS), Sharded(CPUS, 2)
# Rules that divide a gradient by its own size turn rounding into whole steps where it is near
# zero, so they get a large eps here. Sophia gets settings under which its curvature matters.
SOPHIA = {"update_interval": 2, "b2": 0.5}
SETTINGS = {
    **{kind: {"eps": 1e-3} for kind in ("adam", "adamw", "nadamw", "amsgrad", "rmsprop", "lamb")},
    **{kind: {"eps": 1e-3} for kind in ("adagrad", "ademamix", "muon", "schedule_free_adamw")},
    **{kind: {"eps": 1e-3} for kind in ("mars", "normuon")},
    "prodigy": {"eps": 1e-3, "estim_lr0": 1.0},
    "shampoo": {"eps": 1e-3, "matrix_epsilon": 1e-2, "precondition_frequency": 2},
    "soap": {"eps": 1.0, "precondition_frequency": 2, "learning_rate": 0.1},
    "sophia_h": {**SOPHIA, "gamma": 10, "eps": 1e-2},
    "schedule_free_sophia": {**SOPHIA, "gamma": 10, "eps": 1e-2},
    "sophia_g": {**SOPHIA, "rho": 10},
}
CNN = {"type": "cnn", "channels": [4], "hidden": [], "batch_norm": True}


def optimizer(kind, **more):
    return {kind: {"learning_rate": 0.01, "weight_decay": 0.1, **SETTINGS.get(kind, {}), **more}}


def assert_same_steps(ours, reference, atol=2e-5):
    for name in ("grad_norm_sum", "loss_sum"):
        assert getattr(ours.tally, name) == pytest.approx(
            getattr(reference.tally, name), rel=5 * atol
        )
    for a, b in zip(jax.tree.leaves(ours[:2]), jax.tree.leaves(reference[:2]), strict=True):
        np.testing.assert_allclose(a, b, atol=atol)
