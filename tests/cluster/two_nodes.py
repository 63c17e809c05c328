"""Starts a Ray cluster on the loopback address, and keeps it until stdin closes.

Each line on stdin is a command, answered by a line: "add" starts a node with one CPU, one logical
GPU and a cache of its own, and "kill N" or "kill head" kills one. The head runs nothing.
"""

import os
import sys

from lossbisect.runs.cluster.session import LOOPBACK, unconnected

folder, temporary = sys.argv[1:]
with unconnected() as accelerators:
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.services import wait_for_node

    def start(**options):
        parameters = RayParams(
            node_ip_address=LOOPBACK,
            resources=dict(accelerators),
            object_store_memory=200_000_000,
            temp_dir=temporary,
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=0,
            **options,
        )
        node = Node(parameters, head="gcs_address" not in options)
        wait_for_node(node.gcs_address, node.plasma_store_socket_name)
        return node

    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    head = start(num_cpus=0, num_gpus=0, _system_config=quick)
    print(head.gcs_address, flush=True)
    nodes = []
    for line in sys.stdin:
        if line.startswith("add"):
            own = {"LOSSBISECT_CACHE_DIR": os.path.join(folder, f"node-{len(nodes)}")}
            nodes.append(start(gcs_address=head.gcs_address, num_cpus=1, num_gpus=1, env_vars=own))
        else:
            node = head if "head" in line else nodes[int(line.split()[1])]
            node.kill_all_processes(check_alive=False, wait=True)
        print("done", flush=True)
