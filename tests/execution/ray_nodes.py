"""Runs `optbench run` on a real Ray cluster of two nodes. Needs a network of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from optbench.execution.ray_cluster import private_settings

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(private_settings(Path(home)))
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
        cluster = Cluster(True, head_node_args={**node, "include_dashboard": False})
        try:
            cluster.add_node(**node)
            command = [sys.executable, "-m", "optbench", "run", *sys.argv[1:]]
            status = subprocess.call([*command, "--ray-address", cluster.address], stderr=1)
        finally:
            cluster.shutdown()
    sys.exit(status)
