"""The settings and columns that say on which data, and with which model, a run was trained."""

import re
import shlex
from collections.abc import Iterable, Sequence

from optbench.common.phrases import some
from optbench.common.warnings import warn

_SPLIT = "(train|training|val|valid|validation|eval|test)"
_DATA = rf"({_SPLIT}_)?(data|data_?sets?|data_?module)"
_PLACE = "(dir|path|root|folder|files?|url)"
_WHICH = "(name|config|config_name|version|type|class_path|_target_)"
_SETTING = re.compile(
    rf"(.*\.)?({_DATA}((\.init_args)?[._]?({_PLACE}|root_dir|{_WHICH}))?|{_SPLIT}_(files?|dir))"
)
_MODEL = re.compile(
    r"((config|args|cfg|data)\.)?(workload|model|arch|task|env_id|env_name)(_name_or_path)?"
    r"([._](name|type|class|class_path|cls|_target_))?"
)
_HUB_NAME = re.compile(r"\w[^/]*/[^/]+")  # such as allenai/c4
# Folders of these names do not say which data they hold.
_PLAIN = re.compile(rf"({_DATA}|{_SPLIT}|images|raw|processed)?(\.\w*)?", re.IGNORECASE)


def names_data(setting: str) -> bool:
    return bool(_SETTING.fullmatch(setting))


def names_problem(setting: str) -> bool:
    """True of one that names the data, the model or the task."""
    return names_data(setting) or bool(_MODEL.fullmatch(setting))


def is_split(label: str) -> bool:
    """A column called `dataset` may only say which rows are of training and which of validation."""
    return bool(re.fullmatch(_SPLIT, label, re.IGNORECASE))


def tidy(place: str) -> str:
    """One spelling of a path."""
    return re.sub(r"[/\\]+", "/", place.strip()).removeprefix("./").rstrip("/")


def name_of(place: str) -> str:
    """The end of a path, from its last telling part on: `cifar10/train` of /data/cifar10/train."""
    parts = place.split("/")
    start = len(parts) - 1
    while start > 0 and _PLAIN.fullmatch(parts[start]):
        start -= 1
    return "/".join(parts[start:]).lstrip("/")


def short_names(places: Sequence[str]) -> dict[str, str]:
    """For each place, as much of its end as tells it from the others."""
    names = {}
    for place in places:
        if _HUB_NAME.fullmatch(place):
            names[place] = place
        else:
            names[place] = name_of(place)
    length = 1
    while len(set(names.values())) < len(names):
        length += 1
        names = {place: "/".join(place.split("/")[-length:]) for place in places}
    return names


def warn_of_unlike_data(setting: str, runs: Iterable[tuple[str, str]]) -> None:
    """`runs` has each run's label and value. Say nothing if every value has all the labels."""
    pairs = list(dict.fromkeys(runs))
    places = list(dict.fromkeys(place or "not set" for _, place in pairs))
    labels = {label for label, _ in pairs}
    if len(labels) > 1 and len(pairs) == len(labels) * len(places):
        return
    option = shlex.quote(f"{setting}=same_data")
    warn(
        "mixed_conditions",
        f"The runs' `{setting}` is {some(places, 4)}, so they are compared apart, with no verdict "
        f"from one to another; if they are the same but for their names, add `--rename {option}`",
    )
