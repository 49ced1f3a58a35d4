"""The fonts of the figures."""

import contextlib
import functools
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from fontTools import subset
from matplotlib.font_manager import fontManager

# STIX is a Times, as most venues' text is. It and DejaVu come with matplotlib.
_PAPER = "STIXGeneral"
_SCREEN = "DejaVu Sans"
_FOR_CJK = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "WenQuanYi Zen Hei")
_COMMON = "optbench Sans"  # the characters of `_SCREEN` that nearly all labels are made of
_COMMON_CHARACTERS = "".join(map(chr, range(32, 127))) + "−±×…"


def families(paper: bool, bold: bool = False) -> tuple[str, ...]:
    """The fonts in which each character is looked for, in turn."""
    wanted = [_SCREEN, *_FOR_CJK]
    if paper:
        wanted.insert(0, _PAPER)
    elif not bold:
        wanted.insert(0, _COMMON)
    installed = {font.name for font in fontManager.ttflist}
    return tuple(name for name in wanted if name in installed)


@contextlib.contextmanager
def common_characters_installed() -> Iterator[None]:
    """Let figures take their usual characters from a small copy of DejaVu.

    matplotlib cuts a font down anew for each PDF. With all of DejaVu, that takes about as long as
    all the drawing of a figure.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "common.ttf"
        path.write_bytes(_common_characters())
        fontManager.addfont(path)
        try:
            yield
        finally:
            fontManager.ttflist = [font for font in fontManager.ttflist if font.fname != str(path)]


@functools.cache
def _common_characters() -> bytes:
    """The small copy, as a TrueType file."""
    options = subset.Options(legacy_kern=True, notdef_outline=True)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
    whole = Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf"
    with subset.load_font(str(whole), options) as font:
        subsetter = subset.Subsetter(options)
        subsetter.populate(text=_COMMON_CHARACTERS)
        subsetter.subset(font)
        family_and_weight = {1: _COMMON, 2: "Regular"}
        for record in font["name"].names:
            record.string = family_and_weight.get(record.nameID, record.string)
        file = io.BytesIO()
        font.save(file)
    return file.getvalue()
