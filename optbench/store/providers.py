"""What differs between S3 and Google Cloud Storage: preconditions, and the forms of failure."""

from typing import Any, Literal, NamedTuple

Kind = Literal["missing", "no bucket", "conflict", "denied", "passing", "other"]
_LARGEST_PUT = 5 * 2**30


class Failure(NamedTuple):
    """`code` is all that may be shown: a server's or a library's own words can quote a key."""

    kind: Kind
    code: str


class S3:
    library, extra = "s3fs", "s3"
    credentials = (
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, ~/.aws or the machine's role"
    )
    address = "the network, and AWS_ENDPOINT_URL if the server is not Amazon's"
    version = "ETag"
    # Pieces that are read side by side could come from two versions of an object.
    reading: Any = {"max_concurrency": 1}  # noqa: RUF012

    def connect(self, **options: Any) -> Any:
        import fsspec

        # We retry too. With the clients' own retries, a silent server would take minutes to report.
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        config = {"retries": {"total_max_attempts": 1}, **own}
        client = fsspec.filesystem("s3", config_kwargs=config, **options)
        client.retries = 2
        return client

    def writing(self, content_type: str) -> dict[str, Any]:
        # In one request if possible, since s3fs drops If-Match from an upload in parts.
        return {"ContentType": content_type, "chunksize": _LARGEST_PUT // 2}

    def only_over(self, version: str) -> dict[str, Any]:
        return {"IfMatch": version}

    def failure(self, error: Exception) -> Failure:
        import aiohttp
        from botocore import exceptions
        from s3fs.core import S3_RETRYABLE_ERRORS

        code = type(error).__name__
        if isinstance(answer := error.__cause__ or error, exceptions.ClientError):
            status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            code = answer.response.get("Error", {}).get("Code") or str(status)
            named: dict[str, Kind] = {"NoSuchBucket": "no bucket", "RequestTimeout": "passing"}
            return Failure(named.get(code) or _kind_of(status), code)
        if isinstance(error, FileNotFoundError):
            return Failure("missing", code)
        if "Credential" in code or "Token" in code or "Profile" in code:
            return Failure("denied", code)
        if isinstance(error, exceptions.HTTPClientError) and isinstance(
            error.kwargs.get("error"), ValueError
        ):
            return Failure("other", "a header is not valid")  # as with a line end in a key
        lost = (*S3_RETRYABLE_ERRORS, exceptions.ConnectionError, aiohttp.ClientError)
        return Failure("passing" if isinstance(error, (*lost, ConnectionError)) else "other", code)


class Gcs:
    library, extra = "gcsfs", "gcs"
    credentials = (
        "GOOGLE_APPLICATION_CREDENTIALS, `gcloud auth application-default login` or the "
        "machine's service account"
    )
    address = "the network"
    version = "generation"
    reading: Any = {"concurrency": 1}  # noqa: RUF012

    def connect(self, **options: Any) -> Any:
        import fsspec

        return fsspec.filesystem("gs", **options)

    def writing(self, content_type: str) -> dict[str, Any]:
        return {"content_type": content_type}

    def only_over(self, version: str) -> dict[str, Any]:
        return {"if_generation_match": int(version)}

    def failure(self, error: Exception) -> Failure:
        from gcsfs import retry

        code = type(error).__name__
        if isinstance(error, FileNotFoundError):
            return Failure("missing", code)
        if isinstance(error, FileExistsError | retry.GenerationMismatchError):
            return Failure("conflict", code)
        if isinstance(error, retry.HttpError) and str(error.code).isdecimal():
            return Failure(_kind_of(int(error.code)), str(error.code))
        if str(error).startswith("Forbidden"):
            return Failure("denied", "403")
        passing = retry.is_retriable(error) or isinstance(error, TimeoutError | ConnectionError)
        return Failure("passing" if passing else "other", code)


def _kind_of(status: int) -> Kind:
    if status in (408, 429) or (status >= 500 and status not in (501, 507)):
        return "passing"
    kinds: dict[int, Kind] = {401: "denied", 403: "denied", 404: "missing"}
    # S3 answers 409 to the slower of two conditional writes that overlap.
    if status in (409, 412):
        return "conflict"
    return kinds.get(status, "other")


PROVIDERS: dict[str, S3 | Gcs] = {"s3": S3(), "gs": Gcs()}
