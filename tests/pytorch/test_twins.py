"""PyTorch classes through a recipe, against the same training in PyTorch alone.

A sample of one of each kind runs by default, and `make pytorch` runs them all.
"""

import inspect
import os
import pkgutil

import jax
import numpy as np
import pytest
from support import specs, write_files

torch = pytest.importorskip("torch", reason="needs the extra `torch-tests`")
library = pytest.importorskip("pytorch_optimizer", reason="needs the extra `torch-tests`")

from pytorch import twin  # noqa: E402

from optbench.devices.placement import Placement  # noqa: E402
from optbench.errors import InputError  # noqa: E402
from optbench.training.stack import start_stack  # noqa: E402


def classes(module):
    found = {x for x in vars(module).values() if inspect.isclass(x)} - {torch.optim.Optimizer}
    own = (x for x in found if x.__module__.startswith(module.__name__))
    optimizers = (x for x in own if issubclass(x, torch.optim.Optimizer))
    return sorted(f"{module.__name__}:{kind.__name__}" for kind in optimizers)


ALL = classes(torch.optim) + classes(library)
REFUSED = {
    "SparseAdam": "needs sparse gradients",
}
# Their twins drift as far from themselves when the start moves in its last bits.
AMPLIFY = set()
SAMPLE = [
    *(f"torch.optim:{name}" for name in ("AdamW", "LBFGS", "Muon", "Adafactor", "SparseAdam")),
    *(f"pytorch_optimizer:{name}" for name in ("Muon", "SophiaH", "ScheduleFreeAdamW", "Kron")),
    *(f"pytorch_optimizer:{name}" for name in ("SAM", "Lookahead", "AdamMini", "SOAP", "LOMO")),
]
TOLERANCE = 1e-3  # of the distance travelled


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ALL if os.environ.get("OPTBENCH_TEST_ALL_CLASSES") else SAMPLE)
def test_a_class_agrees_with_its_twin_or_is_refused(kind, tmp_path):
    name, found = kind.partition(":")[2], pkgutil.resolve_name(kind)
    write_files(tmp_path, {"net.py": twin.PLUG_IN})
    settings = {"learning_rate": twin.rate_of(found), "weight_decay": twin.decay_of(found)}
    for key in {"base_optimizer", "optimizer"} & twin.named(found).keys():
        settings[key] = "torch.optim:AdamW"
    compiler, runs = specs(
        tmp_path,
        data={"type": "net.py:data"},
        model={"type": "net.py:Net"},
        train={"steps": twin.STEPS, "eval_every": 4, "schedule": {"type": "cosine", "end": 0.1}},
        optimizers={"it": {"type": kind, **settings}},
    )
    if name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[name]):
            compiler.chains(runs["it"])
        return
    compiled = compiler.step(runs["it"], Placement(jax.devices()[:1]))
    run = start_stack([runs["it"]], compiled)
    start, batches = run.weights()[0], compiled.shared.feeder.batches(0).steps(0, twin.STEPS)
    ours = twin.in_pytorchs_layout(run.advance_to(twin.STEPS).weights()[0])
    theirs = twin.train(found, start, batches)
    way, gap = (twin.distance(theirs, x) for x in (twin.in_pytorchs_layout(start), ours))
    assert way > 0
    if name not in AMPLIFY:
        assert gap <= TOLERANCE * way, (gap / way, way, drift(found, start, batches, theirs) / way)
    else:
        assert gap <= 5 * drift(found, start, batches, theirs)


def drift(found, start, batches, end):
    rng = np.random.default_rng(0)

    def jittered():
        return {k: x * np.float32(1 + 1e-7 * rng.normal(size=x.shape)) for k, x in start.items()}

    return max(twin.distance(end, twin.train(found, jittered(), batches)) for _ in range(3))
