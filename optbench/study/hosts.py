"""A study over several hosts: the first leads it, and the others repeat each of its calls."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from optbench.study.local import LocalExecutor
from optbench.training.devices import Devices
from optbench.training.hosts import broadcast
from optbench.training.job import Control, Job, StoppedError
from optbench.training.trainer import Trainer


class Leader(LocalExecutor):
    """The first host's executor. It announces each piece of work before it begins it."""

    def _spread(self, work: Callable[..., Any], items: Sequence[Any], lanes: int) -> Iterator[Any]:
        # One thread, so that the hosts' collective calls keep one order.
        for item in items:
            if isinstance(item, Job):
                broadcast({"train": [item.model_dump()]})
            else:
                broadcast({"time": [job.model_dump() for job in item]})
            yield work(item, 0)


def dismiss() -> None:
    broadcast({})


def follow(trainer: Trainer, devices: Devices, control: Control) -> None:
    """Take part in the leader's runs until it has no more. No results are read or written here."""
    while order := broadcast(None):
        jobs = [Job.model_validate(job) for job in order.get("train") or order["time"]]
        placement = devices.placement(jobs[0].task.train, 1)
        try:
            if "train" in order:
                trainer.train(jobs[0], placement, None, control)
            else:
                trainer.step_seconds(jobs, placement, control)
        except StoppedError:
            control.stopping = True
    if control.stopping:
        raise StoppedError
