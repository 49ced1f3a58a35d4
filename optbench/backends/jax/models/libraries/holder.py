"""The `Network` of a module that holds its own arrays, in whichever `Library`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from optbench.backends.jax.models.libraries.calls import Calls
from optbench.backends.jax.models.libraries.library import (
    Arrays,
    Library,
    Part,
    Place,
    tracer_class,
)
from optbench.backends.jax.models.libraries.network import Variables
from optbench.backends.jax.models.libraries.seeded import depend_on_key
from optbench.backends.jax.models.libraries.slots import Slot, Slots, names_of
from optbench.backends.jax.models.roles import Role, Traced
from optbench.common import limits
from optbench.common.errors import InputError, describe_crash, logger
from optbench.recipe.arguments import SettingError

_NOT_CONCRETE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@contextlib.contextmanager
def constructing() -> Iterator[None]:
    """Around a constructor under a trace, which its author may never have run that way."""
    try:
        yield
    except _NOT_CONCRETE as error:
        message = f"the constructor reads the value of a JAX array ({describe_crash(error)})"
        hint = "it runs under `jax.jit`, so work out sizes and rates with Python or NumPy"
        raise SettingError(message, hint, "type") from None


class Holder:
    """`trace` comes first, and is the only method that changes this object."""

    recomputes_blocks = False

    def __init__(self, library: type[Library], construct: Callable[[jax.Array], Any]) -> None:
        self._construct = construct
        self._parts: dict[Place, Part] = {}

        def survey(key: jax.Array) -> list[jax.Array]:
            module = construct(key)
            self._library = library(module)
            held = library.arrays(module)
            self._collections = {place: x.collection for place, x in held.items()}
            self._read_layers(dict(library.layers(module)))
            return [x.value for x in held.values()]

        with constructing():
            key = jax.eval_shape(jax.random.PRNGKey, 0)
            _, shapes = jax.make_jaxpr(survey, return_shape=True)(key)
        self._shapes = dict(zip(self._collections, shapes, strict=True))
        self._moved: set[Place] = set()

    def _read_layers(self, layers: dict[Place, Any]) -> None:
        limits.MODEL_MODULES.check(len(layers), None)
        for place in self._places("params"):
            self._parts[place] = self._library.part(layers.get(place[:-1]), str(place[-1]))
        off = [place for place, x in layers.items() if self._library.is_switched_off(x)]
        if off:
            logger.warning(
                "the model builds %s in evaluation mode, and training switches it back; to keep "
                "it so, pass the flag where the layer is called",
                "/".join(names_of(off[0])),
            )

    def _places(self, *collections: str) -> list[Place]:
        return [place for place, name in self._collections.items() if name in collections]

    def trace(self, example: Callable[[], Any]) -> Traced:
        outputs = self._probe(example)
        calls = self._watch(example)
        slots = {}
        stacks = {}
        for place, held in self._shapes.items():
            part = self._parts.get(place)
            if part:
                stacks[place] = calls.stacked(place, part, held.shape)
            else:
                stacks[place] = ()
            path = (self._collections[place], *names_of(place))
            slots[place] = Slot.of(path, held, part or Part(), stacks[place])
        self._slots = Slots(slots)
        found = calls.roles(self._parts, {place: x.shape for place, x in slots.items()}, outputs)
        by_place = {}
        for place, role in found.items():  # a slot has its stacked axes first
            by_place[place] = Role.of(role, tuple(range(len(stacks[place]))))
        roles = self._slots.nested(by_place).get("params", {})
        variables = self._trace(self._slots.variables)
        return Traced(outputs, variables, roles)

    def _trace(self, function: Callable[[Arrays], Any]) -> Any:
        """Its result's shapes. JAX is given a list, since it cannot sort the places."""

        def of_list(*arrays: jax.Array) -> Any:
            return function(dict(zip(self._shapes, arrays, strict=True)))

        program, shapes = jax.make_jaxpr(of_list, return_shape=True)(*self._shapes.values())
        constants = getattr(program, "consts", ())  # without them, JAX reports the leak later
        if any(isinstance(x, tracer_class()) for x in constants):  # left by the constructor
            message = "the model keeps a JAX array in a closure or a static field"
            hint = "make it an ordinary attribute of the module, or a NumPy array"
            raise SettingError(message, hint, "type")
        return shapes

    def _probe(self, example: Callable[[], Any]) -> Any:
        """The shape of the outputs. It notes which arrays training moves."""

        def both_modes(arrays: Arrays) -> Any:
            self._library.check(arrays, example())
            _, moved = self._train(arrays, example(), jax.random.PRNGKey(0), axis_name=None)
            self._moved |= {place for place, x in moved.items() if x is not arrays[place]}
            return self._evaluate(arrays, example())

        outputs = self._trace(both_modes)
        if not isinstance(outputs, jax.ShapeDtypeStruct):
            message = f"the model returns a {type(outputs).__name__}"
            raise SettingError(message, "return one array of outputs", "type")
        return outputs

    def _watch(self, example: Callable[[], Any]) -> Calls:
        calls = Calls(self._library)
        try:
            self._trace(lambda arrays: self._evaluate(arrays, example(), calls.watch))
        except (TypeError, ValueError):
            # Watched layers differ in class, so a model that stacks them as it runs fails here.
            return Calls(self._library)
        return calls

    def _evaluate(self, arrays: Arrays, inputs: Any, watch: Callable[[Any], Any] = id) -> Any:
        def call(key: jax.Array | None) -> Any:
            module = self._library.module(arrays)
            watch(module)
            return self._library.call(module, inputs, key, False)[0]

        return self._library.keywords.evaluate(call)

    def _train(
        self, arrays: Arrays, inputs: Any, key: jax.Array, **batch_norm: Any
    ) -> tuple[Any, Arrays]:
        module = self._library.module(arrays)
        outputs, module = self._library.call(module, inputs, key, True, **batch_norm)
        held = self._library.arrays(module)
        places = self._places("batch_stats", "state")
        for place in places:
            if place not in held or held[place].value.shape != arrays[place].shape:
                message = f"a call changes the shape of {'/'.join(names_of(place))}"
                raise SettingError(message, "give it its final shape in the constructor", "type")
        return outputs, {place: held[place].value for place in places}

    def init(self, key: jax.Array, inputs: Any) -> Variables:
        held = self._library.arrays(self._construct(key))
        return self._slots.variables({place: held[place].value for place in self._shapes})

    def adopted(self, tensors: dict[str, Any]) -> dict[str, Any]:
        return self._slots.adopted(tensors)

    def _varying(self, places: list[Place]) -> list[Place]:
        """Those of these places whose arrays differ from run to run."""

        def make(key: jax.Array) -> list[jax.Array]:
            held = self._library.arrays(self._construct(key))
            return [held[place].value for place in places]

        found = zip(places, depend_on_key(make), strict=True)
        return [place for place, seeded in found if seeded or place in self._moved]

    def predict(self, variables: Variables, inputs: Any) -> jax.Array:
        state = self._places("state")
        if state and "state" not in variables:
            # `optbench.predict` is given none. A mask or a table is the same in every run.
            varying = self._varying(state)
            if varying:
                name = "/".join(names_of(varying[0]))
                message = f"the model needs {name}, which is neither a weight nor a batch statistic"
                hint = 'call the module yourself, with `load_params(..., collection="state")`'
                raise InputError(message, hint)
            variables = {**variables, "state": self.init(jax.random.PRNGKey(0), inputs)["state"]}
        return self._evaluate(self._slots.arrays(variables), inputs)

    def forward(
        self, variables: Variables, inputs: Any, key: jax.Array, **batch_norm: Any
    ) -> tuple[jax.Array, Variables]:
        outputs, moved = self._train(self._slots.arrays(variables), inputs, key, **batch_norm)
        return outputs, self._slots.variables(moved)
