"""The space that studies and the cache take, as text, as a table or as JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, fields

from rich.console import Console
from rich.text import Text

from optbench.common.phrases import size
from optbench.report.tables import printable, render, text_cells
from optbench.report.terminal import print_table
from optbench.store.cleaning import PARTS, Share, Usage


def export(studies: Sequence[Usage], cache: Usage | None, format: str) -> str:
    if format == "json":
        found = {"studies": list(map(asdict, studies)), "cache": cache and asdict(cache)}
        return json.dumps(found, indent=2) + "\n"
    rows = []
    for usage in filter(None, [*studies, cache]):
        rows += [[usage.path, *text_cells(astuple(share))] for share in usage.parts]
    return render(["path", *(field.name for field in fields(Share))], rows, format)


def print_usage(console: Console, studies: Sequence[Usage], cache: Usage | None) -> None:
    for index, usage in enumerate(filter(None, [*studies, cache])):
        if index:
            console.print()
        if usage is cache:
            name = f"The cache, {usage.path}"
        else:
            name = usage.path
        kept = total(share for share in usage.parts if not share.removed)
        console.print(Text.assemble((printable(name), "bold"), f": {kept}"), soft_wrap=True)
        if usage.parts:
            cells = []
            for share in usage.parts:
                cells.append([share.part, total([share]), PARTS[share.part].holds, _remedy(share)])
            print_table(console, ["part", "size", "holds", "--remove"], cells)


def total(shares: Iterable[Share]) -> str:
    number = sum(share.bytes for share in shares)
    if number >= 999_500:
        return size(number)
    if number >= 1000:
        return f"{number / 1000:.3g} kB"
    return f"{number} B"


def _remedy(share: Share) -> str:
    """What to write after `--remove` to free a part."""
    if share.removed:
        return "(removed)"
    kind = share.kind or "–"
    if share.permanent:
        return f"{kind} --permanently"
    return kind
