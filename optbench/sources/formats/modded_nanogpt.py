"""modded-nanogpt's text: the script, then lines such as `step:125/1750 val_loss:4.63 ...`."""

import re
from collections.abc import Iterator

from optbench.sources.formats.interface import Curve, Format, LogFile, LoggedRun

# The script's own look-alike line has no digits after `step:`.
_STEP = re.compile(
    r"(?:^|(?<=\r))[ \t]*step: ?(\d{1,15})/(\d{1,15})\s(.*)", re.MULTILINE | re.IGNORECASE
)
_FIGURE = re.compile(r"(\w+): ?(\S*)")
_SECONDS = {"ms": 1e-3, "s": 1.0}


def _read(file: LogFile) -> Iterator[LoggedRun]:
    runs: list[dict[str, list[tuple[int, float]]]] = []
    first, previous, finished = 0, 0, {}
    # A last line without its end may stop in the middle of a number.
    *lines, last = file.text().split("\n")
    for number, line in enumerate([*lines, last if "train_time" in last.lower() else ""], 1):
        if not (match := _STEP.match(line)):
            continue
        step = int(match[1])
        if not runs or first >= step < previous:  # one file may hold many runs
            runs.append({})
            first = step
        previous, finished[len(runs) - 1] = step, step >= int(match[2])
        for name, text in _FIGURE.findall(match[3].lower()):
            try:
                if name == "train_time" and (unit := re.fullmatch(r"(.*?)(m?s)", text)):
                    seconds = float(unit[1]) * _SECONDS[unit[2]]
                    runs[-1].setdefault("train_seconds", []).append((step, seconds))
                elif name.endswith(("loss", "acc", "bpb")):
                    runs[-1].setdefault(name, []).append((step, float(text)))
            except ValueError:
                message = f"`{name}` is `{text[:40]}`, which is not a number"
                raise file.refusal(message, "fix or delete this line", number) from None
    for i, figures in enumerate(runs):
        curves = {file.ours(name): Curve.of(*zip(*x, strict=True)) for name, x in figures.items()}
        place = file.path.with_suffix("") / (f"version_{i}" * (len(runs) > 1))
        yield LoggedRun(place, curves, finished=finished[i], repeats_its_folder=True)


FORMAT = Format(
    "modded-nanogpt",
    lambda file: file.ends_in(".txt", ".log", ".out") and bool(_STEP.search(file.head)),
    _read,
)
