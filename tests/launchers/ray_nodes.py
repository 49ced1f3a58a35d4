"""Runs `optbench run` on a real Ray cluster of two nodes. Needs a network of its own.

With `--late GPU` or `--late TPU`, the second node claims one and joins only once the command
waits for it. With `--planned`, the autoscaler's configuration announces that node. With
`--driver NAME=VALUE`, the command has a variable that the cluster was started without.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from optbench.launchers.ray_cluster import private_settings

# Ray would ask a cloud's metadata server for each of these.
TPU = {"TPU_ACCELERATOR_TYPE": "v5litepod-4", "TPU_TOPOLOGY": "2x2"}
TPU |= {"TPU_NAME": "none", "TPU_WORKER_ID": "0"}


def announce(cluster, resource):
    from ray._raylet import GcsClient
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    config = ClusterConfig()
    config.node_group_configs.add(name="workers", max_count=2, resources={"CPU": 1, resource: 1})
    GcsClient(cluster.address).report_cluster_config(config.SerializeToString())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--late")
    parser.add_argument("--planned", action="store_true")
    parser.add_argument("--driver", action="append", default=[])
    given, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(private_settings(Path(home)), **(TPU if given.late == "TPU" else {}))
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
        cluster = Cluster(True, head_node_args={**node, "include_dashboard": False})
        try:
            if given.planned:
                announce(cluster, given.late)
            if not given.late:
                cluster.add_node(**node)
            command = [sys.executable, "-m", "optbench", "run", *rest]
            command += ["--ray-address", cluster.address]
            variables = os.environ | dict(pair.split("=", 1) for pair in given.driver)
            options = {"stderr": subprocess.PIPE, "text": True, "env": variables}
            with subprocess.Popen(command, **options) as process:
                for line in process.stderr:
                    print(line, end="", flush=True)
                    if "the runs wait" in line:
                        claim = (
                            {"num_gpus": 1} if given.late == "GPU" else {"resources": {"TPU": 1}}
                        )
                        cluster.add_node(**node, **claim)
        finally:
            cluster.shutdown()
    sys.exit(process.returncode)
