"""What differs between S3 and Google Cloud Storage: preconditions, and the forms of failure."""

from typing import Any, Literal, NamedTuple

# A request is repeated after a failure that is `passing`, or while its token has `expired`.
Kind = Literal["missing", "no bucket", "conflict", "denied", "expired", "passing", "other"]
_LARGEST_PUT = 5 * 2**30


class Failure(NamedTuple):
    """`code` is all that may be shown: a server's or a library's own words can quote a key."""

    kind: Kind
    code: str


class S3:
    library = "s3fs"
    extra = "s3"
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

    def delete(self, client: Any, key: str, version: str) -> None:
        """Delete an object only if it has this version. s3fs's `rm_file` takes no condition."""
        bucket, _, name = key.partition("/")
        client.call_s3("delete_object", Bucket=bucket, Key=name, IfMatch=version)

    def failure(self, error: Exception) -> Failure:
        import aiohttp
        from botocore import exceptions
        from s3fs.core import S3_RETRYABLE_ERRORS

        code = type(error).__name__
        answer = error.__cause__ or error
        if isinstance(answer, exceptions.ClientError):
            status = answer.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            code = answer.response.get("Error", {}).get("Code") or str(status)
            named: dict[str, Kind] = {"NoSuchBucket": "no bucket", "RequestTimeout": "passing"}
            return Failure(named.get(code) or _kind_of(status), code)
        if isinstance(error, FileNotFoundError):
            return Failure("missing", code)
        if "Credential" in code or "Token" in code or "Profile" in code:
            return Failure("denied", code)
        if isinstance(error, exceptions.HTTPClientError):
            if isinstance(error.kwargs.get("error"), ValueError):
                return Failure("other", "a header is not valid")  # as with a line end in a key
        lost = (*S3_RETRYABLE_ERRORS, exceptions.ConnectionError, aiohttp.ClientError)
        if isinstance(error, (*lost, ConnectionError)):
            return Failure("passing", code)
        return Failure("other", code)


class Gcs:
    library = "gcsfs"
    extra = "gcs"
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

    def delete(self, client: Any, key: str, version: str) -> None:
        """Delete an object only if it has this version. gcsfs's `rm_file` takes no condition."""
        bucket, _, name = key.partition("/")
        client.call("DELETE", "b/{}/o/{}", bucket, name, ifGenerationMatch=version)

    def failure(self, error: Exception) -> Failure:
        from gcsfs import retry
        from google.api_core.exceptions import GoogleAPICallError, RetryError
        from google.auth.exceptions import TransportError

        code = type(error).__name__
        if isinstance(error, FileNotFoundError):
            return Failure("missing", code)
        if isinstance(error, FileExistsError | retry.GenerationMismatchError):
            return Failure("conflict", code)
        # The second is gRPC's, which gcsfs uses for some requests. It has an HTTP status too.
        if isinstance(error, retry.HttpError | GoogleAPICallError) and str(error.code).isdecimal():
            status = int(str(error.code))
            # gcsfs also says this when the service that refreshes its token fails.
            if status == 401 and "Invalid Credentials" in str(error):
                return Failure("expired", "401")
            return Failure(_kind_of(status), str(status))
        if str(error).startswith("Forbidden"):
            return Failure("denied", "403")
        lost = (TransportError, RetryError, TimeoutError, ConnectionError)
        if retry.is_retriable(error) or isinstance(error, lost):
            return Failure("passing", code)
        return Failure("other", code)


def _kind_of(status: int) -> Kind:
    if status in (408, 429) or (status >= 500 and status not in (501, 507)):
        return "passing"
    kinds: dict[int, Kind] = {401: "denied", 403: "denied", 404: "missing"}
    # S3 answers 409 to the slower of two conditional writes that overlap.
    if status in (409, 412):
        return "conflict"
    return kinds.get(status, "other")


PROVIDERS: dict[str, S3 | Gcs] = {"s3": S3(), "gs": Gcs()}
