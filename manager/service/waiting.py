"""Lets requests sleep until something happens to a job."""

import asyncio
from collections.abc import Iterable


class Waiters:
    def __init__(self) -> None:
        self._waiting: dict[int | None, set[asyncio.Future[None]]] = {}

    async def next(self, job_id: int | None = None) -> None:
        """Until the next entry in this job's history, or with no id, in any job's."""
        future = asyncio.get_running_loop().create_future()
        waiting = self._waiting.setdefault(job_id, set())
        waiting.add(future)
        try:
            await future
        finally:
            waiting.discard(future)
            if not waiting and self._waiting.get(job_id) is waiting:
                del self._waiting[job_id]

    def wake(self, job_ids: Iterable[int]) -> None:
        for job_id in job_ids:
            for future in (*self._waiting.pop(job_id, ()), *self._waiting.pop(None, ())):
                if not future.done():
                    future.set_result(None)
