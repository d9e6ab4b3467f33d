"""A trace as it was read: its jobs, what it says of its machine, and what was done to it."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from operator import attrgetter

from manager.replay.records import TraceJob

# 1985. No log counts so many seconds from its own start, and no dated log is older.
EARLIEST_DATE = 500_000_000


@dataclass
class Tally:
    """Jobs left out and jobs altered, by reason, and remarks on the workload as a whole."""

    skipped: Counter[str] = field(default_factory=Counter)
    altered: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.skipped + other.skipped, self.altered + other.altered, self.notes + other.notes
        )


@dataclass
class Trace:
    name: str
    jobs: list[TraceJob] = field(default_factory=list)
    # The size of the machine, if the file states it, and what that and a job's `procs` count.
    size: int | None = None
    unit: str = "processors"
    # Unix time at the trace's time 0.
    origin: float = 0
    tally: Tally = field(default_factory=Tally)

    @property
    def dated(self) -> bool:
        return bool(self.jobs) and self.origin + self.jobs[0].submit >= EARLIEST_DATE

    def copy(self) -> "Trace":
        return replace(self, jobs=[replace(job) for job in self.jobs], tally=self.tally + Tally())


def sort_jobs(jobs: list[TraceJob]) -> None:
    """By submit time and id, and then by content, so that the order of a file never matters."""
    if str not in {type(job.id) for job in jobs}:
        jobs.sort(key=attrgetter("submit", "id", "run", "procs"))
    else:
        jobs.sort(key=lambda job: (job.submit, _natural(job.id), job.run, job.procs))


def _natural(name: int | str) -> str:
    """A key that puts array task `7_2` before `7_10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name).lower())
