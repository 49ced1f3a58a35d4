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
SECOND_RATE, USUAL_SECOND_RATE = "adam_learning_rate", 3e-4


class Signature:
    """`named` are its constructor's arguments, with those that `**kwargs` passes to a parent."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self._lineage = [x for x in kind.__mro__ if x not in torch.optim.Optimizer.__mro__]
        self.named: dict[str, inspect.Parameter] = {}
        self.first, self._open_inits = "", []
        for number, init in enumerate(vars(x)["__init__"] for x in self._with("__init__")):
            own = list(parameters(init).values())[1:]
            self.first = self.first or (own[0].name if own else "")
            kept = [x for x in own if not number or x.default is not x.empty]
            self.named = {x.name: x for x in kept} | self.named
            if not takes_any_keyword(init):
                break
            self._open_inits.append(init)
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

    def _with(self, name: str) -> list[type]:
        return [ancestor for ancestor in self._lineage if name in vars(ancestor)]

    def _first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.named), None)

    def _from_keywords(self, name: str) -> str | None:
        """The name, if a constructor may look for it in `**kwargs`. A wrapper's base gets those."""
        mentioned = any(name in _words(init) for init in self._open_inits)
        if mentioned and not self.wraps:
            return name
        return None

    def default(self, name: str | None) -> Any:
        given = self.named.get(name or "")
        if given is None or given.default is given.empty:
            return None
        return given.default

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
        members = (member for ancestor in self._lineage for member in vars(ancestor).values())
        return {word for member in members for word in _words(member)}

    def reads(self, key: str) -> bool:
        """Whether `key` can have an effect, though `**kwargs` and a group accept anything."""
        if key in self.named or key in self.words:
            return True
        scopes = (getattr(x.__init__, "__globals__", {}) for x in self._with("__init__"))  # type: ignore[misc]
        helpers = (x for scope in scopes for x in scope.values() if inspect.isfunction(x))
        return any(key in _words(helper) for helper in helpers)


def _words(item: Any) -> Iterator[str]:
    if isinstance(item, str):
        yield item
    elif isinstance(item, CodeType | tuple | frozenset):
        for part in (*item.co_consts, *item.co_names) if isinstance(item, CodeType) else item:
            yield from _words(part)
    elif callable(item) and hasattr(function := inspect.unwrap(item), "__code__"):
        yield from _words(function.__code__)
