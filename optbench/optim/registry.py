"""The built-in optimizers, each with search ranges that are a fair start on small models."""

from collections.abc import Callable
from typing import Any, NamedTuple

from optbench.optim import first_order, schedule_free, sophia
from optbench.optim.amsgrad import amsgrad
from optbench.optim.muon import muon
from optbench.optim.prodigy import prodigy
from optbench.optim.radam import radam
from optbench.optim.shampoo import shampoo
from optbench.optim.soap import soap
from optbench.recipe.arguments import lookup

Range = tuple[float, float]


class BuiltIn(NamedTuple):
    function: Callable[..., Any]
    ranges: dict[str, Range]  # log-uniform


def _entry(function: Callable[..., Any], low: float, high: float, **others: Range) -> BuiltIn:
    return BuiltIn(function, {"learning_rate": (low, high), **others})


OPTIMIZERS = {
    "sgd": _entry(first_order.sgd, 3e-3, 3),
    "adam": _entry(first_order.adam, 1e-4, 1e-1),
    "adamw": _entry(first_order.adam, 1e-4, 1e-1),
    "nadamw": _entry(first_order.nadamw, 1e-4, 1e-1),
    "amsgrad": _entry(amsgrad, 1e-4, 1e-1),
    "radam": _entry(radam, 3e-4, 3e-1),
    "rmsprop": _entry(first_order.rmsprop, 3e-5, 3e-2),
    "adagrad": _entry(first_order.adagrad, 1e-3, 1),
    "adafactor": _entry(first_order.adafactor, 1e-3, 1),
    "lamb": _entry(first_order.lamb, 1e-3, 3e-1),
    "lion": _entry(first_order.lion, 3e-5, 1e-2),
    "ademamix": _entry(first_order.ademamix, 1e-4, 1e-1),
    "prodigy": _entry(prodigy, 0.1, 10),
    "muon": _entry(muon, 1e-3, 1e-1, adam_learning_rate=(3e-4, 1e-1)),
    "shampoo": _entry(shampoo, 1e-4, 1e-1),
    "soap": _entry(soap, 3e-4, 1e-1),
    "sophia_h": _entry(sophia.sophia_h, 1e-4, 3e-2, gamma=(0.01, 100)),
    "sophia_g": _entry(sophia.sophia_g, 1e-4, 3e-2, rho=(0.01, 100)),
    "schedule_free_sgd": _entry(schedule_free.schedule_free_sgd, 1e-2, 10),
    "schedule_free_adamw": _entry(schedule_free.schedule_free_adamw, 3e-4, 3e-1),
    "schedule_free_sophia": _entry(
        schedule_free.schedule_free_sophia, 3e-4, 1e-1, gamma=(0.01, 100)
    ),
}


def optimizer_function(kind: str, identity: str | None = None) -> Callable[..., Any]:
    """The function behind an optimizer's `type`."""
    functions = {name: entry.function for name, entry in OPTIMIZERS.items()}
    return lookup(kind, functions, "optimizer", identity)
