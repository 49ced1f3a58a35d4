import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """An empty cache for each test, since many of them damage it, and no way out."""
    monkeypatch.setenv("OPTBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OPTBENCH_OFFLINE", "1")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPTBENCH_DATA", raising=False)
    monkeypatch.delenv("TFDS_DATA_DIR", raising=False)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("OPTBENCH_TEST_DATA"):
        pytest.skip("OPTBENCH_TEST_DATA does not name a folder of real data")
    return Path(os.environ["OPTBENCH_TEST_DATA"])


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path in self.server.files else 404)
        self.send_header("Content-Length", str(len(self.server.files.get(self.path, b""))))
        self.end_headers()

    def do_GET(self):
        self.server.requests.append(self.path)
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b"")[: self.server.hang_up_after])

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    """A web server on loopback that serves `files` and records `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.hang_up_after = {}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
