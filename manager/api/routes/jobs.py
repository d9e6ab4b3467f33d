"""Submitting jobs, and looking at them."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query

from manager import views
from manager.api.context import OwnJob, Ref, Service, VisibleJob, Who
from manager.spec import JobRequest, Name
from manager.store import queries
from manager.store.queries import JobFilter

router = APIRouter(tags=["jobs"])

JOBS_PER_BREATH = 500  # a long listing lets other requests in between


@router.post("/jobs", status_code=201)
async def submit_job(
    request: JobRequest,
    manager: Service,
    caller: Who,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> views.Accepted:
    """The answer comes once the job is on disk."""
    if idempotency_key and not request.idempotency_key:
        request.idempotency_key = idempotency_key
    return await manager.submit(request, caller)


@router.get("/jobs")
async def list_jobs(
    wanted: Annotated[JobFilter, Query()], manager: Service, caller: Who
) -> views.JobPage:
    """In order of id."""

    def read() -> list[str]:
        with manager.store.engine.connect() as connection:
            return list(connection.scalars(queries.job_page(wanted)))

    summaries = await asyncio.to_thread(read)
    jobs: list[views.Job] = []
    for summary in summaries[: wanted.limit]:
        jobs.append(manager.shown(views.Job.model_validate_json(summary)).as_seen_by(caller))
        if len(jobs) % JOBS_PER_BREATH == 0:
            await asyncio.sleep(0)
    return views.JobPage(jobs=jobs, next=jobs[-1].id if len(summaries) > len(jobs) else None)


@router.get("/jobs/{ref}")
async def get_job(job: VisibleJob) -> views.Job:
    return job


@router.get("/jobs/{ref}/history")
def get_history(job: OwnJob, manager: Service) -> list[views.HistoryEntry]:
    """What happened to the job and why, oldest first."""
    with manager.store.session() as session:
        rows = session.scalars(queries.history(job.id))
        return [views.HistoryEntry.model_validate(row.model_dump()) for row in rows]


@router.get("/jobs/{ref}/request")
async def get_request(job: OwnJob, manager: Service) -> JobRequest:
    """What was submitted, with any edits."""
    return await manager.request(job.id)


@router.get("/jobs/{ref}/wait")
async def wait_for_job(
    ref: Ref,
    manager: Service,
    caller: Who,
    until: Literal["ended", "started"] = "ended",
    timeout_s: Annotated[float, Query(ge=0, le=3600)] = 30,
) -> views.Job:
    """Answers with the job as soon as it is that far, or as it is when the time is up."""
    return (await manager.wait(ref, until, timeout_s)).as_seen_by(caller)
