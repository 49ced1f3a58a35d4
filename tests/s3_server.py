"""A real S3 server, MinIO, on loopback. As a script, it serves while a Python command runs."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest

KEY, SECRET = "dummy-access-key", "dummy/secret+key"


def require():
    if not shutil.which("minio") or not importlib.util.find_spec("s3fs"):
        pytest.skip("needs the `s3` extra, and `minio` from conda-forge's minio-server")


class Server:
    """Its objects are kept in `folder`, so it can be stopped and started again."""

    def __init__(self, folder):
        self._folder = Path(folder)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"http://{self._address}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self._folder)}
        command = [shutil.which("minio"), "server", "--quiet", "--address", self._address]
        self._process = subprocess.Popen(
            [*command, self._folder / "data"], env=settings, stdout=subprocess.DEVNULL
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), direct.open(f"{self.url}/minio/health/cluster"):
                return self
            time.sleep(0.05)
        self.__exit__()
        raise RuntimeError("MinIO did not start")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def down(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def client(self):
        """A view of the objects that owes nothing to optbench."""
        import s3fs

        options = {"use_listings_cache": False, "skip_instance_cache": True}
        return s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=self.url, **options)


if __name__ == "__main__":
    # For a network namespace, which no other server reaches. The bucket ends in ./bucket.
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        server.client().mkdir("bucket")
        environment = os.environ | server.environment
        status = subprocess.run([sys.executable, *sys.argv[1:]], env=environment).returncode
        server.client().get("bucket", "bucket", recursive=True)
    sys.exit(status)
