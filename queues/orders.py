"""The orders in which waiting jobs can stand."""

from __future__ import annotations

from typing import Any

from queues.jobs import Job


class Order:
    """Subclass this and write `key`. The job with the lowest key is first; ties go by id.

    `job.size` is the cores that a job asks for in all, and `job.duration` the seconds that it is
    planned for.
    """

    changes_with_time = True
    """Set it to False if `key` ignores `now`, and each job is ranked only once."""

    def key(self, job: Job, seniority: float, now: float) -> Any:
        """`seniority` is the job's submit time less its head start."""
        raise NotImplementedError


class FirstComeFirstServed(Order):
    changes_with_time = False

    def key(self, job: Job, seniority: float, now: float) -> float:
        return seniority


class ShortestFirst(Order):
    changes_with_time = False

    def key(self, job: Job, seniority: float, now: float) -> tuple[float, float]:
        return job.duration, seniority


class LongestFirst(Order):
    changes_with_time = False

    def key(self, job: Job, seniority: float, now: float) -> tuple[float, float]:
        return -job.duration, seniority


class Wfp(Order):
    """wait² / request³ * size. The machine's size, a common factor, is left out."""

    def key(self, job: Job, seniority: float, now: float) -> tuple[float, float]:
        return -(max(0.0, now - seniority) ** 2) / job.duration**3 * job.size, seniority


class Wfp3(Order):
    """(wait / request)³ * size, as in Cobalt."""

    def key(self, job: Job, seniority: float, now: float) -> tuple[float, float]:
        return -(((now - seniority) / job.duration) ** 3) * job.size, seniority


FIXED_ORDERS: dict[str, Order] = {
    "fcfs": FirstComeFirstServed(),
    "sjf": ShortestFirst(),
    "ljf": LongestFirst(),
    "wfp": Wfp(),
    "wfp3": Wfp3(),
}
ORDERS = (*FIXED_ORDERS, "dynp")
