"""Telling a bucket's URL from a path, and keeping credentials out of it."""

import re
from typing import NamedTuple

from optbench.common.errors import InputError

_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
_BUCKET = rf"(?:{'|'.join(_SCHEMES)}):/"
# `Path` makes `s3:/bucket` of a URL, and nobody wants a folder called `s3:`.
_URL = re.compile(rf"(?:({_BUCKET})|[a-z][\w+:-]+://)", re.IGNORECASE)
# A secret key may hold `/`, so `KEY:` gives it away. A signed URL has a query.
_CREDENTIALS = r"/*(?:[^/\s,]*[:@]|[^\s,]*\?[^\s,]*=)"


class Url(NamedTuple):
    scheme: str  # `s3` or `gs`
    key: str  # beginning with the bucket's name

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"


def is_url(path: object) -> bool:
    return bool(_URL.match(str(path)))


def refuse_credentials(text: str, where: str | None = None) -> None:
    """Recipes and overrides are stored and shown, so no bucket's URL in them may hold a secret."""
    if re.search(rf"\b{_BUCKET}{_CREDENTIALS}", text, re.IGNORECASE):
        raise InputError(
            "a bucket's URL may not hold credentials, a port or a query",
            "write s3://BUCKET/FOLDER or gs://BUCKET/FOLDER. Keys go where the provider's own "
            "tools look for them, and another server's address goes in AWS_ENDPOINT_URL",
            where,
        )


def parse_url(text: str, where: str | None = None) -> Url:
    """No message repeats the URL, since it may hold a secret in a form that we do not know."""
    if where and where.startswith("--set"):
        where = where.partition("=")[0]
    refuse_credentials(text, where)
    scheme, _, rest = text.partition(":/")
    if scheme.lower() not in _SCHEMES:
        message = f"`{scheme}://` is not a kind of storage that optbench knows"
        raise InputError(message, "give a local path, or an s3:// or gs:// URL", where)
    parts = [part for part in rest.split("/") if part not in ("", ".")]
    if not parts or not re.fullmatch(r"[\w.-]+", parts[0], re.ASCII) or ".." in parts:
        message = "a URL must begin with a bucket's name, and may not hold `..`"
        raise InputError(message, f"write {scheme}://BUCKET/FOLDER", where)
    return Url(_SCHEMES[scheme.lower()], "/".join(parts))
