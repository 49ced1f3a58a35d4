"""Fails if the shipped baselines are stale, given a study that `optbench run suite` wrote."""

import sys

import optbench

workloads = optbench.load_results(sys.argv[1]).study["workloads"]
entries = {f"{x} on {w}": e for w in workloads for x, e in workloads[w]["optimizers"].items()}
checked = {name: e["retrained"] for name, e in entries.items() if e.get("retrained")}
stale = [name for name, e in entries.items() if not e.get("shipped_seeds")]
stale += [name for name, check in checked.items() if not check["agrees"]]
if stale or len(checked) < len(workloads):
    sys.exit(
        f"Stale baselines: {', '.join(stale)}. Delete results/baselines and run `make baselines`."
    )
