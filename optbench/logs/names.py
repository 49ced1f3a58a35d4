"""What the name of a run says: its seed, its optimizer, and which parts say nothing."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from optbench.common.errors import InputError

_EDGE = r"(?<![^\W_])"
_END = r"(?![^\W_])"
_SEED = re.compile(rf"(?:{_EDGE}(?:random[-_]?)?|(?<=[^\W\d_]))seed[-_=: ]?(\d+)(?![\d.]\d)", re.I)
_TIME = r"(?:19|20)\d\d-?[01]\d-?[0-3]\d(?:[-_T/ ]\d\d[-:_]?\d\d(?:[-:_]?\d\d)?)?"
# What a tool makes up to tell two runs apart. It is no seed, so such runs are not pairs.
_MADE_UP = re.compile(
    rf"{_EDGE}(?:version_\d+|(?=[\d-]*[a-f])[0-9a-f]{{8}}(?:-[0-9a-f]{{4,}})+"
    rf"|(?<![^/]){_TIME}(?![^/])){_END}"
)
_HASH = re.compile(rf"{_EDGE}(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{{8,}}{_END}")
# PyTorch's SummaryWriter names a run by the time, the host and, with no separator, a comment.
_WRITER = re.compile(rf"{_EDGE}[A-Z][a-z]{{2}}\d\d_\d\d-\d\d-\d\d_(?P<rest>[^/]*)")
_DATE = re.compile(rf"{_EDGE}{_TIME}{_END}")
_SEPARATORS = "-_/,. "
# A minus sign inside a number, as in 1e-3, separates nothing.
_BREAK = re.compile(r"([_/, ]+|(?<!\de)-+)")
_FOLDER_BREAK = re.compile("(/)")
_BASELINES = ("adamw", "adam", "sgd")
_OPTIMIZERS = re.compile(
    r"adam|sgd|lion|muon|soap|shampoo|sophia|rmsprop|ada(grad|delta|factor|belief)|lamb\b|lars\b"
    r"|prodigy|nesterov|momentum\b|kron|psgd|scion|mars\b|baseline",
    re.IGNORECASE,
)
_COUNTER = "run|rep|repeat|trial|try|exp|[srv]"
_VARIANT = re.compile(rf".|\d.*|({_COUNTER}|lr|wd|eps|b|beta|mom)[-_]?[\d.].*|.*=.*", re.I)
_NUMBERED = re.compile(
    rf"(?P<stem>.*?[^-_/ ])(?<!\de)(?P<mark>[-_/ ](?:(?:{_COUNTER})[-_]?)?)\d+", re.IGNORECASE
)
_PET_NAME = re.compile(r"([a-z]+-[a-z]+)-\d{1,4}")


class Name(NamedTuple):
    label: str  # empty if it holds no more than a seed, a date or an id
    seed: str | None
    workload: str | None = None


def seed_in(name: str) -> str | None:
    seeds = _SEED.findall(name)
    if not seeds:
        return None
    return str(int(seeds[-1]))


def read_names(
    names: Sequence[str], stated: Sequence[str | None], find_workloads: bool
) -> list[Name]:
    """What each name says. `names` are paths below the folder that holds all runs.

    `stated` has the optimizer in each run's settings, if there is one.
    """
    seeds = [seed_in(name) for name in names]
    labels = [_tidy(_without_ids(name)) for name in names]
    labels = _without_dates(_without_unique_hashes(labels), seeds)
    if all(stated) and _are_pet_names([label.rpartition("/")[2] for label in labels]):
        labels = [label.rpartition("/")[0] for label in labels]
    labels = _without_shared_words(_without_shared_folders(labels))
    if find_workloads and all(stated) and _are_workloads(labels, stated):
        return [Name("", seed, label) for label, seed in zip(labels, seeds, strict=True)]
    divided = {}
    if find_workloads:
        divided = _workloads(labels, names[0])
    readings = []
    for label, seed in zip(labels, seeds, strict=True):
        optimizer, workload = divided.get(label, (label, None))
        readings.append(Name(optimizer, seed, workload))
    return readings


def gist(name: str) -> str:
    """A name without the seed, the date and the ids in which the repeats of a run differ."""
    without_hashes = _HASH.sub("", _without_ids(name))
    return _tidy(_DATE.sub("", without_hashes))


def _without_ids(name: str) -> str:
    """The name without its seed, and without what a tool made up to tell runs apart."""
    name = _SEED.sub("", name)
    name = _MADE_UP.sub("", name)
    return _WRITER.sub(_writers_comment, name)


def _writers_comment(match: re.Match[str]) -> str:
    rest = _tidy(match["rest"])
    if "_" in rest or _OPTIMIZERS.search(rest):
        return rest
    return ""


def _without_unique_hashes(labels: list[str]) -> list[str]:
    """A hash that several runs share stands for their settings, or is a size such as `d512b128`."""
    counts: Counter[str] = Counter()
    for label in labels:
        counts.update(set(_HASH.findall(label)))

    def if_shared(match: re.Match[str]) -> str:
        if counts[match[0]] > 1:
            return match[0]
        return ""

    return [_tidy(_HASH.sub(if_shared, label)) for label in labels]


def _without_dates(labels: list[str], seeds: list[str | None]) -> list[str]:
    """A date may be all that tells two variants apart, unless each run has a seed of its own."""
    undated = [_tidy(_DATE.sub("", label)) for label in labels]
    seeds_suffice = all(seeds) and len(set(zip(undated, seeds, strict=True))) == len(labels)
    if seeds_suffice or len(set(undated)) == len(set(labels)):
        return undated
    return labels


def _tidy(name: str) -> str:
    """The name with one separator in place of several, and none at its ends."""
    name = re.sub(r"[-_,]*/[-_/,]*", "/", name)
    name = re.sub(r"([-_,])[-_,]+", r"\1", name)
    return name.strip(_SEPARATORS)


def _without_shared_folders(labels: list[str]) -> list[str]:
    if len(set(labels)) == 1:
        return labels
    paths = [label.split("/") for label in labels]
    shared = set.intersection(*map(set, paths))
    shortened = []
    for folders in paths:
        own = [folder for folder in folders if folder not in shared]
        shortened.append("/".join(own) or folders[-1])
    return shortened


def _without_shared_words(labels: list[str]) -> list[str]:
    """Drop the first and last words that all labels have, if an optimizer's name is left."""
    if not _OPTIMIZERS.search(" ".join(labels)):
        return labels
    pieces = [_BREAK.split(label) for label in labels]  # words, with the separators between them
    for end, rest in ((0, slice(2, None)), (-1, slice(None, -2))):
        while all(len(own) > 2 and own[end] == pieces[0][end] for own in pieces):
            if _OPTIMIZERS.search(pieces[0][end]):
                break
            pieces = [own[rest] for own in pieces]
    return ["".join(own) for own in pieces]


