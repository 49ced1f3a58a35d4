"""How much of a study is done and left as a batch of runs begins, for whoever is watching."""

from collections.abc import Sequence

from optbench.store.spec import RunSpec
from optbench.study.plan import Plan, RecordOf
from optbench.study.progress import Progress, SearchState


def announce(
    progress: Progress,
    plan: Plan,
    record_of: RecordOf,
    specs: Sequence[RunSpec],
    wanted: Sequence[RunSpec],
    later: Sequence[RunSpec],
) -> None:
    """`specs` are the batch, `wanted` all known runs of its phase, and `later` those after it."""
    phase = specs[0].phase
    searches, more, known = {}, {}, plan.searches(record_of)
    for key in dict.fromkeys((s.workload, s.label) for s in wanted if phase == "tune"):
        standings = known[key]
        most = sum(standing.most for standing in standings)
        searches[key] = SearchState(*key, plan.recipe.workloads[key[0]].selection, most)
        more[key] = most - sum(len(standing.trials) for standing in standings)
    pending = {spec.run_id for spec in specs}
    for spec in (spec for spec in wanted if searches and spec.run_id not in pending):
        key = spec.workload, spec.label
        searches[key] = searches[key].with_trial(record_of(spec.run_id))
    # The later trials and final runs of open searches are not known yet, but their length is.
    lengths = {(s.workload, s.label): s.task.steps for s in specs if phase == "tune"}
    for key, standings in known.items() if lengths else ():
        waits = not any(x.trials for x in standings) and plan.searched_at(key) in lengths
        if key[1] in plan.labels and (waits or any(not x.trials for x in standings)):
            more[key], lengths[key] = sum(x.most for x in standings), plan.task(key).steps
    steps = sum((more[key] + len(plan.recipe.seeds)) * n for key, n in lengths.items())
    steps += sum(s.task.steps for s in later if (s.workload, s.label) not in lengths)
    stored = len({spec.run_id for spec in wanted}) - len(specs)
    progress.batch(phase, specs, stored, sum(more.values()), steps)
    progress.searching(list(searches.values()))
