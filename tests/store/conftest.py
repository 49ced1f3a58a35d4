"""A bucket of its own for each test, on a server that the tests share."""

import functools
import uuid

import pytest
import s3_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    s3_server.require()
    import botocore.session

    folder = tmp_path_factory.mktemp("minio")
    with s3_server.Server(folder) as running, pytest.MonkeyPatch.context() as patch:
        # Otherwise each of the many clients parses the description of S3's interface again.
        shared_loader = functools.cache(botocore.session.create_loader)
        patch.setattr(botocore.session, "create_loader", shared_loader)
        yield running


@pytest.fixture(scope="session")
def s3(server):
    return server.client()


@pytest.fixture
def bucket(server, s3, monkeypatch):
    """The URL of an empty bucket, with the keys to it in the environment."""
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # so that every retry is ours
    s3.mkdir(name := f"b{uuid.uuid4().hex[:8]}")
    return f"s3://{name}"


@pytest.fixture
def copied(s3, tmp_path):
    """Downloads a prefix into a new local folder, and gives that folder's name."""

    def copy(url):
        s3.get(url, str(tmp_path / (name := uuid.uuid4().hex)), recursive=True)
        return name

    return copy
