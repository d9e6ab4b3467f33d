"""Whether every job in a deep queue gets an estimate, and what that costs submissions.

    python -m benchmarks.estimates_load [--jobs 10000] [--nodes 500] [--rounds 4]

Submissions go on one after another. Each counts as made during or between computations, by
whether the manager has a child process at its start or end, so the two kinds are interleaved.
"""

import argparse
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import fmean

from tests.harness import LiveManager, eventually


def submit(manager, random):
    return manager.submit(
        command=["sleep", "inf"],
        nodes=random.choice([1, 1, 1, 1, 2, 4, 16]),
        cpus=random.choice([1, 8, 16, 32, 32]),
        time_limit_s=random.choice([1800, 3600, 7200, 14000]),
    )


def waiting(manager):
    jobs, page = [], {"next": 0}
    while page["next"] is not None:
        page = manager.get("/jobs", state="pending", limit=10_000, after=page["next"])
        jobs += page["jobs"]
    return jobs


def timed_submissions(manager, random, rounds):
    """Seconds that submissions took: those during computations, and those between."""
    children = Path(f"/proc/{manager.process.pid}/task/{manager.process.pid}/children")
    taken = {True: [], False: []}
    computing = bool(children.read_text())
    while rounds:
        began = time.perf_counter()
        job = submit(manager, random)
        seconds = time.perf_counter() - began
        before, computing = computing, bool(children.read_text())
        taken[before or computing].append(seconds)
        rounds -= before and not computing
        manager.post(f"/jobs/{job}/cancel")
    return taken[True], taken[False]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=4, help="computations to measure over")
    arguments = parser.parse_args()
    random = Random(0)
    config = f'backend = "simulated"\n[simulated]\nnodes = {arguments.nodes}\ncpus = 32\n'
    with tempfile.TemporaryDirectory() as folder:
        manager = LiveManager(folder, config).start()
        try:
            while short := arguments.jobs - len(waiting(manager)):
                for _ in range(short):
                    last = submit(manager, random)
            began = time.monotonic()
            eventually(lambda: manager.job(last)["estimated_at"], "estimates", timeout=1800)
            took, jobs = time.monotonic() - began, waiting(manager)
            for key in ("estimated_start", "estimated_start_by_limits"):
                print(f"{key}: {sum(bool(job[key]) for job in jobs):,} of {len(jobs):,} jobs")
            print(f"the last job had its estimate {took:.1f} s after it was submitted", flush=True)
            during, between = timed_submissions(manager, random, arguments.rounds)
        finally:
            manager.kill()
    for name, times in (("during", during), ("between", between)):
        print(f"{name} computations: {1000 * fmean(times):.2f} ms (mean of {len(times):,})")
    print(f"ratio: {fmean(during) / fmean(between):.2f}")


if __name__ == "__main__":
    main()
