"""The peers' side. They are driven and timed from inside Slurm's private network."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from tests.harness import ROOT

TOOL = ROOT / "tests/tools/slurm.sh"
SUBMIT = "sbatch -Q -o /dev/null true.sh"
# The end is taken as the last moment at which a job was still seen, which favours Slurm.
UNTIL_EMPTY = """
end=$EPOCHREALTIME
while seen=$EPOCHREALTIME; [ -n "$(squeue -h -o %i)" ]; do end=$seen; sleep 0.25; done
[ -z "$(squeue -h -t failed,cancelled,timeout,node_fail)" ]
"""


class Slurm:
    """The methods that do work give the seconds that it took."""

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(dir="/var/tmp")
        self._work = Path(self._folder.name)
        self._work.chmod(0o755)  # munged insists
        self._env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "PEER_SLURM_DIR": f"{self._work}/slurm",
            "TMPDIR": str(self._work),
        }
        (self._work / "true.sh").write_text("#!/bin/sh\ntrue\n")
        self._tool("up", "eager")
        return self

    def __exit__(self, *_: object) -> None:
        self._tool("down")
        self._folder.cleanup()

    def run_jobs(self, count: int) -> float:
        return self._timed(f"for _ in $(seq {count}); do {SUBMIT}; done", UNTIL_EMPTY)

    def run_array(self, count: int) -> float:
        return self._timed(f"sbatch -Q -o /dev/null -a 1-{count} true.sh", UNTIL_EMPTY)

    def start_delays(self, count: int) -> list[float]:
        (self._work / "now.sh").write_text("#!/bin/bash\necho $EPOCHREALTIME\n")
        # Slurm schedules on the tick of a second, so the pause is random.
        work = "rm -f now; sleep 0.$((RANDOM % 10)); begun=$EPOCHREALTIME; sbatch -Q -o now now.sh"
        wait = 'until [ -s now ] && [ -z "$(squeue -h)" ]; do sleep 0.2; done; end=$(cat now)'
        return [self._timed(work, wait) for _ in range(count)]

    def occupy(self) -> None:
        self._shell(
            "sbatch -Q -o /dev/null -n 64 --wrap 'sleep infinity'\n"
            'until [ -n "$(squeue -h -t running)" ]; do sleep 0.2; done'
        )

    def submit_waiting(self, each: int, clients: int) -> float:
        client = f"for _ in $(seq {each}); do {SUBMIT}; done & pids+=($!)\n"
        return self._timed(client * clients + 'for pid in "${pids[@]}"; do wait $pid; done')

    def list_waiting(self, expected: int) -> float:
        return self._timed(f"[ $(squeue | wc -l) -gt {expected} ]")

    def memory_mib(self) -> float:
        status = self._shell("grep VmRSS /proc/$(cat $PEER_SLURM_DIR/slurmctld.pid)/status")
        return int(status.split()[1]) / 1024

    def run_hyperqueue(self, count: int) -> float:
        """Its server listens on every address, so it is kept in this network too."""
        program = Path(__file__).with_name("with_hyperqueue.py")
        return float(self._tool("exec", sys.executable, str(program), str(count)).split()[-1])

    def _timed(self, work: str, finish: str = "end=$EPOCHREALTIME") -> float:
        script = f"begun=$EPOCHREALTIME\n{work}\n{finish}\necho $begun $end"
        begun, end = map(float, self._shell(script).split())
        return end - begun

    def _shell(self, script: str) -> str:
        return self._tool("exec", "bash", "-ec", script)

    def _tool(self, *arguments: str) -> str:
        return subprocess.check_output([TOOL, *arguments], cwd=self._work, env=self._env, text=True)
