"""The made-up problems on which a JAX optimizer, model, loss or metric is traced and run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from optbench.backends.jax.models.libraries.network import Variables, stats_of
from optbench.backends.jax.optim.chain import Chain
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.training.fingerprints import Numbers, Probe, Program
from optbench.data.dataset import Split
from optbench.store.ids import content_id

# From numbers, random arrays and real examples, to a vector of norms and all else that it computes.
Exercise = Callable[[Any, Tree, Any], tuple[jax.Array, Any]]

_KEY = np.zeros(2, np.uint32)
_UPDATES = 8
_RATE = 0.01  # a trial's own may be one that diverges
_MOST_VALUES = 20_000_000  # a larger problem is only traced


class Model(Protocol):
    """What a probe uses of a task's model."""

    shapes: Tree

    def init(self, key: jax.Array) -> Variables: ...

    def predict(self, variables: Variables, inputs: Any) -> jax.Array: ...

    def forward(
        self, params: Tree, stats: Variables, inputs: Any, key: jax.Array
    ) -> tuple[jax.Array, Variables]: ...


class TracedProbe(Probe):
    """Of the `ways`, each an exercise with its examples, it takes the first that can be traced."""

    def __init__(
        self, ways: Sequence[tuple[Exercise, Any]], shapes: Tree, numbers: Numbers
    ) -> None:
        super().__init__(numbers)
        self._ways = ways
        self._shapes = shapes
        self._traced: tuple[Any, Any] | None = None

    def _trace(self) -> tuple[Any, Any]:
        """The jaxpr of the first way that can be traced, and that way's examples."""
        failures = []
        for exercise, examples in self._ways:
            # JAX remembers a function's trace, so each time it is given another.
            trace = jax.make_jaxpr(functools.partial(_call, exercise))
            try:
                return trace(_as_arrays(self._numbers), self._shapes, examples), examples
            except Exception as error:
                failures.append(error)
        raise failures[0]

    def _find_program(self, numbers: Numbers) -> Program:
        from optbench.backends.jax.training.programs import Digester, calls_out

        program, examples = self._trace()
        self._traced = self._traced or (program, examples)
        exact = Digester(exact=True).digest(program)
        results = []
        if calls_out(program):
            results = self._find_results(numbers, 1.0)
        return Program(content_id(exact, results), Digester(exact=False).digest(program)[:16])

    @functools.cached_property
    def _compiled(self) -> Callable[..., jax.Array]:
        from jax.extend.core import jaxpr_as_fun

        assert self._traced
        function = jaxpr_as_fun(self._traced[0])
        return jax.jit(lambda *arguments: function(*arguments)[0])

    def _find_results(self, numbers: Numbers, scale: float) -> list[float]:
        from optbench.backends.jax.training.programs import calls_out

        values = sum(tensor.size for tensor in jax.tree.leaves(self._shapes))
        if not self._traced or values > _MOST_VALUES:
            return []
        program, examples = self._traced
        if program.effects and not calls_out(program):
            return []  # it would print, or report made-up steps to a tracker
        generator = np.random.RandomState(0)  # NumPy promises never to change this one's stream

        def drawn(like: Any) -> np.ndarray:
            return np.asarray(0.1 * scale * generator.standard_normal(like.shape), like.dtype)

        arguments = _as_arrays(numbers), jax.tree.map(drawn, self._shapes), examples
        # An accelerator rounds more coarsely, and its memory is the run's.
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            return [float(x) for x in np.asarray(self._compiled(*jax.tree.leaves(arguments)))]


def _call(exercise: Exercise, *arguments: Any) -> Any:
    return exercise(*arguments)


def _as_arrays(numbers: Numbers) -> dict[str, np.float32]:
    return {key: np.float32(value) for key, value in numbers.items()}


def _norm(tree: Tree) -> jax.Array:
    return jnp.sqrt(sum(jnp.sum(x.astype(jnp.float32) ** 2) for x in jax.tree.leaves(tree)))


def _alignment(one: Tree, other: Tree) -> jax.Array:
    """The cosine plus 2, which a relative tolerance suits even where the cosine is 0."""
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    product = sum(jnp.sum(x.astype(jnp.float32) * y.astype(jnp.float32)) for x, y in pairs)
    return 2 + product / (_norm(one) * _norm(other) + 1e-30)


