"""Every file of a report, drawn and rendered in memory. folder.py writes them."""

import base64
import io
from collections.abc import Iterable

from PIL import Image, features

from optbench.analysis.across.grouping import labels_of
from optbench.analysis.comparison import Comparison
from optbench.analysis.score import Scores
from optbench.report import document, exports, figures, page, summaries
from optbench.report.document import Level
from optbench.report.page import Picture
from optbench.report.presentation import PLAIN, Presentation
from optbench.report.style import drawing

_SUFFIXES = {"json": "json", "csv": "csv", "markdown": "md", "latex": "tex"}
_LARGEST_WEBP = 16383
_PIXELS_PER_INCH = 140  # at which a paper's figure is shown, so that its text is like the page's


def comparison_files(
    comparison: Comparison, presentation: Presentation = PLAIN
) -> dict[str, bytes]:
    """The tables, the figures and the page, by their file names."""
    files = {}
    for format, suffix in _SUFFIXES.items():
        files[f"comparison.{suffix}"] = exports.export(comparison, format, presentation).encode()

    content = document.of_comparison(comparison, Level.FULL, presentation)
    findings = comparison.findings
    workloads = [section for section in content.sections if section.of_workload]
    pictures = {}
    with drawing(presentation, labels_of(findings)) as style:
        for section in comparison.across.sections:
            drawn = figures.of_section(section.name, comparison, style)
            pictures[section.name] = _save(drawn, files, presentation)
        for section, finding in zip(workloads, findings, strict=True):
            drawn = figures.of_workload(finding, findings, style)
            pictures[section.name] = _save(drawn, files, presentation)
    files["index.html"] = page.render(content, pictures).encode(errors="replace")
    return files


def score_files(scores: Scores, presentation: Presentation = PLAIN) -> dict[str, bytes]:
    """The tables of scores and the performance profile, by their file names."""
    files = {}
    for format, suffix in _SUFFIXES.items():
        files[f"scores.{suffix}"] = exports.export_scores(scores, format, presentation).encode()
    with drawing(presentation, scores.labels) as style:
        (profile,) = summaries.profile(scores, style).pages()
    return files | figures.files_of("profile", profile)


def _save(
    drawn: Iterable[figures.Drawn], files: dict[str, bytes], presentation: Presentation
) -> list[Picture]:
    """Add the figures' own files to `files`, and return the figures as the page shows them."""
    pictures = []
    for figure in drawn:
        for name, saved in figure.pages():
            files.update(figures.files_of(name, saved))
            embedded = _embedded(saved.png, presentation)
            pictures.append(Picture(figure.kind, name, figure.caption, *embedded))
    return pictures


def _embedded(png: bytes, presentation: Presentation) -> tuple[str, int, int]:
    """A picture's data URL, width and height. WebP takes less than half the bytes of PNG."""
    image = Image.open(io.BytesIO(png))
    data = png
    kind = "png"
    if max(image.size) <= _LARGEST_WEBP and features.check("webp"):
        buffer = io.BytesIO()
        image.convert("RGB").save(buffer, "webp", quality=85, method=0)
        data = buffer.getvalue()
        kind = "webp"
    width = image.width
    if presentation.width:
        width = round(presentation.width * _PIXELS_PER_INCH)
    height = round(width * image.height / image.width)
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}", width, height
