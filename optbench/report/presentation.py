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
_WIDTHS = (2, 20)
_FONT_SIZES = (5, 30)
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
        """The size of the text."""
        if self.font_size:
            return self.font_size
        if self.width:
            return 10
        return 9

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
    found = Presentation(font_size=font_size)
    if width is not None:
        found = replace(found, width=_inches(width))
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
    others = {*workloads, *quantities}
    given = dict(_display_name(option, labels, others) for option in options)
    for group in (labels, workloads):
        taken: dict[str, str] = {}
        for label in group:
            text = given.get(label, label)
            if taken.setdefault(text, label) != label:
                message = f"`{taken[text]}` and `{label}` would both be shown as `{text}`"
                raise InputError(message, "give each a name of its own", "--display-name")
    names = {label: text for label, text in given.items() if label in labels}
    titles = {label: text for label, text in given.items() if label in others}
    return replace(presentation, names=names, titles=titles)


def _display_name(option: str, labels: Collection[str], others: Collection[str]) -> tuple[str, str]:
    """The label and the text of one `--display-name`."""
    flag = "--display-name"
    if "=" not in option:
        hint = "write, say, `--display-name adamw=AdamW`"
        raise InputError(f"`{option}` is not LABEL=TEXT", hint, flag)
    # A log's label may hold `=` itself, as `lr=0.1` does.
    fitting = [label for label in (*labels, *others) if option.startswith(f"{label}=")]
    if not fitting:
        label = option.partition("=")[0]
        things = "optimizer"
        if others:
            things = "optimizer, workload or column"
        raise InputError(f"no {things} is called `{label}`", _valid(label, labels, others), flag)
    label = max(fitting, key=len)
    text = option.removeprefix(f"{label}=").strip()
    if not text:
        raise InputError(f"`{label}` is given no name", "write one after the `=`", flag)
    return label, text


def for_comparison(
    presentation: Presentation,
    comparison: Comparison,
    names: Iterable[str],
    order: Sequence[str],
    show: Sequence[str],
) -> Presentation:
    """With the choices of `--display-name`, `--order` and `--show`."""
    findings = comparison.findings
    labels = labels_of(findings)
    workloads = [finding.run_set.name for finding in findings]
    quantities = {"step", "train_seconds"}
    for finding in findings:
        quantities.add(finding.question.metric)
        quantities.update(finding.run_set.curves.columns.drop("run"))
        for search in finding.searches.values():
            quantities.update(search.space)
    presentation = named(presentation, names, labels, workloads, quantities)

    baselines = list(dict.fromkeys(finding.question.baseline for finding in findings))
    first = _listed(order, labels, "--order")
    if first:
        unlisted = [label for label in baselines if label not in first]
        presentation = replace(presentation, order=(*unlisted, *first))
    shown = _listed(show, labels, "--show")
    if shown:
        hidden = [label for label in labels if label not in (*shown, *baselines)]
        presentation = replace(presentation, hidden=tuple(hidden))
    return presentation


def _listed(options: Sequence[str], labels: Collection[str], flag: str) -> list[str]:
    """The optimizers that some options name, with commas between them."""
    found = []
    for option in options:
        if option in labels:  # a log's label may hold a comma
            found.append(option)
        else:
            found += [part.strip() for part in option.split(",")]
    for label in found:
        if label not in labels:
            raise InputError(f"no optimizer is called `{label}`", _valid(label, labels), flag)
    return list(dict.fromkeys(found))


def _valid(wrong: str, labels: Collection[str], others: Collection[str] = ()) -> str:
    """The hint for a name that nothing has."""
    nearest = suggest(wrong, {*labels, *others})
    valid = f"optimizers are {', '.join(labels)}"
    if nearest.endswith("?"):
        return f"{nearest} The {valid}"
    if others:
        valid += f"; you can also name {', '.join(sorted(others))}"
    return f"the {valid}"


def omission(presentation: Presentation, comparison: Comparison) -> str:
    """What a figure's caption owes its reader once `--show` has left optimizers out."""
    hidden = presentation.hidden
    if not hidden:
        return ""
    findings = comparison.findings
    names = [presentation.name(label) for label in hidden]
    text = (
        f"The figures leave out {listing(names)}. The tables, "
        f"verdicts and ranks are still of all {len(labels_of(findings))} optimizers."
    )
    outdone = 0
    for finding in findings:
        sign = finding.question.sign
        means = {row.optimizer: sign * row.mean for row in finding.rows if row.mean is not None}
        leaders = [label for label, mean in means.items() if mean == min(means.values())]
        if leaders and all(label in hidden for label in leaders):
            outdone += 1
    if not outdone:
        return text
    if len(findings) > 1:
        return f"{text} One that is left out has the best mean on {count(outdone, 'workload')}."
    return f"{text} One that is left out has the best mean."
