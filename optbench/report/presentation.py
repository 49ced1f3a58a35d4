"""What a researcher chooses about how results are shown. None of it changes a result."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from optbench.analysis.across.grouping import labels_of
from optbench.analysis.comparison import Comparison
from optbench.common.errors import InputError, suggest
from optbench.common.phrases import count, listing

POINTS_PER_INCH = 72.27  # TeX's, in which it prints \columnwidth
_COLUMNS = {"single": "3.25in", "double": "6.75in"}  # ICML's
_PER_INCH = {"in": 1, "pt": POINTS_PER_INCH, "cm": 2.54, "mm": 25.4}
_WIDTHS, _FONT_SIZES = (2, 20), (5, 30)
_FEWEST_EMS = 16  # an axis with its labels needs this much room
SCREEN_WIDTH = 9.6


@dataclass(frozen=True)
class Presentation:
    width: float | None = None  # of a paper's column, in inches
    font_size: float | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # of optimizers
    titles: Mapping[str, str] = field(default_factory=dict)  # of workloads and of what is plotted
    order: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()  # from the figures, and never from a table

    @property
    def points(self) -> float:
        return self.font_size or (10 if self.width else 9)

    def name(self, label: str) -> str:
        return self.names.get(label, label)

    def title(self, text: str) -> str:
        return self.titles.get(text, text)

    def place(self, label: str) -> int:
        """A sort key, under which labels keep their own order unless one was chosen."""
        if label in self.order:
            return self.order.index(label)
        return len(self.order)

    def shown(self, labels: Iterable[str]) -> list[str]:
        return sorted((label for label in labels if label not in self.hidden), key=self.place)


PLAIN = Presentation()


def sized(width: str | None, font_size: float | None) -> Presentation:
    """From `--width` and `--font-size`."""
    if font_size is not None and not _FONT_SIZES[0] <= font_size <= _FONT_SIZES[1]:
        hint = "give the paper's text size in points, from {} to {}".format(*_FONT_SIZES)
        raise InputError(f"the font size is {font_size:g}", hint, "--font-size")
    found = Presentation(None if width is None else _inches(width), font_size)
    largest = math.floor((found.width or SCREEN_WIDTH) * POINTS_PER_INCH / _FEWEST_EMS)
    if found.points > largest:
        raise InputError(
            f"{found.points:g} pt text leaves no room for a plot that is {width} wide",
            f"use `--font-size {largest}` or less, or a greater width",
            "--width",
        )
    return found


def _inches(width: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(in|pt|cm|mm)", _COLUMNS.get(width, width))
    if not match:
        hint = "write `single`, `double`, or a length in in, pt, cm or mm, such as `5.5in`"
        raise InputError(f"`{width}` is not a width", hint, "--width")
    inches = float(match[1]) / _PER_INCH[match[2]]
    if not _WIDTHS[0] <= inches <= _WIDTHS[1]:
        hint = "give a width from {}in to {}in".format(*_WIDTHS)
        raise InputError(f"{width} is {inches:.3g} inches", hint, "--width")
    return inches


def named(
    presentation: Presentation,
    options: Iterable[str],
    labels: Collection[str],
    workloads: Collection[str] = (),
    quantities: Collection[str] = (),
) -> Presentation:
    """With the display names of `--display-name`."""
    given: dict[str, str] = {}
    others = {*workloads, *quantities}
    for option in options:
        if "=" not in option:
            raise InputError(
                f"`{option}` is not LABEL=TEXT",
                "write, say, `--display-name adamw=AdamW`",
                "--display-name",
            )
        # A log's label may hold `=` itself, as `lr=0.1` does.
        fitting = [label for label in (*labels, *others) if option.startswith(f"{label}=")]
        if not fitting:
            label = option.partition("=")[0]
            raise InputError(
                f"no optimizer{', workload or column' * bool(others)} is called `{label}`",
                _valid(label, labels, others),
                "--display-name",
            )
        label = max(fitting, key=len)
        text = option[len(label) + 1 :].strip()
        if not text:
            raise InputError(
                f"`{label}` is given no name", "write one after the `=`", "--display-name"
            )
        given[label] = text
    for group in (labels, workloads):
        taken: dict[str, str] = {}
        for label in group:
            text = given.get(label, label)
            if taken.setdefault(text, label) != label:
                message = f"`{taken[text]}` and `{label}` would both be shown as `{text}`"
                raise InputError(message, "give each a name of its own", "--display-name")
    names = {label: text for label, text in given.items() if label in labels}
    return replace(presentation, names=names, titles={k: given[k] for k in given if k in others})


def for_comparison(
    presentation: Presentation,
    comparison: Comparison,
    names: Iterable[str],
    order: Sequence[str],
    show: Sequence[str],
) -> Presentation:
    """With the choices of `--display-name`, `--order` and `--show`."""
    findings = comparison.findings
    labels, workloads = labels_of(findings), [finding.run_set.name for finding in findings]
    quantities = {"step", "train_seconds"}
    for finding in findings:
        quantities |= {finding.question.metric, *finding.run_set.curves.columns.drop("run")}
        quantities |= {key for search in finding.searches.values() for key in search.space}
    presentation = named(presentation, names, labels, workloads, quantities)
    first, shown = _listed(order, labels, "--order"), _listed(show, labels, "--show")
    baselines = list(dict.fromkeys(finding.question.baseline for finding in findings))
    return replace(
        presentation,
        order=(*(label for label in baselines if first and label not in first), *first),
        hidden=tuple(label for label in labels if shown and label not in (*shown, *baselines)),
    )


def _listed(options: Sequence[str], labels: Collection[str], flag: str) -> list[str]:
    found = []
    for option in options:
        # A log's label may hold a comma.
        for label in [option] if option in labels else map(str.strip, option.split(",")):
            if label not in labels:
                raise InputError(f"no optimizer is called `{label}`", _valid(label, labels), flag)
            found.append(label)
    return list(dict.fromkeys(found))


def _valid(wrong: str, labels: Collection[str], others: Collection[str] = ()) -> str:
    nearest = suggest(wrong, {*labels, *others})
    valid = f"optimizers are {', '.join(labels)}"
    if nearest.endswith("?"):
        return f"{nearest} The {valid}"
    return f"the {valid}" + f"; you can also name {', '.join(sorted(others))}" * bool(others)


def omission(presentation: Presentation, comparison: Comparison) -> str:
    """What a figure's caption owes its reader once `--show` has left optimizers out."""
    if not presentation.hidden:
        return ""
    hidden, outdone = presentation.hidden, []
    for finding in comparison.findings:
        sign = finding.question.sign
        means = {row.optimizer: sign * row.mean for row in finding.rows if row.mean is not None}
        if means and min(means, key=lambda label: (means[label], label in hidden)) in hidden:
            outdone.append(finding.run_set.name)
    text = (
        f"The figures leave out {listing(list(map(presentation.name, hidden)))}. The tables, "
        f"verdicts and ranks are still of all {len(labels_of(comparison.findings))} optimizers."
    )
    where = f" on {count(len(outdone), 'workload')}" * (len(comparison.findings) > 1)
    return text + f" One that is left out has the best mean{where}." * bool(outdone)
