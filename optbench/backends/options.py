"""Where and how a study runs. None of this is part of a run's identity. Needs no JAX."""

from dataclasses import dataclass

from optbench.common.errors import InputError, logger, suggest

_CHOICES = {
    "parallel": ("auto", "data", "runs"),
    "executor": ("local", "ray"),
    "ray_resource": ("auto", "gpu", "tpu", "cpu"),
}
_MAX_DEVICES = 1024


@dataclass(frozen=True)
class Options:
    devices: int | None = None
    parallel: str = "auto"
    model_shards: int = 1
    jobs: int | None = None
    checkpoint_seconds: float = 60.0
    executor: str = "local"
    ray_address: str | None = None
    coordinator: str | None = None
    hosts: int | None = None
    host_id: int | None = None
    stack: int | None = None
    deterministic: bool = False
    ray_resource: str = "auto"

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combinations()

    def _check_values(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} cannot be `{value}`", suggest(value, choices))
        for name in ("devices", "model_shards", "jobs", "hosts", "stack"):
            value = getattr(self, name)
            if value is not None and not 1 <= value <= _MAX_DEVICES:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} cannot be {value}", f"give 1 to {_MAX_DEVICES}")

    def _check_combinations(self) -> None:
        if self.model_shards > 1 and self.parallel == "runs":
            message = (
                "--model-shards spreads one run over the devices, and --parallel runs does not"
            )
            raise InputError(message, "drop one of them")
        if self.ray_address and self.executor != "ray":
            raise InputError("--ray-address is for Ray", "add --executor ray")
        if self.ray_resource != "auto" and self.executor != "ray":
            raise InputError("--ray-resource is for Ray", "add --executor ray")
        if self.coordinator and self.executor == "ray":
            raise InputError("--coordinator and --executor ray do not combine", "drop one of them")
        layout = (self.coordinator, self.hosts, self.host_id)
        unstated = layout in ((None, None, None), ("auto", None, None))
        complete = self.coordinator and self.hosts and self.host_id in range(self.hosts)
        if not (unstated or complete):
            hint = "give --coordinator HOST:PORT --hosts N --host-id 0..N-1, or --coordinator auto"
            raise InputError("the hosts' layout is incomplete", hint)
        several_each = self.executor == "ray" and (self.devices or 1) > 1
        if self.parallel == "runs" and self.coordinator:
            logger.warning("--parallel runs has no effect: --coordinator puts a run on every host")
        elif self.parallel == "runs" and several_each:
            logger.warning("Ray reserves --devices for each run, and --parallel runs uses only one")
