"""The `optimizers` section: labels, `like` and search spaces."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from optbench.errors import InputError, logger, suggest
from optbench.recipe.located import Key, Located, dotted, plain
from optbench.recipe.merge import merge
from optbench.recipe.schema import OptimizerSettings, Schedule
from optbench.recipe.spaces import KINDS, Space, is_space, leaves, substitute
from optbench.recipe.validation import SYNONYMS, validate
from optbench.recipe.yaml_reader import MAX_DEPTH


@dataclass(frozen=True)
class OptimizerEntry:
    """One label's settings, some of which may be search spaces."""

    settings: dict[str, Any]
    space: dict[str, Space]

    def at(self, point: Mapping[str, Any]) -> OptimizerSettings:
        return OptimizerSettings.model_validate(substitute(self.settings, point))

    def extremes(self) -> Iterator[dict[str, Any]]:
        """Points that between them hold every grid value and both ends of every range."""
        first = {key: space.values[0] for key, space in self.space.items()}
        yield first
        for key, space in self.space.items():
            for value in space.values[1:]:
                yield {**first, key: value}


def resolve_likes(optimizers: Located) -> Located:
    """Each label's settings in full, with its `type` stated."""

    def resolve(label: str, chain: tuple[str, ...]) -> Located:
        position = optimizers.at(label)
        own = Located(position) if optimizers[label] is None else optimizers[label]
        if not isinstance(own, Located):
            hint = f"write `{label}: {{learning_rate: 0.001}}`"
            raise InputError(f"`optimizers.{label}` should be a mapping", hint, position.text)
        parent, result = own.get("like"), own.clone(without=["like"])
        if parent is not None:
            where = own.at("like").text
            if not isinstance(parent, str) or parent not in optimizers:
                message = f"`optimizers.{label}.like` names no label"
                raise InputError(message, suggest(parent, set(optimizers) - {label}), where)
            if parent in chain or len(chain) > MAX_DEPTH:
                message = f"`like` goes round in a circle: {' -> '.join((*chain, parent))}"
                raise InputError(message, "give one of them its own settings", where)
            merged = merge(resolve(parent, (*chain, parent)), result, ("optimizers", label))
            if merged is result and len(chain) == 1:
                logger.warning(
                    "%s: %s has another `type` than %s, so `like` passes nothing on, not even "
                    "the decay; write its settings out in full",
                    *(where, label, parent),
                )
            result = merged
        if result.get("type") is None:
            result.put("type", label, position)
        return result

    resolved = Located(optimizers.position)
    for label in optimizers:
        resolved.put(label, resolve(label, (label,)), optimizers.at(label))
    return resolved


def read_entry(source: Located, label: str, schedule: Schedule) -> OptimizerEntry:
    """Check one optimizer of the workload in `source`, whose own schedule is `schedule`."""
    path: tuple[Key, ...] = ("optimizers", label)
    settings = plain(source["optimizers"][label])
    _require_rate(settings, source, path)
    if "clip" in settings and settings["clip"] is None:
        settings["clip"] = "none"
    if isinstance(own := settings.get("schedule"), dict) and not {"type", *KINDS} & set(own):
        settings["schedule"] = {**schedule.model_dump(exclude_defaults=True), **own}
    space = {}
    for inner, value in leaves(settings):
        if is_space(value):
            try:
                if inner in ((), ("type",)):
                    raise ValueError("cannot be searched", "give each type its own label")
                space[dotted(inner)] = Space.parse(inner[-1], value)
            except ValueError as error:
                message = f"`{dotted(path + inner)}` {error.args[0]}"
                raise InputError(message, error.args[1], source.where(*path, *inner)) from None
    for key, value in settings.items():
        numeric = key in ("learning_rate", "weight_decay", "l2", "layer_decay")
        if numeric and isinstance(value, dict) and not is_space(value):
            message = f"`{dotted((*path, key))}` is neither a number nor a search space"
            raise InputError(
                message, suggest(next(iter(value), ""), KINDS), source.where(*path, key)
            )
    for point in OptimizerEntry(settings, space).extremes():
        typed = validate(OptimizerSettings, substitute(settings, point), source, path)
    return OptimizerEntry({**settings, "type": typed.type}, space)


def _require_rate(settings: dict[str, Any], source: Located, path: tuple[Key, ...]) -> None:
    if settings.get("learning_rate") is not None:
        return
    for key in settings:
        hint = suggest(SYNONYMS.get(key.lower(), key), ["learning_rate"])
        if hint.startswith("did you mean"):
            raise InputError(
                f"unknown key `{dotted((*path, key))}`", hint, source.where(*path, key)
            )
    raise InputError(
        f"`{dotted(path)}` has no `learning_rate`",
        "add a number or a range such as {log_uniform: [1e-4, 1e-1]}; `optbench list` has ranges",
        source.where(*path),
    )
