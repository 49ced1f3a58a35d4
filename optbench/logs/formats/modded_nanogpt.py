"""modded-nanogpt's text: the script, then lines such as `step:125/1750 val_loss:4.63 ...`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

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


@dataclass
class _Printed:
    """The lines of one run. A file may hold many runs."""

    first_step: int
    last_step: int = 0
    planned_steps: int = 0
    points: dict[str, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def finished(self) -> bool | None:
        """None if it may have been killed between its last step and its last evaluation."""
        if self.last_step < self.planned_steps:
            return False
        ends = {name: points[-1][0] for name, points in self.points.items()}
        evaluated = [step for name, step in ends.items() if columns.is_held_out(name)]
        if evaluated and max(evaluated) < max(ends.values()):
            return None
        return True


def _read(file: LogFile) -> Iterator[LoggedRun]:
    runs = _printed_runs(file)
    for number, run in enumerate(runs):
        curves = {}
        for name, points in run.points.items():
            steps, values = zip(*points, strict=True)
            curves[file.renamed(name)] = Curve.of(steps, values)
        place = file.path.with_suffix("")
        if len(runs) > 1:
            place /= f"version_{number}"
        yield LoggedRun(place, curves, finished=run.finished, repeats_its_folder=True)


def _printed_runs(file: LogFile) -> list[_Printed]:
    lines = file.text().split("\n")
    if _is_cut_off(lines):
        cut_off.warn_of_last_line(file.path)
        lines.pop()
    runs: list[_Printed] = []
    for number, line in enumerate(lines, 1):
        match = _STEP.match(line)
        if not match:
            continue
        step = int(match[1])
        if not runs or (step <= runs[-1].first_step and step < runs[-1].last_step):
            runs.append(_Printed(step))
        run = runs[-1]
        run.last_step = step
        run.planned_steps = int(match[2])
        for name, text in _FIGURE.findall(match[3].lower()):
            try:
                if name == "train_time" and text.endswith("ms"):
                    run.points["train_seconds"].append((step, float(text[:-2]) * 1e-3))
                elif name == "train_time" and text.endswith("s"):
                    run.points["train_seconds"].append((step, float(text[:-1])))
                elif name.endswith(_METRICS):
                    run.points[name].append((step, float(text)))
            except ValueError:
                message = f"`{name}` is `{text[:40]}`, which is not a number"
                raise file.refusal(message, "fix or delete this line", number) from None
    return runs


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
