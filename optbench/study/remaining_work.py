"""How much of a study is done and left as more runs begin, for whoever is watching."""

from collections import Counter
from collections.abc import Sequence

from optbench.store.spec import RunSpec
from optbench.study.plan import Plan
from optbench.study.progress import Progress, SearchState
from optbench.study.searches import Key, RecordOf


def announce(
    progress: Progress,
    plan: Plan,
    record_of: RecordOf,
    wanted: Sequence[RunSpec],
    pending: Sequence[RunSpec],
) -> None:
    """`wanted` are all the known runs, and `pending` those that have begun and not ended."""
    pending_ids = {spec.run_id for spec in pending}
    to_come = {"tune": Counter[Key](), "final": Counter[Key]()}
    stored: dict[str, set[str]] = {"tune": set(), "final": set()}
    known_finals = Counter[Key]()
    for spec in wanted:
        key = spec.workload, spec.label
        if spec.phase == "final":
            known_finals[key] += 1
        if spec.run_id in pending_ids:
            continue
        if spec.phase == "final" and record_of(spec.run_id) is None:
            to_come["final"][key] += 1
        else:
            stored[spec.phase].add(spec.run_id)

    # The later trials and final runs of open searches are not known yet, but their number is.
    searches = plan.searches.standing(record_of)
    most = {key: sum(search.most for search in own) for key, own in searches.items()}
    waiting = {(spec.workload, spec.label) for spec in wanted if spec.run_id in pending_ids}
    for key, own in searches.items():
        if key[1] not in plan.labels:
            continue
        to_come["tune"][key] = most[key] - sum(len(search.trials) for search in own)
        if to_come["tune"][key]:
            waiting.add(key)
    for key in searches:
        if key[1] in plan.labels and plan.searched_at(key) in waiting and not known_finals[key]:
            to_come["final"][key] = len(plan.recipe.seeds)

    later_runs = to_come["tune"] + to_come["final"]
    later_steps = sum(number * plan.task(key).steps for key, number in later_runs.items())
    for phase, more in to_come.items():
        specs = [spec for spec in pending if spec.phase == phase]
        if specs:
            progress.batch(phase, specs, len(stored[phase]), more.total(), later_steps)
    states = []
    if any(spec.phase == "tune" for spec in pending):
        states = _search_states(plan, record_of, wanted, most)
    progress.searching(states)


def _search_states(
    plan: Plan, record_of: RecordOf, wanted: Sequence[RunSpec], most: dict[Key, int]
) -> list[SearchState]:
    """Each optimizer's tuning, with the trials that have ended."""
    states: dict[Key, SearchState] = {}
    for spec in wanted:
        if spec.phase != "tune":
            continue
        key = spec.workload, spec.label
        if key not in states:
            selection = plan.recipe.workloads[spec.workload].selection
            states[key] = SearchState(spec.workload, spec.label, selection, most[key])
        states[key] = states[key].with_trial(record_of(spec.run_id))
    return list(states.values())
