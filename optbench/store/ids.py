"""Content hashes that name runs and workloads."""

import hashlib
import json
from typing import Any

# Part of every id, so raising it would orphan every stored run. Never do.
NUMERICS_VERSION = 1


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def content_id(*parts: Any) -> str:
    """A short hash of JSON values. Key order does not matter, and 1 equals 1.0."""
    text = json.dumps(_canonical([NUMERICS_VERSION, *parts]), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
