"""Writing a report into its folder, and leaving an unchanged one alone."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from optbench.analysis.comparison import Comparison
from optbench.analysis.score import Scores
from optbench.common.version import __version__
from optbench.report.methods import methods
from optbench.report.presentation import PLAIN, Presentation
from optbench.store.location import Location
from optbench.store.report_folder import update_report, update_scores


def write_report(
    comparison: Comparison, folder: Location, presentation: Presentation = PLAIN
) -> Location:
    """Write the page, figures and tables, unless they are there already. Returns the page."""

    def draw() -> dict[str, bytes]:
        # Importing matplotlib takes longer than all the rest of an unchanged `compare`.
        from optbench.report.files import comparison_files

        return comparison_files(comparison, presentation)

    update_report(folder, _fingerprint(comparison, presentation), draw)
    return folder / "index.html"


def write_scores(scores: Scores, folder: Location, presentation: Presentation = PLAIN) -> Location:
    """Write the scores and the profile. Returns the figure."""
    from optbench.report.files import score_files

    update_scores(folder, score_files(scores, presentation))
    return folder / "profile.png"


def _fingerprint(comparison: Comparison, presentation: Presentation) -> str:
    """A digest of all that the report shows, and of the code that draws it."""
    facts = [__version__, comparison.to_dict(), asdict(presentation)]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for source in sorted(Path(__file__).parent.rglob("*")):
        if source.suffix in (".py", ".html"):
            digest.update(source.read_bytes())
    for finding in comparison.findings:
        run_set = finding.run_set
        names = [study.name for study in run_set.studies]
        runs = run_set.final_runs[["optimizer", "status", "seed"]].to_json()
        tried = []
        for search in finding.searches.values():
            tried.append((search.settings.to_json(), search.values.to_json()))
        curves = run_set.final_curves.drop(columns="wall_seconds", errors="ignore")
        digest.update(json.dumps([names, methods(finding), runs, tried, list(curves)]).encode())
        digest.update(np.ascontiguousarray(curves.to_numpy(float)).data)
    return digest.hexdigest()
