"""Commands in one process share what they trace and compile from built-ins alone.

Most tests train the same tiny model, and tracing it again took half of their time. Nothing that
comes from a plug-in or a file is shared, since a test may change those between two commands.
"""

import os

from optbench.backends.jax.devices import numerics
from optbench.backends.jax.training.compiler import Compiler
from optbench.data.load import Datasets
from optbench.recipe.plugin_sources import is_plugin

_INSTALLED_DATA = ("digits", "prose", "mnist5k", "mnist1d", "quadratic")
_KEEPERS = {}  # for each task and environment, a compiler that outlives the command
_KEPT_BY = {}  # the keeper of each task and chain factory
_task, _chains, _once = Compiler.task, Compiler.chains, Compiler._once


def _keeper(task):
    parts = (task.model, *task.scorers.values())
    if task.data.type not in _INSTALLED_DATA or task.init_from:
        return None
    if any(is_plugin(part.type) for part in parts):
        return None
    switches = sorted(item for item in os.environ.items() if item[0].startswith("OPTBENCH_"))
    key = repr((task, switches, numerics.described()))
    if key not in _KEEPERS:
        _KEEPERS[key] = Compiler(Datasets())
    return _KEEPERS[key]


def _shared_task(compiler, spec):
    keeper = _keeper(spec)
    if keeper is None:
        return _task(compiler, spec)
    task = _task(keeper, spec)
    _KEPT_BY[task] = keeper
    return task


def _shared_chains(compiler, spec):
    keeper = _keeper(spec.task)
    if keeper is None or is_plugin(spec.optimizer.type):
        return _chains(compiler, spec)
    chains = _chains(keeper, spec)
    _KEPT_BY[chains] = keeper
    return chains


def _shared_once(compiler, key, build):
    """A compiled program's key begins with the task or the chain factory that it is made from."""
    if isinstance(key, tuple):
        compiler = _KEPT_BY.get(key[0], compiler)
    return _once(compiler, key, build)


def share_programs(monkeypatch):
    monkeypatch.setattr(Compiler, "task", _shared_task)
    monkeypatch.setattr(Compiler, "chains", _shared_chains)
    monkeypatch.setattr(Compiler, "_once", _shared_once)
