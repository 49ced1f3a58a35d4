"""Requests to an object store, which outlast an outage and fail with one plain message."""

import importlib.util
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from optbench.common.environment import seconds
from optbench.common.errors import InputError, StorageError, logger
from optbench.store.providers import PROVIDERS, Failure

T = TypeVar("T")
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 10


class ConflictError(Exception):
    """A conditional write found another version than the one that it named."""


class Bucket:
    """Only a missing object raises an `OSError`, so that no outage can pass for damage."""

    def __init__(self, scheme: str, name: str) -> None:
        self.scheme = scheme
        self.name = name
        self.provider = PROVIDERS[scheme]
        # Until it has answered once, a failure is more likely a slip than an outage.
        self.reached = False
        self._patience = seconds("OPTBENCH_OUTAGE_SECONDS", 600)
        self._client: Any = None
        self._connecting = threading.Lock()
        self._down = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A Ray worker gets no client, and so uses the credentials of its own machine."""
        state = {"reached": self.reached, "_patience": self._patience}
        return Bucket, (self.scheme, self.name), state

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}"

    def _connected(self) -> Any:
        with self._connecting:
            if self._client is None:
                # Other machines write too, so nothing that was listed may be remembered.
                self._client = self.provider.connect(
                    use_listings_cache=False, skip_instance_cache=True
                )
        return self._client

    def ask(self, key: str, request: Callable[[Any], T]) -> T:
        """What `request` gets from the fsspec file system. It must be safe to repeat."""
        if self._client is None and not importlib.util.find_spec(self.provider.library):
            extra = self.provider.extra
            hint = f"install optbench's `{extra}` extra: pip install '.[{extra}]'"
            raise InputError(f"{self.scheme}:// needs {self.provider.library}", hint, str(self))
        deadline = time.monotonic() + self._patience
        pause = _FIRST_PAUSE
        while True:
            try:
                answer = request(self._connected())
            except MemoryError:
                raise
            except Exception as error:  # the clients raise dozens of types
                failure = self.provider.failure(error)
            else:
                self._note(None)
                return answer
            waits = self.reached and time.monotonic() < deadline
            if failure.kind not in ("passing", "expired") or not waits:
                # Out of the handler, so that no traceback shows the client's own words.
                raise self.error(key, failure)
            self._note(failure)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _note(self, failure: Failure | None) -> None:
        """Say when an outage begins, and when it ends."""
        was_down = self._down
        self._down = failure is not None
        if failure and not was_down:
            message = "%s does not answer (%s); trying again for up to %g s"
            logger.warning(
                message + ", or until Ctrl-C is pressed twice", self, failure.code, self._patience
            )
        elif was_down and not failure:
            logger.info("%s answers again", self)

    def error(self, key: str, failure: Failure) -> Exception:
        """The exception for a request that is not repeated."""
        where = f"{self.scheme}://{key}"
        if failure.kind == "missing":
            return FileNotFoundError(where)
        if failure.kind == "conflict":
            return ConflictError(where)
        message, hint = self._message_and_hint(failure)
        if not self.reached:
            return InputError(message, hint, where)
        if failure.kind != "denied":
            hint += ". What was stored so far is intact, so repeat the command"
        return StorageError(message, hint, where)

    def _message_and_hint(self, failure: Failure) -> tuple[str, str]:
        provider = self.provider
        if failure.kind == "no bucket":
            hint = "check its name, or create it: optbench makes no buckets"
            return f"there is no bucket `{self.name}`", hint
        if failure.kind in ("denied", "expired"):
            hint = (
                "check the bucket's name, and that the credentials are right and may list, read "
                f"and write it. They come from {provider.credentials}"
            )
            return f"access was denied ({failure.code})", hint
        if failure.kind == "passing":
            return f"the server does not answer ({failure.code})", f"check {provider.address}"
        hint = (
            f"check the bucket's name, region and quota; {provider.address}; and the "
            f"credentials, which come from {provider.credentials}"
        )
        return f"the request failed ({failure.code})", hint
