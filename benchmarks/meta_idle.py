"""How much of an allocation stands idle while tasks remain: a meta-queue, and fixed bundles.

    .venv/bin/python -m benchmarks.meta_idle

The allocation has 8 nodes of 32 cores and 4 GPUs, in virtual time. A task's `--time` is up to
half again its run time. A bundle is what fits at once, in order; the next starts when all of it
has ended.
"""

import random

from tests.queues.tasks.simulation import Sim

NODES, CPUS, GPUS = 8, 32, 4


def mix(seed, count):
    """Its work is in the allocation's ratio of cores to GPUs, or nothing could keep both busy."""
    rng = random.Random(seed)
    tasks, surplus_of_cores = [], 0
    for _ in range(count):
        if surplus_of_cores > 0:
            gpus = rng.choice([1, 1, 2, 4])
            shape = {"nodes": rng.choice([1, 1, 1, 2]) if gpus == 4 else 1, "cpus": 2 * gpus}
        else:
            gpus, shape = 0, {"nodes": 1, "cpus": rng.choice([2, 4, 8, 16, 24])}
        runs = rng.uniform(900, 1800)
        tasks.append(shape | {"gpus": gpus, "runs": runs, "time": runs * rng.uniform(1.01, 1.5)})
        surplus_of_cores += runs * shape["nodes"] * (shape["cpus"] / CPUS - gpus / GPUS)
    return tasks


def idle(tasks, starts):
    """The idle share of cores and of GPUs, until the last task that needs any has started."""
    shares = {}
    for kind, per_node in (("cpus", CPUS), ("gpus", GPUS)):
        pairs = [(task, start) for task, start in zip(tasks, starts, strict=True) if task[kind]]
        until = max(start for _, start in pairs)
        used = sum(
            task[kind] * task["nodes"] * min(task["runs"], until - start) for task, start in pairs
        )
        shares[kind] = 1 - used / (NODES * per_node * until)
    return shares


def in_a_meta_queue(tasks):
    sim = Sim(NODES, CPUS, GPUS)
    blocker = sim.submit(nodes=NODES, cpus=CPUS, runs=1)
    meta = sim.submit(idle=60, nodes=NODES, cpus=CPUS, gpus=GPUS, after=[("end", blocker)])
    ids = [sim.submit(inside=meta, **task) for task in tasks]
    sim.advance(1e7)
    started = {job: at - 1 for at, job in sim.starts}
    return [started[job] for job in ids]


def in_bundles(tasks):
    starts, now, longest = [], 0, 0
    free = [[CPUS, GPUS] for _ in range(NODES)]
    for task in tasks:
        fitting = [node for node in free if node[0] >= task["cpus"] and node[1] >= task["gpus"]]
        if len(fitting) < task["nodes"]:
            now, longest = now + longest, 0
            fitting = free = [[CPUS, GPUS] for _ in range(NODES)]
        for node in fitting[: task["nodes"]]:
            node[0] -= task["cpus"]
            node[1] -= task["gpus"]
        starts.append(now)
        longest = max(longest, task["runs"])
    return starts


if __name__ == "__main__":
    for seed in (1, 2, 3):
        tasks = mix(seed, 1000)
        for way in (in_a_meta_queue, in_bundles):
            cores, gpus = idle(tasks, way(tasks)).values()
            print(f"seed {seed} {way.__name__:16} cores {cores:5.1%}  GPUs {gpus:5.1%}")
