"""Rewrites the tables and figures in this folder. Runs that are stored already are reused."""

import argparse
import json
from pathlib import Path

import optbench
from optbench.analysis import expectations
from optbench.recipe.bundled import bundled_recipes
from optbench.report import exports, reproduction
from optbench.report.curves import save_loss_curves
from optbench.report.files import comparison_files

HERE = Path(__file__).parent
# Each is shown by these figures of its report, in place of its curves.
ACROSS = {
    "size_ladder": ["overall", "sizes"],
    "rate_transfer": ["transfer"],
    "critical_batch": ["critical_batch"],
    "equal_time": ["overall"],
}


def publish(name: str, folder: str) -> None:
    recipe = optbench.load_recipe(name)
    results = optbench.run(recipe, results=folder)
    comparison = optbench.compare(results)
    if recipe.expect:
        table = reproduction.export(expectations.cells(recipe, results), "markdown")
    else:
        table = exports.export(comparison, "markdown")
    if name in ACROSS:
        files = comparison_files(comparison)
        for figure in ACROSS[name]:
            (HERE / f"{name}_{figure}.png").write_bytes(files[f"{figure}.png"])
        figures = "\n\n".join(f"![The `{x}` figure]({name}_{x}.png)" for x in ACROSS[name])
    else:
        save_loss_curves(comparison, HERE / f"{recipe.name}.png")
        figures = f"![Curves of {recipe.name}]({recipe.name}.png)"
    device = results.study["hardware"]["device"]
    made_with = json.dumps(results.study["versions"] | {"device": device})
    (HERE / f"{recipe.name}.md").write_text(f"{table}\n{figures}\n\nMade with `{made_with}`.\n")


if __name__ == "__main__":
    papers = [name for name in bundled_recipes() if name.startswith("papers/")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["sophia_lm", *papers, *ACROSS])
    parser.add_argument("--results", default="results")
    arguments = parser.parse_args()
    for name in arguments.recipes:
        print(name, flush=True)
        publish(name, arguments.results)
