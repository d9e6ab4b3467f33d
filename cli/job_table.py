"""Jobs and queues as rows of a table."""

from collections.abc import Iterable
from typing import Any

from cli.display import local_time, print_table, shortened
from manager.units import format_duration, format_memory

Job = dict[str, Any]

HEADINGS = (">ID", "NAME", "USER", "QUEUE", "STATE", "RESOURCES", ">TIME", "NOTE")
QUEUE_HEADINGS = ("QUEUE", ">LIMIT", ">RUNNING", ">SUSPENDED", ">WAITING")
_LONGEST_NAME = 28


def print_jobs(jobs: Iterable[Job]) -> None:
    print_table(HEADINGS, map(job_row, jobs))


def job_row(job: Job) -> list[object]:
    return [
        label(job),
        shortened(job["name"], _LONGEST_NAME),
        job["user"],
        job["queue"],
        job["state"],
        resources(job),
        format_duration(job["run_time_s"]) if job["started_at"] else None,
        _where_or_why(job),
    ]


def label(job: Job) -> str:
    return str(job["id"]) if job["task_id"] is None else f"{job['parent_id']}_{job['task_id']}"


def resources(job: Job) -> str:
    """Such as `2 x 8 cpu, 16G, 1 gpu`."""
    parts = [f"{job['cpus']} cpu"]
    if job["memory_mib"]:
        parts.append(format_memory(job["memory_mib"]))
    if job["gpus"]:
        parts.append(f"{job['gpus']} gpu")
    return (f"{job['nodes']} x " if job["nodes"] > 1 else "") + ", ".join(parts)


def task_counts(job: Job) -> str:
    counts = ", ".join(
        f"{count} {state}" for state, count in job["tasks"]["counts"].items() if count
    )
    return counts or "none"


def _where_or_why(job: Job) -> str | None:
    if job["tasks"] and job["state"] not in ("pending", "held"):
        return f"tasks: {task_counts(job)}"
    if job["state"] == "running":
        return ",".join(job["hosts"])
    reason: str | None = job["reason"]
    if job["estimated_start"] and job["state"] == "pending":
        return f"Starts about {local_time(job['estimated_start'])}. {reason or ''}"
    return reason


def queue_row(queue: dict[str, Any]) -> list[object]:
    limit = queue["limit_s"] and format_duration(queue["limit_s"])
    return [queue["name"], limit, queue["running"], queue["suspended"], queue["waiting"]]
