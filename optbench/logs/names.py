"""What the name of a run says: its seed, its optimizer, and which parts say nothing."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from optbench.common.errors import InputError

_EDGE, _END = r"(?<![^\W_])", r"(?![^\W_])"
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
    """`names` are paths below the folder that holds all runs.

    `stated` has the optimizer in each run's settings, if there is one.
    """
    labels = [_tidy(_WRITER.sub(_comment, _MADE_UP.sub("", _SEED.sub("", x)))) for x in names]
    # One that several runs share stands for their settings, or is a size such as `d512b128`.
    hashes = Counter(found for label in labels for found in set(_HASH.findall(label)))
    labels = [_tidy(_HASH.sub(lambda x: x[0] * (hashes[x[0]] > 1), label)) for label in labels]
    undated = [_tidy(_DATE.sub("", label)) for label in labels]
    seeds = [seed_in(name) for name in names]
    # A date may be all that tells two variants apart, unless each run has a seed of its own.
    distinct = len(set(zip(undated, seeds, strict=True))) == len(names) and all(seeds)
    if distinct or len(set(undated)) == len(set(labels)):
        labels = undated
    if all(stated) and _are_pet_names([label.rpartition("/")[2] for label in labels]):
        labels = [label.rpartition("/")[0] for label in labels]
    labels = _without_shared(labels)
    if find_workloads and all(stated) and _are_workloads(labels, stated):
        return [Name("", seed, label) for label, seed in zip(labels, seeds, strict=True)]
    workloads = {}
    if find_workloads:
        workloads = _workloads(labels, names[0])
    parts = [workloads.get(label, (label, None)) for label in labels]
    return [
        Name(label, seed, workload) for (label, workload), seed in zip(parts, seeds, strict=True)
    ]


def gist(name: str) -> str:
    """A name without the seed, the date and the ids in which the repeats of a run differ."""
    plain = _WRITER.sub(_comment, _MADE_UP.sub("", _SEED.sub("", name)))
    return _tidy(_DATE.sub("", _HASH.sub("", plain)))


def _comment(match: re.Match[str]) -> str:
    rest = _tidy(match["rest"])
    if "_" in rest or _OPTIMIZERS.search(rest):
        return rest
    return ""


def _tidy(name: str) -> str:
    return re.sub(r"([-_/,])[-_/,]+", lambda m: "/" if "/" in m[0] else m[1], name).strip(
        _SEPARATORS
    )


def _without_shared(labels: list[str]) -> list[str]:
    """Drop the folders that all names have, and the words too if an optimizer's name is left."""
    folders = [label.split("/") for label in labels]
    shared = set.intersection(*map(set, folders))
    if len(set(labels)) > 1:
        labels = ["/".join(x for x in parts if x not in shared) or parts[-1] for parts in folders]
    pieces = [_BREAK.split(label) for label in labels]
    for end in (0, -1):
        while all(len(x) > 2 and x[end] == pieces[0][end] for x in pieces):
            if _OPTIMIZERS.search(pieces[0][end]) or not _OPTIMIZERS.search(" ".join(labels)):
                break
            pieces = [x[2:] if end == 0 else x[:-2] for x in pieces]
    return ["".join(x) for x in pieces]


def _workloads(labels: list[str], example: str) -> dict[str, tuple[str, str]]:
    """Each label as an optimizer and a workload, where two of its parts vary independently."""
    distinct = list(dict.fromkeys(labels))
    for cut in (re.compile("(/)"), _BREAK):
        pieces = [cut.split(label) for label in distinct]
        for sign in (1, -1):  # the workload may come first or last
            for size in range(1, min(map(len, pieces)) - 1, 2):
                ends = ["".join(x[::sign][:size][::sign]) for x in pieces]
                rests = ["".join(x[::sign][size + 1 :][::sign]) for x in pieces]
                if not _crossed(ends, rests) or any(map(_VARIANT.fullmatch, ends)):
                    continue
                if any(map(_OPTIMIZERS.search, ends)):
                    continue
                if any(map(_OPTIMIZERS.search, rests)):
                    return dict(zip(distinct, zip(rests, ends, strict=True), strict=True))
                if cut is not _BREAK and not any(map(_VARIANT.fullmatch, rests)):
                    raise _two_readings(ends, rests, example)
    return {}


def _are_workloads(labels: list[str], stated: Sequence[str | None]) -> bool:
    """Whether the names say what each optimizer ran on, as `cifar` and `mnist` do."""
    pairs = set(zip(labels, map(str, stated), strict=True))
    plain = all(x and not _VARIANT.fullmatch(x) and not _OPTIMIZERS.search(x) for x in labels)
    return plain and _crossed([label for label, _ in pairs], [name for _, name in pairs])


def _crossed(a: list[str], b: list[str]) -> bool:
    """Whether both vary, and most of their combinations occur."""
    sizes = len(set(a)), len(set(b))
    return min(sizes) > 1 and len(a) > max(*sizes, sizes[0] * sizes[1] / 2)


def _two_readings(first: list[str], second: list[str], example: str) -> InputError:
    sides = (", ".join(list(dict.fromkeys(side))[:3]) for side in (first, second))
    return InputError(
        "the folders vary in two ways, and either {} or {} could be the optimizers".format(*sides),
        "say which with `--pattern '{workload}/{optimizer}/*'` or "
        "`--pattern '{optimizer}/{workload}/*'`, with a `*` for each further folder",
        example,
    )


def optimizers_in(label: str) -> frozenset[str]:
    return frozenset(match[0] for match in _OPTIMIZERS.finditer(label.lower()))


def _are_pet_names(labels: Collection[str]) -> bool:
    """Whether all are like `calm-heron-5`, which MLflow and W&B draw at random."""
    drawn = {match[1] for label in labels if (match := _PET_NAME.fullmatch(label))}
    return len(drawn) == len(labels) and not _OPTIMIZERS.search(" ".join(labels))


def baseline_first(label: str) -> tuple[bool, ...]:
    """A sort key that puts first what a researcher most likely compares with."""
    return tuple(not re.match(rf"{x}(?![a-z])", label.lower()) for x in ("adamw", "adam", "sgd"))


def grouping_pattern(names: Sequence[str]) -> str | None:
    """The `--pattern` that takes a closing number for the seed, if that would group the runs."""
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    marks, stems = ({match[part] for match in matches} for part in ("mark", "stem"))
    if len(matches) < len(names) or len(marks) != 1 or len(stems) == len(names):
        return None
    above = "{workload}/" * (len({stem.rpartition("/")[0] for stem in stems}) > 1)
    return f"{above}{{optimizer}}{marks.pop()}{{seed}}"
