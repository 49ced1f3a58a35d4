"""Commands in one process share what they trace and compile from built-ins alone.

Most tests train the same tiny model, and tracing it again took half of their time. Whatever comes
from a plug-in or a file is traced anew, since a test may change those between two commands. Only
if that gives the very same program is its lowered form shared.
"""

import gc
import itertools
import os
import types
from pathlib import Path

import jax

from optbench.backends.jax.devices import numerics
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.programs import Digester, calls_out
from optbench.data.load import Datasets
from optbench.recipe.plugin_sources import is_plugin

_INSTALLED_DATA = ("digits", "prose", "mnist5k", "mnist1d", "quadratic")
# Linux allows 65,530 by default, and a slow test may take thousands.
_MOST_MAPS = 58_000
_MOST_MAPS_IF_SLOW = 30_000
_TESTS = itertools.count()
_KEEPERS = {}  # for each task and environment, a compiler that outlives the command
_KEPT_BY = {}  # the keeper of each task and chain factory
_LOWERED = {}
_task, _chains, _once = Compiler.task, Compiler.chains, Compiler._once
_jit = Placement._jit


def _circumstances():
    """All else that a program may depend on."""
    prefixes = ("OPTBENCH_CPU", "OPTBENCH_DATA", "OPTBENCH_FUSED", "XLA_", "NVIDIA_")
    switches = [(name, os.environ[name]) for name in os.environ if name.startswith(prefixes)]
    settings = [getattr(numerics._config(name), name, None) for name in numerics._USUAL]
    return repr((sorted(switches), settings))


def _keeper(task):
    parts = (task.model, *task.scorers.values())
    if task.data.type not in _INSTALLED_DATA or task.init_from:
        return None
    if any(is_plugin(part.type) for part in parts):
        return None
    key = repr((task, _circumstances()))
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


def _shared_jit(placement, function, donate, args):
    def lower(*arguments):
        traced = _jit(placement, function, donate, args).trace(*arguments)
        program = traced.jaxpr
        if program.effects or calls_out(program):
            return traced.lower()
        trees = jax.tree.structure(arguments), jax.tree.structure(traced.out_info)
        digest = Digester(exact=True).digest(program)
        key = digest, *trees, tuple(program.in_avals), placement.key, donate, _circumstances()
        if key not in _LOWERED:
            _LOWERED[key] = traced.lower()
        return _LOWERED[key]

    return types.SimpleNamespace(lower=lower)


def forget_if_many(slow):
    """Each program takes some hundred of a process's memory maps, and XLA crashes at the limit."""
    maps = Path("/proc/self/maps")
    if next(_TESTS) % 10 or not maps.exists():
        return
    if maps.read_bytes().count(b"\n") < (_MOST_MAPS_IF_SLOW if slow else _MOST_MAPS):
        return
    _KEEPERS.clear()
    _KEPT_BY.clear()
    _LOWERED.clear()
    jax.clear_caches()
    gc.collect()


def share_lowering(monkeypatch):
    monkeypatch.setattr(Placement, "_jit", _shared_jit)


def share_tracing(monkeypatch):
    monkeypatch.setattr(Compiler, "task", _shared_task)
    monkeypatch.setattr(Compiler, "chains", _shared_chains)
    monkeypatch.setattr(Compiler, "_once", _shared_once)