def optimizer_probe(
    chain_at: Callable[[Any, Any], Chain],
    extras_of: Callable[..., dict[str, Any]],
    shapes: Tree,
    numbers: Numbers,
) -> Probe:
    """Some updates on a quadratic whose minimum moves."""

    def exercise(numbers: Any, drawn: Tree, _: Any) -> tuple[jax.Array, Any]:
        start, centre = drawn
        chain = chain_at(_KEY, numbers)

        def update(carry: tuple[Tree, Any], count: jax.Array) -> Any:
            params, state = carry
            minimum = optax.tree.scale(jnp.cos(count), centre)

            def obj_fn(at: Tree) -> jax.Array:
                return optax.tree.norm(optax.tree.sub(at, minimum), squared=True) / 2

            grads = jax.grad(obj_fn)(params)
            updates, state = chain.update(grads, state, params, **extras_of(obj_fn, params, grads))
            norms = jnp.stack([_norm(updates), _alignment(updates, grads)])
            return (optax.apply_updates(params, updates), state), norms

        counts = jnp.arange(_UPDATES, dtype=jnp.float32)
        (params, state), norms = jax.lax.scan(update, (start, chain.init(start)), counts)
        weights = chain.eval_params(state, params)
        distance = _norm(optax.tree.sub(weights, start))
        return jnp.append(norms.ravel(), distance), (weights, state, chain.diagnostics(state))

    if "learning_rate" in numbers:
        numbers = numbers | {"learning_rate": _RATE}
    return TracedProbe([(exercise, None)], (shapes, shapes), numbers)


def model_probe(model: Model, split: Split, micro_batch: int) -> Probe:
    """A probe of the first weights, and of outputs near them. The gradient is only traced."""

    def exercise(trains: bool, _: Any, noise: Tree, inputs: Any) -> tuple[jax.Array, Any]:
        first = model.init(jnp.asarray(_KEY))
        # A layer that starts at zero would hide all that comes before it.
        params = optax.tree.add_scale(first["params"], 0.1, noise)
        outputs = model.predict({**first, "params": params}, inputs)
        norms = [_norm(first), _norm(outputs), _alignment(outputs, jnp.ones_like(outputs))]
        if not trains:
            return jnp.stack(norms), (first, outputs)

        def size(params: Tree) -> tuple[jax.Array, Any]:
            outputs, moved = model.forward(params, stats_of(first), inputs, jnp.asarray(_KEY))
            return _norm(outputs), moved

        gradient = jax.grad(size, has_aux=True)(params)
        return jnp.stack([*norms, size(params)[0]]), (first, outputs, gradient)

    # In training mode it may need a whole batch, or a device's axis.
    ways = []
    for trains, count in ((True, 2), (True, micro_batch), (False, 2)):
        inputs, _ = _first_examples(split, count)
        ways.append((functools.partial(exercise, trains), inputs))
    return TracedProbe(ways, model.shapes, {})


def scorer_probe(
    score: Callable[[jax.Array, Any], jax.Array],
    outputs: Any,
    split: Split,
    micro_batch: int,
    trains: bool,
) -> Probe:
    """A probe of a loss or a metric on random outputs, and of the gradient of one that `trains`."""

    def exercise(_: Any, noise: jax.Array, targets: Any) -> tuple[jax.Array, Any]:
        values = score(10 * noise, targets)
        if trains:
            gradient = jax.grad(lambda x: score(x, targets).sum())(10 * noise)
        else:
            gradient = values
        norms = [_norm(values), _alignment(values, jnp.ones_like(values)), _norm(gradient)]
        return jnp.stack(norms), (values, gradient)

    shapes = jax.ShapeDtypeStruct((micro_batch, *outputs.shape[1:]), jnp.float32)
    _, targets = _first_examples(split, micro_batch)
    return TracedProbe([(exercise, targets)], shapes, {})


def _first_examples(split: Split, count: int) -> tuple[Any, Any]:
    return split.take(np.arange(count) % len(split))
