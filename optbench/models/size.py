"""The limits on any model's size, which are checked from shapes before anything is allocated."""

from optbench.errors import InputError

MAX_MODULES = 20_000
MAX_PARAMETERS = 10**11


class LayerCount:
    """Stops the tracing of a model that is too deep, which would otherwise take hours."""

    def __init__(self) -> None:
        self._paths: set[tuple[str, ...]] = set()

    def add(self, path: tuple[str, ...]) -> None:
        self._paths.add(path)
        if len(self._paths) > MAX_MODULES:
            message = f"the model has more than {MAX_MODULES:,} modules, which is the limit"
            raise InputError(message, "make it shallower, or stack its layers with `nn.scan`")


def check_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        message = f"the model has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}"
        raise InputError(message, "check its sizes for a slip, or make it smaller")
