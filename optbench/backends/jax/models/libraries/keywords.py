"""The arguments, beside the inputs, with which an NNX or Equinox module is called."""

import contextlib
import inspect
from collections.abc import Callable, Collection
from typing import Any

import jax

from optbench.recipe.arguments import SettingError, parameters

# Each flag's value in training. Left at its default, any of them could turn dropout off unseen.
_MODES = {
    **dict.fromkeys(("train", "training", "is_training", "enable_dropout"), True),
    **dict.fromkeys(("inference", "deterministic", "use_running_average"), False),
}


class Keywords:
    def __init__(self, module: Any) -> None:
        self._name = type(module).__name__
        if not callable(module):
            hint = "give it `def __call__(self, inputs, train)`"
            raise SettingError(f"{self._name} has no `__call__`", hint, "type")
        # The first two are the module and its inputs.
        first = list(inspect.signature(type(module).__call__).parameters)[:2]
        named = parameters(type(module).__call__)
        self.named = {name: x for name, x in named.items() if name not in first}

    def unfilled(self, given: Collection[str]) -> list[str]:
        """Those that have no default, and are neither flags nor `given`."""
        required = (name for name, x in self.named.items() if x.default is x.empty)
        return [name for name in required if name not in (*_MODES, *given)]

    def require_only(self, given: Collection[str]) -> None:
        for name in self.unfilled(given):
            message = f"`{self._name}.__call__` needs `{name}`, which the runner does not have"
            hint = f"give it a default; a model gets its inputs, and train, {', '.join(given)}"
            raise SettingError(message, hint, "type")

    def of(self, train: bool, **offered: Any) -> dict[str, Any]:
        """Those of the flags, and of what is offered, that the module names."""
        flags = {name: train == in_training for name, in_training in _MODES.items()}
        return {name: x for name, x in {**flags, **offered}.items() if name in self.named}

    def evaluate(self, call: Callable[[jax.Array | None], Any]) -> Any:
        """Call with no key if the module can do without, since some take one to mean training."""
        if "key" in self.named and self.named["key"].default is None:
            with contextlib.suppress(Exception):  # many split it whatever its default
                return call(None)
        return call(jax.random.PRNGKey(0))
