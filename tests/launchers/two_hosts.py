"""Runs `optbench run` as two hosts of two devices each. Needs a network of its own."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

BUCKET = next((arg for arg in sys.argv if arg.startswith("s3://")), None)


def has_checkpoint():
    if BUCKET:
        import s3fs

        names = s3fs.S3FileSystem(use_listings_cache=False).find(BUCKET)
        return any(name.endswith("checkpoint.npz") for name in names)
    return any(Path("host0").rglob("checkpoint.npz"))


def launch(port, **more):
    layout = ["--coordinator", f"127.0.0.1:{port}", "--hosts", "2", "--devices", "2"]
    command = [sys.executable, "-m", "optbench", "run", *layout, *sys.argv[1:]]
    return [
        subprocess.Popen(
            [*command, "--host-id", str(n), "--results", BUCKET or f"host{n}"],
            env={**os.environ, "JAX_PLATFORMS": "cpu", "OPTBENCH_CACHE": f"cache{n}", **more}
            | ({"AWS_SECRET_ACCESS_KEY": "only the first host needs it"} if n else {}),
        )
        for n in range(2)
    ]


def statuses(hosts):
    try:
        return [host.wait(150) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


if __name__ == "__main__":
    # The second host is pre-empted once there is a checkpoint, and then both start again.
    hosts = launch(29500)
    deadline = time.monotonic() + 100
    while hosts[0].poll() is None and time.monotonic() < deadline:
        if has_checkpoint():
            break
        time.sleep(0.01)
    hosts[1].send_signal(signal.SIGTERM)
    assert statuses(hosts) == [130, 130]
    # With a memory, as accelerators have, they check the steps together and keep the data.
    assert statuses(launch(29501, OPTBENCH_DEVICE_MEMORY="1")) == [0, 0]
