"""Cancels a job that was submitted to be attached to, once its client is gone for good."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from manager.errors import RidgeError
from manager.service.extension import Extension, Submission
from manager.service.manager import Manager
from manager.views import ENDED_STATES, HistoryEntry, Job

log = logging.getLogger(__name__)

MARK = "attached"
"""The key in a job's details."""

RETURN_S = 60  # how long clients keep trying after a network fault or the manager's restart
LOCAL_RETURN_S = 2  # a Unix socket breaks only when the client dies


class Attendance(Extension):
    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        self._clients: dict[int, asyncio.Task[object] | None] = {}
        self._countdowns: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        for job in self.manager.live_jobs():
            self._expect(job)
        try:
            await asyncio.Event().wait()
        finally:
            for job_id in list(self._countdowns):
                self._stop_countdown(job_id)

    async def admit(self, submission: Submission) -> None:
        if submission.request.attach:
            submission.details[MARK] = submission.request.attach

    def changed(self, job: Job, entry: HistoryEntry) -> None:
        if job.state in ENDED_STATES:
            self._stop_countdown(job.id)
        else:
            self._expect(job)

    @contextlib.contextmanager
    def present(self, job_id: int, local: bool) -> Iterator[None]:
        """The current task serves the job's client. It replaces one whose connection hangs."""
        if earlier := self._clients.get(job_id):
            earlier.cancel()
        task = self._clients[job_id] = asyncio.current_task()
        self._stop_countdown(job_id)
        try:
            yield
        finally:
            if self._clients.get(job_id) is task:
                del self._clients[job_id]
                self._count_down(job_id, LOCAL_RETURN_S if local else RETURN_S)

    def _expect(self, job: Job) -> None:
        if MARK in job.details and job.id not in self._clients and job.id not in self._countdowns:
            self._count_down(job.id, RETURN_S)

    def _count_down(self, job_id: int, seconds: float) -> None:
        self._countdowns[job_id] = asyncio.create_task(self._cancel_after(job_id, seconds))

    def _stop_countdown(self, job_id: int) -> None:
        if countdown := self._countdowns.pop(job_id, None):
            countdown.cancel()

    async def _cancel_after(self, job_id: int, seconds: float) -> None:
        await asyncio.sleep(seconds)
        del self._countdowns[job_id]
        # A manager that stops drops every client. Its successor waits for them anew.
        if self.manager.stopping.is_set():
            return
        try:
            if (await self.manager.job(str(job_id))).state not in ENDED_STATES:
                await self.manager.cancel(job_id, "the client that was attached to it is gone")
        except RidgeError as error:
            log.warning("could not cancel job %d, whose client is gone: %s", job_id, error)
