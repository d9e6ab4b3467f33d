"""What one call of `sbatch` costs, against a bare `python -c pass`. The aim is three times at most.

    python -m benchmarks.sbatch_start [--calls 200]

Each call submits a real script to a real manager. The two programs take turns, so that a busy
machine slows both alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from tests.harness import LiveManager
from tests.slurm_site import SlurmSite

SCRIPT = "#!/bin/bash\n#SBATCH -J fit --hold -n 2 --mem=1G\n#SBATCH --time=1:00:00\ntrue\n"


def cost_of(command: list[str], site: SlurmSite) -> tuple[float, float]:
    """Seconds on the clock, and on the processor."""
    begun = time.perf_counter()
    process = subprocess.Popen(command, cwd=site.work, env=site.env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - begun, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200)
    calls = parser.parse_args().calls
    with (
        tempfile.TemporaryDirectory() as folder,
        LiveManager(folder, 'backend = "simulated"') as manager,
    ):
        site = SlurmSite(manager)
        (site.work / "job.sh").write_text(SCRIPT)
        commands = [sys.executable, "-c", "pass"], [str(site.bin / "sbatch"), "job.sh"]
        rounds = [[cost_of(command, site) for command in commands] for _ in range(calls)]
    for place, what in enumerate(("wall time", "CPU time")):
        python, sbatch = (statistics.median(each[n][place] for each in rounds) for n in (0, 1))
        print(
            f"{what:9}  python -c pass {python * 1000:5.1f} ms   sbatch {sbatch * 1000:5.1f} ms   "
            f"ratio {sbatch / python:.2f}"
        )


if __name__ == "__main__":
    main()
