"""What a PyTorch optimizer's class says of itself, before it is run."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from types import CodeType
from typing import Any

import torch

from optbench.recipe.arguments import parameters, takes_any_keyword

# The usual names of what the runner knows. A class is given those that it requires.
STEP_COUNTS = ("total_steps", "num_iterations", "num_steps", "max_steps", "total_iters")
EXAMPLE_COUNTS = ("num_data",)
MODULES = ("model", "module", "net")
# Moonlight's Muon is handed its two kinds of tensor apart.
TWO_LISTS = ("muon_params", "adamw_params")
_OWN_SECOND_RATES = ("adamw_lr", "adam_lr")
# The key for the rate of the Adam that trains what the class's own rule leaves, and its default.
SECOND_RATE = "adam_learning_rate"
USUAL_SECOND_RATE = 3e-4


class Signature:
    """What can be read from a class's code.

    Attributes:
        named: Its constructor's arguments, with those that `**kwargs` passes to a parent.
        first: The name of the first of them.
        open: Whether the constructor takes any keyword.
        wraps, rate, second_rate, decay: The names under which it takes a base optimizer, its
            learning rate, the rate of its Adam, and its weight decay.
        step: The arguments of its `step`.
        has_modes: Whether it has `train()` and `eval()`, as the schedule-free classes do.
    """

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self._lineage = [x for x in kind.__mro__ if x not in torch.optim.Optimizer.__mro__]
        self.named: dict[str, inspect.Parameter] = {}
        self.first = ""
        self._open_inits: list[Any] = []
        self._read_constructors()
        self.open = bool(self._open_inits)
        self.wraps = self._first_of("base_optimizer", "optimizer")
        self.rate = self._first_of("lr", "learning_rate") or self._from_keywords("lr")
        self.second_rate = self._first_of(*_OWN_SECOND_RATES) or SECOND_RATE
        self.decay = self._first_of("weight_decay", "wd") or self._from_keywords("weight_decay")
        self.step = parameters(kind.step)  # type: ignore[attr-defined]
        self.has_modes = all(callable(getattr(kind, name, None)) for name in ("train", "eval"))
        # The official Sophia leaves this call to its caller, with a gradient on sampled labels.
        self.samples_labels = callable(getattr(kind, "update_hessian", None))
        # Whether it seems to train hidden matrices by one rule, and the rest by Adam.
        self.routes_itself = self.takes_two_lists or ("use_muon" in self.words and not self.wraps)

    def _constructors(self) -> list[Any]:
        """The class's `__init__`, and then those of its ancestors."""
        return [vars(kind)["__init__"] for kind in self._lineage if "__init__" in vars(kind)]

    def _read_constructors(self) -> None:
        """Collect the arguments of each constructor, as far as `**kwargs` can reach."""
        for number, init in enumerate(self._constructors()):
            own = list(parameters(init).values())[1:]
            if own and not self.first:
                self.first = own[0].name
            if number > 0:  # a child gives its parent the arguments that are required
                own = [argument for argument in own if argument.default is not argument.empty]
            self.named = {argument.name: argument for argument in own} | self.named
            if not takes_any_keyword(init):
                break
            self._open_inits.append(init)

    def _first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.named), None)

    def _from_keywords(self, name: str) -> str | None:
        """The name, if a constructor may look for it in `**kwargs`. A wrapper's base gets those."""
        mentioned = any(name in _words(init) for init in self._open_inits)
        if mentioned and not self.wraps:
            return name
        return None

    def requires(self, name: str) -> bool:
        """Whether the constructor has this argument, without a default."""
        return name in self.named and self.named[name].default is inspect.Parameter.empty

    def default(self, name: str | None) -> Any:
        """An argument's default, or None if it has none."""
        if name not in self.named or self.requires(name):
            return None
        return self.named[name].default

    @property
    def decays(self) -> bool:
        """A wrapper, or a class with no `lr` argument, takes its decay through the groups."""
        through_groups = self.rate not in self.named and "weight_decay" in self.words
        return bool(self.decay or self.wraps or through_groups)

    @property
    def takes_two_lists(self) -> bool:
        return all(name in self.named for name in TWO_LISTS)

    @cached_property
    def words(self) -> set[str]:
        """The strings and names in its methods, which include each key that it looks up."""
        words: set[str] = set()
        for ancestor in self._lineage:
            for member in vars(ancestor).values():
                words.update(_words(member))
        return words

    def reads(self, key: str) -> bool:
        """Whether `key` can have an effect, though `**kwargs` and a group accept anything."""
        if key in self.named or key in self.words:
            return True
        for init in self._constructors():
            for helper in getattr(init, "__globals__", {}).values():
                if inspect.isfunction(helper) and key in _words(helper):
                    return True
        return False


def _words(item: Any) -> Iterator[str]:
    """The strings and names in a function's code, or in one of its constants."""
    if isinstance(item, str):
        yield item
    elif isinstance(item, CodeType):
        yield from _words((*item.co_consts, *item.co_names))
    elif isinstance(item, tuple | frozenset):
        for part in item:
            yield from _words(part)
    elif callable(item):
        yield from _words(getattr(inspect.unwrap(item), "__code__", None))
