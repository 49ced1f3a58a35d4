"""Taking a job's plug-ins to a worker on another machine."""

import sys

from optbench.backends.jobs import Job
from optbench.common.environment import cache_folder
from optbench.recipe import plugin_sources, plugins
from optbench.store.atomic import write_bytes

Files = dict[str, plugin_sources.Source]  # by name


def plugin_files(job: Job) -> dict[str, Files]:
    """The source of each plug-in that the job needs, by its `type`, as the study planned it."""
    task = job.specs[0].task
    kinds = {part.type for part in (task.data, task.model, *task.scorers.values())}
    kinds |= {spec.optimizer.type for spec in job.specs}
    shipped = {}
    for kind in kinds:
        files = plugins.planned(kind)
        if files:
            shipped[kind] = files
    return shipped


def localised(job: Job, shipped: dict[str, Files]) -> Job:
    """The job, with each plug-in's `type` pointing to this machine's copy."""
    settings = job.model_dump()
    for spec in settings["specs"]:
        task = spec["task"]
        parts = [spec["optimizer"], task["data"], task["model"], task["loss"]]
        for part in (*parts, *task["metrics"].values()):
            if part["type"] in shipped:
                part["type"] = local_type(part["type"], shipped[part["type"]])
    return Job.model_validate(settings)


def local_type(kind: str, files: Files) -> str:
    """The plug-in where it is, if this machine has the same one; else the shipped copy."""
    if plugins.expect(kind, files):
        return kind
    folder = cache_folder("plugins") / plugin_sources.digest(files)[:16]
    copies = {}
    for name, source in files.items():
        write_bytes(folder / name, source.text)
        copies[name] = source._replace(path=folder / name)
    module, _, function = kind.rpartition(":")
    if module.endswith(".py"):
        kind = f"{folder / next(iter(files))}:{function}"
    else:
        sys.path.insert(0, str(folder))
    plugins.expect(kind, copies)
    return kind
