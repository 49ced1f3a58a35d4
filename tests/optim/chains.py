"""The product's own chain, on bare trees of parameters."""

import jax
import optax

from optbench.backends.jax.optim.chain import Chain, resolve
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.recipe.schema import OptimizerSettings, Train


def make_chain(params, roles=None, total_steps=30, manner=None, **settings):
    settings = OptimizerSettings.model_validate(settings)
    function = optimizer_function(settings.type)
    roles = roles or jax.tree.map(lambda p: "linear" if p.ndim > 1 else "bias", params)
    return Chain(
        function,
        resolve(function, settings, Train(steps=total_steps)),
        shapes=params,
        roles=roles,
        key=jax.random.PRNGKey(0),
        total_steps=total_steps,
        manner=manner,
    )


def follow(chain, params, gradients, **extras):
    """The parameters and the state after the given gradients."""
    state = chain.init(params)
    update = jax.jit(lambda *args: chain.update(*args, **extras))
    for grads in gradients:
        updates, state = update(grads, state, params)
        params = optax.apply_updates(params, updates)
    return params, state
