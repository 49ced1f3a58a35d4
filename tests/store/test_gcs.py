"""Google's failures and conditions, with its libraries' own exceptions and a stand-in client."""

from unittest import mock

import pytest

from optbench.common.errors import InputError, StorageError
from optbench.store.bucket_path import Claim
from optbench.store.lease import claimed
from optbench.store.location import named

retry = pytest.importorskip("gcsfs.retry")
api = pytest.importorskip("google.api_core.exceptions")
auth = pytest.importorskip("google.auth.exceptions")

NO_TOKEN = retry.HttpError({"code": 401, "message": "Invalid Credentials"})


@pytest.fixture
def client(monkeypatch):
    stand_in = mock.Mock()
    monkeypatch.setattr("optbench.store.providers.Gcs.connect", lambda *_, **__: stand_in)
    monkeypatch.setattr("optbench.store.bucket._FIRST_PAUSE", 0.001)
    return stand_in


def reached(url):
    path = named(url)
    path.bucket.reached = True
    return path


@pytest.mark.parametrize(
    "error",
    [
        NO_TOKEN,
        auth.TransportError("no route"),
        api.ServiceUnavailable("try later"),
        api.RetryError("gave up", api.ServiceUnavailable("try later")),
        retry.HttpError({"code": 429}),
    ],
    ids=repr,
)
def test_a_passing_failure_is_waited_out(client, error):
    client.cat_file.side_effect = [error, error, b"data"]
    assert reached("gs://lab/file").read_bytes() == b"data"


@pytest.mark.parametrize(
    "error",
    [retry.HttpError({"code": 401, "message": "Anonymous caller"}), api.PermissionDenied("no")],
    ids=repr,
)
def test_a_refusal_is_not_repeated(client, error):
    client.cat_file.side_effect = [error, b"data"]
    with pytest.raises(StorageError, match="access was denied"):
        reached("gs://lab/file").read_bytes()


def test_credentials_that_never_worked_are_reported_at_once(client):
    client.cat_file.side_effect = [NO_TOKEN, b"data"]
    with pytest.raises(InputError, match=r"access was denied \(401\)"):
        named("gs://lab/file").read_bytes()


def test_a_deletion_names_the_generation_and_checks_the_lock_again_if_that_is_gone(
    client, monkeypatch
):
    client.info.side_effect = [{"type": "file", "size": 1, "generation": x} for x in ("7", "8")]
    client.call.side_effect = FileExistsError  # as gcsfs reports a failed precondition
    monkeypatch.setattr(Claim, "confirm", mock.Mock(side_effect=[None, StorageError("lost")]))
    with pytest.raises(StorageError, match="lost"):
        (claimed(reached("gs://lab/study")) / "file").unlink()
    client.call.assert_called_once_with(
        "DELETE", "b/{}/o/{}", "lab", "study/file", ifGenerationMatch="7"
    )
