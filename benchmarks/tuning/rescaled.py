"""Built-in optimizers whose rate is multiplied by a factor that the search is not told about."""

from typing import Any

import optbench
from optbench.backends.jax.optim import first_order
from optbench.backends.jax.optim import muon as built_in
from optbench.backends.jax.optim.schedules import LearningRate


def rescaled(kind: str, factor: float) -> dict[str, Any]:
    """A recipe's entry for one of the optimizers below."""
    return {"type": f"{__file__}:{kind}", "factor": factor}


def adamw(learning_rate: LearningRate, factor: float, b1: float = 0.9, b2: float = 0.999) -> Any:
    """The runner decays at the rate that it knows, so the best decay moves with the factor."""
    return first_order.adam(learning_rate.with_peak(factor * learning_rate.peak), b1, b2)


@optbench.sensitive("beta", "adam_b1", "adam_b2", adam_learning_rate=(3e-4, 1e-1))
def muon(
    learning_rate: LearningRate,
    roles: Any,
    decay_rates: Any,
    factor: float,
    beta: float = 0.95,
    adam_learning_rate: float = 3e-4,
    adam_b1: float = 0.9,
    adam_b2: float = 0.95,
) -> Any:
    """It decays at its own, rescaled rate, so the best decay stays where it was."""
    rate = learning_rate.with_peak(factor * learning_rate.peak)
    for_adam = {"adam_learning_rate": adam_learning_rate, "adam_b1": adam_b1, "adam_b2": adam_b2}
    return built_in.muon(rate, roles, decay_rates, beta, **for_adam)