def _workloads(labels: list[str], example: str) -> dict[str, tuple[str, str]]:
    """Each label as an optimizer and a workload, where two of its parts vary independently."""
    distinct = list(dict.fromkeys(labels))
    for separator in (_FOLDER_BREAK, _BREAK):
        for ends, rests in _divisions(distinct, separator):
            if not _crossed(ends, rests) or not all(map(_may_be_a_workload, ends)):
                continue
            if any(map(_OPTIMIZERS.search, rests)):
                return dict(zip(distinct, zip(rests, ends, strict=True), strict=True))
            if separator is _FOLDER_BREAK and not any(map(_VARIANT.fullmatch, rests)):
                raise _two_readings(ends, rests, example)
    return {}


def _divisions(
    labels: list[str], separator: re.Pattern[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """Each way to take equally many words off the labels' starts or ends, with what is left."""
    pieces = [separator.split(label) for label in labels]
    sizes = range(1, min(map(len, pieces)) - 1, 2)
    for size in sizes:
        starts = ["".join(own[:size]) for own in pieces]
        yield starts, ["".join(own[size + 1 :]) for own in pieces]
    for size in sizes:
        ends = ["".join(own[-size:]) for own in pieces]
        yield ends, ["".join(own[: -size - 1]) for own in pieces]


def _may_be_a_workload(text: str) -> bool:
    return not _VARIANT.fullmatch(text) and not _OPTIMIZERS.search(text)


def _are_workloads(labels: list[str], stated: Sequence[str | None]) -> bool:
    """Whether the names say what each optimizer ran on, as `cifar` and `mnist` do."""
    if not all(labels) or not all(map(_may_be_a_workload, labels)):
        return False
    pairs = set(zip(labels, map(str, stated), strict=True))
    return _crossed([label for label, _ in pairs], [optimizer for _, optimizer in pairs])


def _crossed(first: list[str], second: list[str]) -> bool:
    """Whether both vary, and most of their combinations occur."""
    firsts = len(set(first))
    seconds = len(set(second))
    return min(firsts, seconds) > 1 and len(first) > max(firsts, seconds, firsts * seconds / 2)


def _two_readings(first: list[str], second: list[str], example: str) -> InputError:
    these = ", ".join(list(dict.fromkeys(first))[:3])
    those = ", ".join(list(dict.fromkeys(second))[:3])
    return InputError(
        f"the folders vary in two ways, and either {these} or {those} could be the optimizers",
        "say which with `--pattern '{workload}/{optimizer}/*'` or "
        "`--pattern '{optimizer}/{workload}/*'`, with a `*` for each further folder",
        example,
    )


def optimizers_in(label: str) -> frozenset[str]:
    return frozenset(match[0] for match in _OPTIMIZERS.finditer(label.lower()))


def _are_pet_names(labels: Collection[str]) -> bool:
    """Whether all are like `calm-heron-5`, which MLflow and W&B draw at random."""
    matches = filter(None, map(_PET_NAME.fullmatch, labels))
    drawn = {match[1] for match in matches}
    return len(drawn) == len(labels) and not _OPTIMIZERS.search(" ".join(labels))


def baseline_first(label: str) -> int:
    """A sort key that puts first what a researcher most likely compares with."""
    for rank, baseline in enumerate(_BASELINES):
        if re.match(rf"{baseline}(?![a-z])", label.lower()):
            return rank
    return len(_BASELINES)


def grouping_pattern(names: Sequence[str]) -> str | None:
    """The `--pattern` that takes a closing number for the seed, if that would group the runs."""
    marks = set()
    stems = set()
    for name in names:
        match = _NUMBERED.fullmatch(name)
        if match is None:
            return None
        marks.add(match["mark"])
        stems.add(match["stem"])
    if len(marks) != 1 or len(stems) == len(names):
        return None
    pattern = "{optimizer}" + marks.pop() + "{seed}"
    folders = {stem.rpartition("/")[0] for stem in stems}
    if len(folders) > 1:
        return "{workload}/" + pattern
    return pattern
