"""Writing a report into its folder, and leaving an unchanged one alone."""

import hashlib
import json
from importlib import resources
from pathlib import Path

import numpy as np

import optbench
from optbench.analysis.comparison import Comparison
from optbench.analysis.score import Scores
from optbench.report.methods import methods
from optbench.store.atomic import remove, write_bytes

_MANIFEST = ".manifest.json"


def write_report(comparison: Comparison, folder: Path) -> Path:
    """Write the page, figures and tables, unless they are there already. Returns the page."""
    fingerprint = _fingerprint(comparison)
    before, digests = _manifest(folder)
    intact = [name for name, digest in digests.items() if _digest_of(folder / name) == digest]
    if before != fingerprint or len(intact) < len(digests):
        # Importing matplotlib takes longer than all the rest of an unchanged `compare`.
        from optbench.report.page import comparison_files

        files = comparison_files(comparison)
        for name, data in files.items():
            write_bytes(folder / name, data)
        # A figure left from other results would pass for one of these.
        for name in set(intact) - set(files):
            remove(folder / name)
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        manifest = {"fingerprint": fingerprint, "files": digests}
        write_bytes(folder / _MANIFEST, json.dumps(manifest).encode())
    return folder / "index.html"


def write_scores(scores: Scores, folder: Path) -> Path:
    """Write the scores and the profile. Returns the figure."""
    from optbench.report.page import score_files

    for name, data in score_files(scores).items():
        write_bytes(folder / name, data)
    return folder / "profile.png"


def _manifest(folder: Path) -> tuple[str | None, dict[str, str]]:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        # The folder may be someone else's, so only plain names inside it are believed.
        files = {name: d for name, d in manifest["files"].items() if Path(name).name == name}
        return manifest["fingerprint"] if files else None, files
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None, {}


def _digest_of(path: Path) -> str | None:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except (OSError, ValueError):
        return None


def _fingerprint(comparison: Comparison) -> str:
    """A digest of all that the report shows, and of the code that draws it."""
    digest = hashlib.sha256(json.dumps([optbench.__version__, comparison.to_dict()]).encode())
    for source in sorted(resources.files(__package__).iterdir(), key=lambda file: file.name):
        if source.name.endswith((".py", ".html")):
            digest.update(source.read_bytes())
    for finding in comparison.findings:
        run_set = finding.run_set
        names = [study.name for study in run_set.studies]
        runs = run_set.finals[["optimizer", "status"]].to_json()
        tried = [(s.settings.to_json(), s.values.to_json()) for s in finding.searches.values()]
        curves = run_set.final_curves.drop(columns="wall_seconds", errors="ignore")
        digest.update(json.dumps([names, methods(finding), runs, tried, list(curves)]).encode())
        digest.update(np.ascontiguousarray(curves.to_numpy(float)).data)
    return digest.hexdigest()
