"""An optimizer on a task: which of its settings are arguments, and what it asks of the runner."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from optbench.backends.jax.optim.calling import Manner, find_manner
from optbench.backends.jax.optim.chain import Chain, resolve
from optbench.backends.jax.optim.declarations import averaging_factors
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.groups import coefficients, tensor_paths
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.backends.jax.optim.parts import parts_of
from optbench.backends.jax.training.fingerprints import Probe
from optbench.backends.jax.training.probes import optimizer_probe
from optbench.backends.jax.training.task import Task
from optbench.common.errors import OptbenchError
from optbench.recipe import plugins
from optbench.recipe.plugin_sources import is_installed
from optbench.recipe.schema import OptimizerSettings
from optbench.recipe.spaces import substitute, tunable_floats

if TYPE_CHECKING:
    from optbench.backends.jax.optim.pytorch.bridge import Bridge

# The seed's separate random streams.
INIT_STREAM = 0
DROPOUT_STREAM = 1
OPTIMIZER_STREAM = 2


class StateChangeError(OptbenchError):
    """An optimizer's state must keep its structure, shapes and dtypes."""


def seed_key(seed: int) -> np.ndarray:
    """`jax.random.PRNGKey(seed)`, made without a device."""
    return np.array([0, seed], np.uint32)


def structure(task: Task, optimizer: OptimizerSettings, identity: str | None) -> str:
    """A key that is equal for all the trials that one factory, and one compiled step, can serve."""
    function = optimizer_function(optimizer.type, identity)
    settings = resolve(function, optimizer, task.train)
    placeholders = dict.fromkeys(tunable_floats(settings), "traced")
    without_numbers = substitute(settings, placeholders | {"type": identity or settings.type})
    key = [task.spec.id, without_numbers]
    if is_pytorch(function):  # a class may be refused once these numbers set tensors apart
        found = coefficients(settings, task.shapes, task.roles)
        decays = set(jax.tree.leaves(found.weight_decay)) - {0}
        unscaled = [scale == 1 for scale in jax.tree.leaves(found.learning_rate_scale)]
        key += [len(decays) > 1, unscaled]
    return repr(key)


