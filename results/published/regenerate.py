"""Rewrites the tables and figures in this folder. Runs that are stored already are reused."""

import argparse
import json
from pathlib import Path

import optbench
from optbench.analysis import expectations
from optbench.recipe.bundled import bundled_recipes
from optbench.report import exports, reproduction
from optbench.report.curves import save_loss_curves

HERE = Path(__file__).parent

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", default="results")
    folder = parser.parse_args().results
    for name in ["sophia_lm", *(name for name in bundled_recipes() if name.startswith("papers/"))]:
        print(name, flush=True)
        recipe = optbench.load_recipe(name)
        results = optbench.run(recipe, results=folder)
        comparison = optbench.compare(results)
        if recipe.expect:
            table = reproduction.export(expectations.cells(recipe, results), "markdown")
        else:
            table = exports.export(comparison, "markdown")
        device = results.study["hardware"]["device"]
        made_with = json.dumps(results.study["versions"] | {"device": device})
        figure = f"![Curves of {recipe.name}]({recipe.name}.png)"
        (HERE / f"{recipe.name}.md").write_text(f"{table}\n{figure}\n\nMade with `{made_with}`.\n")
        save_loss_curves(comparison, HERE / f"{recipe.name}.png")
