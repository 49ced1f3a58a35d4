"""The built-in optimizers that a recipe can name."""

from collections.abc import Callable
from typing import Any

from optbench.backends.jax.optim import first_order, schedule_free, sophia
from optbench.backends.jax.optim.amsgrad import amsgrad
from optbench.backends.jax.optim.kron import kron
from optbench.backends.jax.optim.mars import mars
from optbench.backends.jax.optim.muon import muon
from optbench.backends.jax.optim.normuon import normuon
from optbench.backends.jax.optim.prodigy import prodigy
from optbench.backends.jax.optim.radam import radam
from optbench.backends.jax.optim.scion import scion
from optbench.backends.jax.optim.shampoo import shampoo
from optbench.backends.jax.optim.soap import soap

OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": first_order.sgd,
    "adam": first_order.adam,
    "adamw": first_order.adam,
    "nadamw": first_order.nadamw,
    "amsgrad": amsgrad,
    "radam": radam,
    "rmsprop": first_order.rmsprop,
    "adagrad": first_order.adagrad,
    "adafactor": first_order.adafactor,
    "lamb": first_order.lamb,
    "lion": first_order.lion,
    "ademamix": first_order.ademamix,
    "mars": mars,
    "prodigy": prodigy,
    "muon": muon,
    "normuon": normuon,
    "scion": scion,
    "shampoo": shampoo,
    "soap": soap,
    "kron": kron,
    "sophia_h": sophia.sophia_h,
    "sophia_g": sophia.sophia_g,
    "schedule_free_sgd": schedule_free.schedule_free_sgd,
    "schedule_free_adamw": schedule_free.schedule_free_adamw,
    "schedule_free_sophia": schedule_free.schedule_free_sophia,
}
