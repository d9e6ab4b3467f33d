"""Short tasks in a two-node meta-queue, against the same tasks with a pod each.

    tests/tools/cluster.sh run .venv/bin/python -m benchmarks.tasks_in_pods [--short]

The meta-queue's time includes the start of its pods. Pods are slow, so fewer are timed.
"""

import argparse
import time

from tests.cluster import Cluster

PATIENCE_S = 1800


def rate(manager, tasks, in_meta_queue):
    cores = min(node["cpus"] for node in manager.get("/nodes"))
    began, where = time.monotonic(), {}
    if in_meta_queue:
        where["inside"] = manager.submit(meta_queue={}, nodes=2, cpus=cores)
    array = manager.submit(command=["true"], array=f"1-{tasks}", output="/dev/null", **where)
    ended = manager.until(array, timeout=PATIENCE_S)
    seconds = time.monotonic() - began
    assert ended["tasks"]["counts"] == {"completed": tasks}, ended
    manager.clear()
    return tasks / seconds


def main(tasks, pods):
    with Cluster() as cluster, cluster.manager() as manager:
        manager.until(manager.submit("ridge --help"))  # installs the tools, once for each version
        inside, apart = rate(manager, tasks, True), rate(manager, pods, False)
    print(f"{tasks} tasks in a meta-queue: {inside:.1f}/s. {pods} with a pod each: {apart:.2f}/s.")
    print(f"The meta-queue is {inside / apart:.0f} times as fast.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--short", action="store_true", help="300 tasks and 12 pods")
    main(*((300, 12) if parser.parse_args().short else (1000, 60)))
