"""Prints the seconds that HyperQueue, in this process and with no journal, takes for N tasks."""

import sys
import time
from pathlib import Path

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig


def run(cluster: LocalCluster, count: int) -> float:
    client, job = cluster.client(), Job()
    tasks = [job.program(["true"], stdout=None, stderr=None) for _ in range(count)]
    # The client notices the end only once a second, so a last task reads the clock.
    job.program(["date", "+%s.%N"], stdout="end", stderr=None, deps=tasks)
    begun = time.time()
    submitted = client.submit(job)
    # The client's own `wait_for_jobs` draws a progress bar.
    assert not client.connection.wait_for_jobs((submitted.id,), lambda progress: None)
    return float(Path("end").read_text()) - begun


if __name__ == "__main__":
    with LocalCluster(worker_config=WorkerConfig(cores=64)) as cluster:
        run(cluster, 1)  # waits for the worker
        print(run(cluster, int(sys.argv[1])))
