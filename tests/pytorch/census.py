"""Trains each class of torch.optim and pytorch-optimizer from a recipe, beside its twin.

`make pytorch` runs this file, and test_twins.py runs a sample.
"""

import collections
import functools
import inspect
import multiprocessing
import pkgutil
import sys
import tempfile
import warnings

import jax
import numpy as np
import pytorch_optimizer
import torch
from pytorch import twin
from support import specs, write_files

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.start import start_stack
from optbench.common.errors import InputError
from optbench.data.load import Datasets

AGREES, AMPLIFIES, REFUSED, WRONG = "agree", "amplify rounding", "are refused", "are WRONG"
TOLERANCE = 1e-3  # of the distance travelled


def classes(module):
    found = {x for x in vars(module).values() if inspect.isclass(x)} - {torch.optim.Optimizer}
    own = (x for x in found if x.__module__.startswith(module.__name__))
    optimizers = (x for x in own if issubclass(x, torch.optim.Optimizer))
    return sorted(f"{module.__name__}:{kind.__name__}" for kind in optimizers)


@functools.cache
def shared_compiler():
    """Every class trains the same network on the same data, so that is traced once."""
    return Compiler(Datasets())


def started(kind, folder, warmup=0):
    found = pkgutil.resolve_name(kind)
    write_files(folder, {"net.py": twin.PLUG_IN})
    settings = {"learning_rate": twin.rate_of(found), "weight_decay": twin.decay_of(found)}
    settings |= twin.ARGUMENTS.get(found.__name__, {})
    for key in {"base_optimizer", "optimizer"} & twin.named(found).keys():
        settings[key] = "torch.optim:AdamW"
    schedule = {"type": "cosine", "end": 0.1, "warmup": warmup}
    _, runs = specs(
        folder,
        data={"type": "net.py:data"},
        model={"type": "net.py:Net"},
        train={"steps": twin.STEPS, "eval_every": 4, "schedule": schedule},
        optimizers={"it": {"type": kind, **settings}},
    )
    step = shared_compiler().step(runs["it"], Placement(jax.devices()[:1]))
    return start_stack([runs["it"]], step)


def outcome(kind, folder):
    """What becomes of a class, and the evidence."""
    try:
        run = started(kind, folder)
    except InputError as error:
        return REFUSED, error.message
    start, found = run.weights()[0], pkgutil.resolve_name(kind)
    batches = run.compiled.shared.feeder.batches(0).steps(0, twin.STEPS)
    run.advance_to(3).weights()  # being scored must not disturb it
    ours = twin.in_pytorchs_layout(run.advance_to(twin.STEPS).weights()[0])
    theirs = twin.train(found, start, batches)
    way = twin.distance(theirs, twin.in_pytorchs_layout(start))
    gap = twin.distance(theirs, ours) / way
    if gap <= TOLERANCE:
        return AGREES, f"{gap:.0e}"
    rng = np.random.default_rng(0)
    starts = [
        {k: x * np.float32(1 + 1e-7 * rng.normal(size=x.shape)) for k, x in start.items()}
        for _ in range(3)
    ]
    drift = max(twin.distance(theirs, twin.train(found, x, batches)) for x in starts) / way
    evidence = f"{gap:.0e}, and {drift:.0e} between twins that start 1e-7 apart"
    return AMPLIFIES if gap <= 5 * drift else WRONG, evidence


def bears_a_warm_up(kind, folder):
    run = started(kind, folder, warmup=2)
    start, end = (twin.in_pytorchs_layout(run.advance_to(n).weights()[0]) for n in (0, twin.STEPS))
    return 0 < twin.distance(start, end) < 1e3


def examined(kind):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        result, evidence = outcome(kind, folder)
        if result != REFUSED and not bears_a_warm_up(kind, folder):
            result, evidence = WRONG, "a warm-up breaks it"
    print(f"{kind}: {evidence}", flush=True)
    return result


def main():
    kinds, found = classes(torch.optim) + classes(pytorch_optimizer), collections.defaultdict(list)
    kinds = sys.argv[1:] or kinds
    # JAX keeps what it has compiled, and a process may map only so many pieces of code.
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=20) as pool:
        for kind, result in zip(kinds, pool.imap(examined, kinds), strict=True):
            found[result].append(kind)
    total = sum(map(len, found.values()))
    for result, members in found.items():
        names = ", ".join(kind.partition(":")[2] for kind in members)
        print(f"{len(members)} of {total} {result}" + f": {names}" * (result != AGREES))
    return bool(found[WRONG]) or len(found[AGREES]) < 0.9 * (total - len(found[AMPLIFIES]))


if __name__ == "__main__":
    sys.exit(main())
