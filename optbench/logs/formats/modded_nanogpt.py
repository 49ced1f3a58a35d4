"""modded-nanogpt's text: the script, then lines such as `step:125/1750 val_loss:4.63 ...`."""

import re
from collections.abc import Iterator

from optbench.logs import columns, cut_off
from optbench.logs.formats.interface import Format
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import Curve, LoggedRun

# The script's own look-alike line has no digits after `step:`.
_STEP = re.compile(
    r"(?:^|(?<=\r))[ \t]*step: ?(\d{1,15})/(\d{1,15})\s(.*)", re.MULTILINE | re.IGNORECASE
)
_FIGURE = re.compile(r"(\w+): ?(\S*)")
_METRICS = ("loss", "acc", "bpb")
_SECONDS = {"ms": 1e-3, "s": 1.0}


def _read(file: LogFile) -> Iterator[LoggedRun]:
    runs: list[dict[str, list[tuple[int, float]]]] = []
    first, previous, finished = 0, 0, {}
    lines = file.text().split("\n")
    if _is_cut_off(lines):
        cut_off.warn_of_last_line(file.path)
        lines.pop()
    for number, line in enumerate(lines, 1):
        match = _STEP.match(line)
        if not match:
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
                elif name.endswith(_METRICS):
                    runs[-1].setdefault(name, []).append((step, float(text)))
            except ValueError:
                message = f"`{name}` is `{text[:40]}`, which is not a number"
                raise file.refusal(message, "fix or delete this line", number) from None
    for i, figures in enumerate(runs):
        curves = {file.ours(name): Curve.of(*zip(*x, strict=True)) for name, x in figures.items()}
        place = file.path.with_suffix("") / (f"version_{i}" * (len(runs) > 1))
        evaluated = [x[-1][0] for name, x in figures.items() if columns.is_held_out(name)]
        last = max((x[-1][0] for x in figures.values()), default=0)
        # It may have been killed between its last step and its last evaluation.
        unsure = finished[i] and max(evaluated, default=last) < last
        yield LoggedRun(
            place, curves, finished=None if unsure else finished[i], repeats_its_folder=True
        )


def _is_cut_off(lines: list[str]) -> bool:
    """Whether the text stops before the end of a step's first figure, or within a metric."""
    last = lines[-1].lower()
    if not last.lstrip().startswith("step:"):
        return False
    match = _STEP.match(last)
    figures = []
    if match:
        figures = _FIGURE.findall(match[3])
    if not figures:
        return True
    name, text = figures[-1]
    if not name.endswith(_METRICS) or not last.endswith(text):
        return False
    steps = filter(None, map(_STEP.match, lines[:-1]))
    earlier = [dict(_FIGURE.findall(step[3].lower())) for step in steps]
    earlier = [own for own in earlier if name in own]
    if not text or (earlier and all(list(own)[-1] != name for own in earlier)):
        return True
    return cut_off.is_cut_off_cell(text, [own[name] for own in earlier], name)


FORMAT = Format(
    "modded-nanogpt",
    lambda file: file.ends_in(".txt", ".log", ".out") and bool(_STEP.search(file.head)),
    _read,
)