class ChainFactory:
    """Builds the `Chain` for each trial of one optimizer on one task.

    `numbers` takes a trial's learning rate and other real-valued settings out of its recipe. They
    are arguments of the compiled step, in which `chain` puts them back. Making a factory traces an
    update on a stand-in loss, which shows most errors at no cost.

    Attributes:
        traced: Whether the numbers can be arguments of the compiled step.
        calls: Those of an update's extra arguments that it calls.
        averages: Whether it is evaluated at other weights than those it trains.
        sample: A chain for its facts alone: coefficients, period and exceptions.
        parts: Which of its rules trains each tensor.
        inputs: What the plug-ins of the task and of the optimizer read.
        bridge: For a PyTorch class, which takes its step between the two ends of the chain.
    """

    traced: bool
    sample: Chain

    def __init__(
        self, task: Task, optimizer: OptimizerSettings, identity: str | None = None
    ) -> None:
        self.task = task
        arguments = optimizer.arguments.values()
        with plugins.watched("optimizer", optimizer.type, identity, arguments) as read:
            self._function = optimizer_function(optimizer.type, identity)
            self._settings = self.resolved(optimizer)
            self.bridge: Bridge | None = None
            if is_pytorch(self._function):
                from optbench.backends.jax.training.bridging import bridge_on

                self.bridge = bridge_on(task, self._function, self._settings)
                self._function = self.bridge.function
            find_manner(self._function, functools.partial(self._try_manner, optimizer))
            self._make_sample()
            self.inputs = task.inputs | read()
        if self.bridge:
            self.inputs |= self.bridge.inputs
            self.sample.exceptions += self.bridge.exceptions
        self.averaging_factors = averaging_factors(self._function)

    @functools.cached_property
    def probes(self) -> dict[str, Probe]:
        """What tells whether the plug-ins of the task and of the optimizer have changed."""
        files = plugins.planned(self._settings.type)
        if not files:
            return self.task.probes
        numbers = tunable_floats(self._settings)
        probe: Probe
        if self.bridge:
            from optbench.backends.jax.training.bridged_probe import BridgedProbe

            # A long run takes a second, which is spent only on a user's own code.
            steps = self.task.spec.steps
            if all(is_installed(source.path) for source in files.values()):
                steps = 0
            probe = BridgedProbe(self.bridge, self._settings, numbers, steps)
        elif self.traced:
            probe = optimizer_probe(self.chain, stand_in_extras, self.task.shapes, numbers)
        else:
            probe = optimizer_probe(self.chain, stand_in_extras, self.task.shapes, {})
        return self.task.probes | {"the optimizer": probe}

    def resolved(self, optimizer: OptimizerSettings) -> OptimizerSettings:
        """A trial's settings, checked, and with the workload's defaults filled in."""
        return resolve(self._function, optimizer, self.task.train)

    def numbers(self, optimizer: OptimizerSettings) -> dict[str, Any]:
        """What a trial of this structure passes to the compiled step, by dotted key."""
        floats = tunable_floats(self.resolved(optimizer))
        if self.traced:
            return {key: np.float32(value) for key, value in floats.items()}
        return {}

    def chain(self, key: Any, numbers: dict[str, Any]) -> Chain:
        """The update chain, with `numbers` in the place of those settings."""
        return Chain(
            self._function,
            substitute(self._settings, numbers),
            shapes=self.task.shapes,
            roles=self.task.roles,
            key=jax.random.fold_in(key, OPTIMIZER_STREAM),
            total_steps=self.task.spec.steps,
            manner=self._manner,
        )

    def probe_update(self, key: Any, numbers: dict[str, Any], params: Any, calls: list[str]) -> Any:
        """Do all that the runner asks of the optimizer, once, on a stand-in loss.

        Returns its state before and after, the parameters, any average of them, and diagnostics.
        `calls` receives the names of the extra arguments that the update called.
        """

        def obj_fn(params: Any) -> jax.Array:
            calls.append("obj_fn")
            return jnp.sum(jax.tree.leaves(params)[0] ** 2)

        def sampled_grad_fn(params: Any, key: jax.Array) -> Any:
            calls.append("sampled_grad_fn")
            self.task.check_sampling("this optimizer")
            return params

        def device_mean(function: Callable[..., Any]) -> Any:
            calls.append("device_mean")
            return function(obj_fn, 0)

        extras = stand_in_extras(obj_fn, params, params)
        extras |= {"sampled_grad_fn": sampled_grad_fn, "device_mean": device_mean}
        calls.clear()
        chain = self.chain(key, numbers)
        before = chain.init(params)
        updates, after = chain.update(params, before, params, **extras)
        params = optax.apply_updates(params, updates)
        average = chain.eval_params(after, params)
        if average is params:
            average = None
        return before.inner, after.inner, params, average, chain.diagnostics(after)

    def _try_manner(self, optimizer: OptimizerSettings, manner: Manner) -> None:
        """Trace an update in this manner, with the numbers as arguments if the function allows."""
        self._manner = manner
        self.traced = True
        try:
            self._trace_update(self.numbers(optimizer))
        # A function that branches on a number can fail in any way; constants then decide.
        except Exception:
            self.traced = False
        if not self.traced:  # outside the handler, so that its error is not chained to that one
            self._trace_update({})

    def _trace_update(self, numbers: dict[str, Any]) -> None:
        """Check the shapes of one update, and note its `calls` and whether it `averages`."""
        calls: list[str] = []
        update = functools.partial(self.probe_update, calls=calls)
        shapes = jax.eval_shape(update, seed_key(0), numbers, self.task.shapes)
        before, after, _, average, diagnostics = shapes
        _require_same(before, after)
        for name, value in diagnostics.items():
            if value.shape:
                raise TypeError(f"the diagnostic `{name}` must be a scalar, not {value.shape}")
        self.calls = frozenset(calls)
        self.averages = average is not None

    def _make_sample(self) -> None:
        """Build `sample` under a trace, so that no device is needed, and read its first state."""

        def first_state(key: Any, params: Any) -> Any:
            self.sample = self.chain(key, {})
            return self.sample.init(params)

        state = jax.eval_shape(first_state, seed_key(0), self.task.shapes)
        self.sample.exceptions += self.sample.departures(state)
        self.parts = parts_of(self.sample, state, self.task.shapes)


def stand_in_extras(obj_fn: Callable[[Any], jax.Array], params: Any, grads: Any) -> dict[str, Any]:
    """An update's extra arguments, for a loss that needs no data."""
    return {
        "value": obj_fn(params),
        "grad": grads,
        "obj_fn": obj_fn,
        "value_fn": obj_fn,
        "sampled_grad_fn": lambda params, key: jax.grad(obj_fn)(params),
        "device_mean": lambda function: function(obj_fn, 0),
        "num_predictions": 1,
    }


def _require_same(before: Any, after: Any) -> None:
    hint = "make `init` return exactly the structure, shapes and dtypes that `update` returns"
    if tensor_paths(before) != tensor_paths(after):
        raise StateChangeError("the optimizer's state changes structure in an update", hint)
    leaves = zip(tensor_paths(before), jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    for path, old, new in leaves:
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise StateChangeError(
                f"the optimizer's state `{path}` changes from {old.dtype}{list(old.shape)} to "
                f"{new.dtype}{list(new.shape)}",
                hint,
            )
