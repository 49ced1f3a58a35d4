"""`--set` on a recipe, where a key may lead through what a workload or a label inherits."""

from collections.abc import Sequence

from optbench.common.errors import InputError, suggest
from optbench.recipe import keys
from optbench.recipe.located import Located, Position, dotted
from optbench.recipe.merge import first_key, merge, patch, read_override
from optbench.recipe.vary import Combination, combinations, refuse_overruled, settings_of


def overridden(document: Located, override: str) -> Located:
    """The document with one `dotted.key=YAML_VALUE` applied."""
    parts, value, position = read_override(override)
    if value is None:
        _refuse_missing(document, parts, position)
    change = patch(_as_inherited(document, parts), parts, value, position)
    return merge(document, change)


def _refuse_missing(document: Located, parts: list[str], position: Position) -> None:
    """Refuse to delete an optimizer or a workload that the recipe does not have."""
    section, *below = parts
    if section not in ("optimizers", "workloads") or not below:
        return
    known = list(_mapping(document, section))
    name, rest = first_key(below, known)
    if name in known:
        return
    # A workload of `vary` has no entry yet, and may still lose a key.
    if section == "workloads" and rest:
        varied = _varied(document)
        name, rest = first_key(below, varied)
        if name in varied and rest:
            return
    message = f"there is no `{section}.{name}` to delete"
    raise InputError(message, suggest(name, known), position.text)


def _mapping(node: Located, key: str) -> Located:
    """The mapping under a key, or an empty one if there is something else or nothing."""
    value = node.get(key)
    if isinstance(value, Located):
        return value
    return Located(node.position)


def _as_inherited(document: Located, parts: list[str]) -> Located:
    """The document, with all that the workload and the label of this key inherit written out.

    A key is read against that, since the names and lists that it goes through may be inherited.
    """
    if parts[0] != "workloads" or len(parts) == 1:
        return _with_likes(document, parts)
    shared = document.clone(without=["workloads", "vary"])
    entries = _mapping(document, "workloads")
    varied = _varied(document)
    name, rest = first_key(parts[1:], [*entries, *varied])
    source = shared
    if name in varied:
        base, combination = varied[name]
        source = combination.applied(merge(shared, _mapping(entries, base)), "")
    workloads = entries.clone()
    workloads[name] = _with_likes(merge(source, _mapping(entries, name)), rest)
    result = document.clone()
    result["workloads"] = workloads
    return result


def _varied(document: Located) -> dict[str, tuple[str, Combination]]:
    """By each name that `vary` may make: the entry of `workloads` varied, and the combination."""
    try:
        made = combinations(document)
    except InputError:  # a later override may mend it, and it is refused otherwise
        return {}
    found = {combination.name: ("", combination) for combination in made}
    endings = tuple(f"-{name}" for name in found)
    for base in _mapping(document, "workloads"):
        if not f"-{base}".endswith(endings):
            found |= {f"{base}-{combination.name}": (base, combination) for combination in made}
    return found


def _with_likes(section: Located, parts: list[str]) -> Located:
    """The section, with all that the key's optimizer takes from others by `like` written out."""
    if len(parts) < 2 or parts[0] != "optimizers":
        return section
    optimizers = _mapping(section, "optimizers").clone()
    label, _ = first_key(parts[1:], optimizers)
    settings = _mapping(optimizers, label)
    seen = [label]
    parent = settings.get("like")
    while isinstance(parent, str) and parent not in seen:
        seen.append(parent)
        inherited = _mapping(optimizers, parent)
        settings = merge(inherited, settings, ("optimizers", label))
        parent = inherited.get("like")
    optimizers[label] = settings
    result = section.clone()
    result["optimizers"] = optimizers
    return result


def refuse_without_effect(document: Located, overrides: Sequence[str]) -> None:
    """An override that `vary` or every workload would silently undo is a mistake."""
    if not overrides:
        return
    entries = _mapping(document, "workloads")
    varied = _varied(document)
    names = [name for name in entries if name not in varied]
    read = {override: read_override(override) for override in overrides}
    of_workloads = [dotted(parts) for parts, _, _ in read.values() if parts[0] == "workloads"]
    for override, (parts, value, position) in read.items():
        key = dotted(parts)
        refuse_overruled(document, key, None, position.text)
        # Whoever sets the key for a workload too knows that the workloads have their own.
        if any(other.endswith(f".{key}") for other in of_workloads):
            continue
        wanted = settings_of(key, value)
        if names and all(wanted <= settings_of("", entries[name]) for name in names):
            own = []
            for name in names:
                own.append(f"workloads.{keys.name_in_key(name, entries)}.{override.strip()}")
            message = f"every workload sets {min(wanted)} itself, so this would have no effect"
            raise InputError(message, f"write `{keys.set_options(own)}`", position.text)
