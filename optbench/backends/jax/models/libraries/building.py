"""From a recipe's model type and keys to a `Network`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax

from optbench.backends.jax.models.libraries.holder import Holder, constructing
from optbench.backends.jax.models.libraries.linen import FLAX_FIELDS, Linen
from optbench.backends.jax.models.libraries.network import Network
from optbench.common.errors import logger
from optbench.recipe.arguments import SettingError, bind, parameters, takes_any_keyword

_LINEN = "flax.linen"
_NNX = "flax.nnx"
_EQUINOX = "equinox"
_PYTORCH = "torch.nn"
_SEEDS = {_NNX: "rngs", _EQUINOX: "key"}  # the argument from which a constructor draws weights


def build_network(
    model: Callable[..., Any], arguments: Mapping[str, Any], offered: Mapping[str, Any]
) -> Network:
    """`offered` are the data's sizes, of which the model gets those that it names."""
    maker = _Maker(model, arguments, offered)
    if maker.library == _PYTORCH:
        raise _not_a_model(maker.source)
    if maker.library in _SEEDS:
        return maker.holder(maker.source)
    if maker.needs_seed:
        return maker.holder(maker.class_made())
    # Only a function's result tells its library, and one for linen may have a `key` of its own.
    bound = bind(model, maker.given, FLAX_FIELDS)
    try:
        module = model(**bound)
    except Exception:
        made = None
        if maker.seed:  # `key=None` may be a default that cannot work
            with contextlib.suppress(Exception):
                made = maker.class_made()
        if _library_of(made) not in _SEEDS:
            raise
        return maker.holder(made)
    if _library_of(type(module)) == _LINEN:
        return Linen(module)
    return maker.holder(_class_of(module))


class _Maker:
    """A class or a function, and the arguments that it is to get."""

    def __init__(
        self, model: Callable[..., Any], arguments: Mapping[str, Any], offered: Mapping[str, Any]
    ) -> None:
        self._model = self._signature = model
        if isinstance(model, functools.partial):
            partial = model
        else:
            partial = functools.partial(model)
        self.source: Any = partial.func
        self.library = _library_of(self.source)
        if self.library == _NNX:  # its metaclass hides the arguments
            init: Any = self.source.__init__
            self._signature = functools.partial(init, None, *partial.args, **partial.keywords)
        named = parameters(self._signature)
        sizes = {name: value for name, value in offered.items() if name in named and value}
        self.given = {**sizes, **arguments}
        self.seed = self._seed_argument(arguments)
        seed = named.get(self.seed or "")
        self.needs_seed = seed is not None and seed.default is seed.empty

    def _seed_argument(self, arguments: Mapping[str, Any]) -> str | None:
        """`rngs` or `key`, if the model takes one to draw its weights from."""
        named = [name for name in _SEEDS.values() if name in parameters(self._signature)]
        if self.library is None:  # a function, whose `key` may be a setting from the recipe
            named = [name for name in named if name not in arguments]
        elif self.library not in _SEEDS:
            return None
        elif _SEEDS[self.library] in named or (takes_any_keyword(self._signature) and not named):
            return _SEEDS[self.library]
        return next(iter(named), None)

    def _constructor(self) -> Callable[[jax.Array], Any]:
        """A function from a random key to a new module."""
        supplied = []
        if self.seed:
            supplied.append(self.seed)
        make = functools.partial(self._model, **bind(self._signature, self.given, supplied))

        def construct(key: jax.Array) -> Any:
            if self.seed == "rngs":
                from optbench.backends.jax.models.libraries.nnx import constructed

                return constructed(make, key)
            if self.seed == "key":
                return make(key=key)
            return make()

        return construct

    def class_made(self) -> Any:
        """The class of what the model's function makes, found without making any weights."""
        construct = self._constructor()
        found = []
        with constructing():
            jax.eval_shape(lambda: found.append(_class_of(construct(jax.random.PRNGKey(0)))))
        return found[0]

    def holder(self, made: Any) -> Holder:
        """The network of an NNX or Equinox module of the class `made`. Any other is refused."""
        library = _library_of(made)
        construct = self._constructor()
        if library == _LINEN:
            bind(self._model, self.given)  # which says that its `key` or `rngs` is missing
        if library not in _SEEDS:
            raise _not_a_model(made)
        if not self.seed:
            message = "the model takes no `%s`, so every seed starts from the same weights; add it"
            logger.warning(message, _SEEDS[library])
        if library == _NNX:
            from optbench.backends.jax.models.libraries.nnx import Nnx

            return Holder(Nnx, construct)
        from optbench.backends.jax.models.libraries.equinox import Equinox, whole

        return Holder(Equinox, lambda key: whole(construct(key)))


def _library_of(source: Any) -> str | None:
    """The library whose `Module` this class extends. A plug-in has imported the one it uses."""
    for name in (_LINEN, _NNX, _EQUINOX, _PYTORCH):
        base = getattr(sys.modules.get(name), "Module", None)
        if base and isinstance(source, type) and issubclass(source, base):
            return name
    return None


def _class_of(built: Any) -> type:
    """The class of a module, or of the one that Equinox's `make_with_state` pairs with a state."""
    if isinstance(built, tuple) and len(built) == 2 and _library_of(type(built[0])) == _EQUINOX:
        module, state = built
        if isinstance(state, sys.modules[_EQUINOX].nn.State):
            return type(module)
    return type(built)


def _not_a_model(made: Any) -> SettingError:
    message = f"expected a Flax linen, Flax NNX or Equinox module, got {made.__name__}"
    hint = "subclass flax.linen.Module, flax.nnx.Module or equinox.Module"
    if _library_of(made) == _PYTORCH:
        message = f"{made.__name__} is a PyTorch module, and models are trained in JAX"
        hint = "write it in Flax or Equinox, or train it yourself and `optbench compare` its logs"
    return SettingError(message, hint, "type")
