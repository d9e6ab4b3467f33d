"""Whether the manager's memory and open files stay flat, and how soon a standby takes over.

    python -m benchmarks.endurance --jobs 100000

The jobs are real `true` processes: in each thousand, 100 single submissions and an array of 900.
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.harness import RIDGE, LiveManager, eventually
from tests.postgres import Postgres

CONFIG = '[local]\ncpus = 64\nmemory = "64G"\n'
TRUE = {"command": ["true"], "output": os.devnull}


def footprint(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024, len(os.listdir(f"/proc/{pid}/fd"))


def many_jobs(folder, thousands):
    with LiveManager(folder, CONFIG) as live:
        for done in range(1, thousands + 1):
            for _ in range(100):
                live.submit(**TRUE)
            array = live.get(f"/jobs/{live.submit(**TRUE, array='1-900')}/wait", timeout_s=110)
            assert array["state"] == "completed", array
            if done % max(thousands // 10, 1) == 0:
                memory, files = footprint(live.process.pid)
                print(f"{done * 1000:9,} jobs: {memory:6.1f} MiB, {files} open files", flush=True)


def takeovers(folder):
    with (
        Postgres() as server,
        LiveManager(folder, CONFIG, {"RIDGE_DATABASE": server.new_database()}) as live,
    ):
        job = live.submit("sleep 600")
        live.until(job, "running")
        for blow in (signal.SIGKILL, signal.SIGSTOP):
            standby = subprocess.Popen([RIDGE, "serve"], env=live.env, stderr=subprocess.PIPE)
            standby.stderr.readline()  # it says that it stands by
            old, live.process, begun = live.process, standby, time.monotonic()
            old.send_signal(blow)
            eventually(lambda: live.leader() == live.process.pid)
            took = time.monotonic() - begun
            old.kill()
            old.wait()
            found = live.job(job)
            print(f"{blow.name}: {took:.1f} s; job {found['state']}, {found['restarts']} restarts")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=100_000)
    count = parser.parse_args().jobs
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        takeovers(Path(scratch, "two"))
        many_jobs(Path(scratch, "one"), count // 1000)
