"""Built-in optimizers whose rate is multiplied by a factor that the search is not told about."""

from typing import Any

import optbench
from optbench.backends.jax.optim import first_order
from optbench.backends.jax.optim import muon as built_in
from optbench.backends.jax.optim.schedules import LearningRate


@optbench.sensitive("b1")
def adamw(learning_rate: LearningRate, factor: float, b1: float = 0.9) -> Any:
    """The runner decays at the rate that it knows, so the best decay moves with the factor."""
    return first_order.adam(learning_rate.with_peak(factor * learning_rate.peak), b1)


@optbench.sensitive("beta", adam_learning_rate=(3e-4, 1e-1))
def muon(
    learning_rate: LearningRate,
    roles: Any,
    decay_rates: Any,
    factor: float,
    beta: float = 0.95,
    adam_learning_rate: float = 3e-4,
) -> Any:
    """It decays at its own, rescaled rate, so the best decay stays where it was."""
    rate = learning_rate.with_peak(factor * learning_rate.peak)
    return built_in.muon(rate, roles, decay_rates, beta, adam_learning_rate=adam_learning_rate)
