"""The `optimizers` section: labels, `like` and search spaces."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from optbench.common.errors import InputError, logger, suggest
from optbench.recipe.located import Key, Located, dotted, plain
from optbench.recipe.merge import merge
from optbench.recipe.plugin_sources import is_plugin
from optbench.recipe.schema import USUAL_MODIFIERS, Group, OptimizerSettings, Schedule, switched_on
from optbench.recipe.spaces import KINDS, Space, is_auto, is_space, leaves, substitute
from optbench.recipe.validation import SYNONYMS, suggest_key, validate
from optbench.recipe.yaml_reader import MAX_DEPTH

# The runner's keys that hold a number, wherever they are nested.
_TOP_LEVEL_NUMERIC = ("learning_rate", "weight_decay", "l2", "outer_rate_scale", "layer_decay")
_NUMERIC = (
    *_TOP_LEVEL_NUMERIC,
    "learning_rate_scale",
    *("warmup", "decay_steps", "end", "global_norm", "value", *USUAL_MODIFIERS),
)


@dataclass(frozen=True)
class OptimizerEntry:
    """One label's settings, some of which may be search spaces or `auto`."""

    settings: dict[str, Any]
    space: dict[str, Space]

    @property
    def standard(self) -> bool:
        """Whether it asks for its type's standard search, by giving no rate."""
        return "learning_rate" not in self.settings

    @property
    def needs_adaptive_search(self) -> bool:
        has_auto_space = any(space.kind == "auto" for space in self.space.values())
        return self.standard or has_auto_space or bool(self.auto_keys)

    @property
    def auto_keys(self) -> list[str]:
        """The runner's numeric keys that say `auto`."""
        keys = []
        for path, value in leaves(self.settings):
            if not is_auto(value):
                continue
            if path[0] in OptimizerSettings.model_fields and path[-1] in _NUMERIC:
                keys.append(dotted(path))
        return keys

    @property
    def auto_arguments(self) -> list[str]:
        """The arguments that say `auto`. Only their function can tell a search from text."""
        keys = []
        for path, value in leaves(self.settings):
            if is_auto(value) and path[0] not in OptimizerSettings.model_fields:
                keys.append(dotted(path))
        return sorted(keys)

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
        if optimizers[label] is None:
            own = Located(position)
        else:
            own = optimizers[label]
        if not isinstance(own, Located):
            hint = f"write `{label}: {{learning_rate: 0.001}}`"
            raise InputError(f"`optimizers.{label}` should be a mapping", hint, position.text)
        parent = own.get("like")
        result = own.clone(without=["like"])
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
                    where,
                    label,
                    parent,
                )
            result = merged
        if result.get("type") is None:
            result.put("type", label, position)
        return result

    resolved = Located(optimizers.position)
    for label in optimizers:
        resolved.put(label, resolve(label, (label,)), optimizers.at(label))
    return resolved


def read_entry(
    source: Located, label: str, schedule: Schedule, tuned_lengths: dict[str, Any]
) -> OptimizerEntry:
    """Check one optimizer of the workload in `source`, whose own schedule is `schedule`.

    `tuned_lengths` are the keys of that schedule which every optimizer is to search.
    """
    path: tuple[Key, ...] = ("optimizers", label)
    settings = plain(source["optimizers"][label])
    if settings.get("learning_rate") is None:
        settings.pop("learning_rate", None)
        _refuse_misspelt_rate(settings, source, path)
    if "clip" in settings and settings["clip"] is None:
        settings["clip"] = "none"
    if "with" in settings:
        settings["with"] = switched_on(settings["with"])
    _inherit_schedule(settings, schedule, tuned_lengths)
    entry = OptimizerEntry(settings, _spaces(settings, source, path))

    # What a search will fill in gets a valid stand-in, so that the rest can be checked now.
    stand_ins: dict[str, Any] = dict.fromkeys(entry.auto_keys, 1)
    if "with.average" in stand_ins:
        stand_ins["with.average"] = True
    complete = substitute({"learning_rate": 1, **settings}, stand_ins)
    for point in entry.extremes():
        checked = validate(OptimizerSettings, substitute(complete, point), source, path)
    if not is_plugin(checked.type):
        _refuse_unknown_group_keys(checked.groups, source, path)
    return OptimizerEntry({**settings, "type": checked.type}, entry.space)


def lengths_to_tune(schedule: Any) -> dict[str, Any]:
    """The lengths that a schedule, as a recipe writes it, leaves to the search."""
    if not isinstance(schedule, dict):
        schedule = {"type": schedule}
    lengths = {}
    for key in ("warmup", "decay_steps"):
        value = schedule.get(key)
        if is_auto(value) or (is_space(value) and value.keys() & {"auto", "within"}):
            lengths[key] = value
        elif value is None and is_auto(schedule.get("type")):
            lengths[key] = "auto"
    return lengths


def _inherit_schedule(
    settings: dict[str, Any], schedule: Schedule, tuned_lengths: dict[str, Any]
) -> None:
    """An optimizer's `schedule` that has no `type` only changes keys of the workload's."""
    own = settings.get("schedule")
    if own is None and tuned_lengths:
        own = {}
    if is_auto(own):
        own = {"type": "auto"}
    if not isinstance(own, dict) or is_space(own):
        return
    if "type" in own:
        settings["schedule"] = own | lengths_to_tune(own)
    else:
        settings["schedule"] = schedule.model_dump(exclude_defaults=True) | tuned_lengths | own


def _spaces(settings: dict[str, Any], source: Located, path: tuple[Key, ...]) -> dict[str, Space]:
    """The search spaces among an optimizer's settings, by dotted key."""
    spaces = {}
    for inner, value in leaves(settings):
        if not is_space(value):
            continue
        try:
            if inner in ((), ("type",)):
                raise ValueError("cannot be searched", "give each type its own label")
            spaces[dotted(inner)] = Space.parse(inner[-1], value)
        except ValueError as error:
            problem, hint = error.args
            message = f"`{dotted(path + inner)}` {problem}"
            raise InputError(message, hint, source.where(*path, *inner)) from None

    for key, value in settings.items():
        if key in _TOP_LEVEL_NUMERIC and isinstance(value, dict) and not is_space(value):
            message = f"`{dotted((*path, key))}` is neither a number nor a search space"
            first_key = next(iter(value), "")
            raise InputError(message, suggest(first_key, KINDS), source.where(*path, key))
    return spaces


def _refuse_unknown_group_keys(groups: list[Group], source: Located, path: tuple[Key, ...]) -> None:
    for number, group in enumerate(groups):
        for key in group.model_extra or {}:
            place = (*path, "groups", number, key)
            hint = suggest_key(key, Group.model_fields)
            raise InputError(f"unknown key `{dotted(place)}`", hint, source.where(*place))


def _refuse_misspelt_rate(settings: dict[str, Any], source: Located, path: tuple[Key, ...]) -> None:
    """A rate under another name must not turn into a search without a word."""
    for key in settings:
        hint = suggest(SYNONYMS.get(key.lower(), key), ["learning_rate"])
        if hint.startswith("did you mean") and "learning_rate" not in key:
            raise InputError(
                f"unknown key `{dotted((*path, key))}`", hint, source.where(*path, key)
            )
