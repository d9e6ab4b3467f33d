"""A count of identical processors, none of them shared: the machine of the published studies."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from math import inf
from sys import float_info

from queues.errors import Refused
from queues.jobs import Job
from queues.machine.protocol import Guards, Placement, Slot

_ANYWHERE = Placement()


class Shadow:
    """The first waiting job can start at `until`, and `spare` processors are then left over."""

    __slots__ = ("job", "spare", "until")

    def __init__(self, job: Job, until: float, spare: float) -> None:
        self.job = job
        self.until = until
        self.spare = spare

    def admits(self, job: Job, now: float) -> bool:
        return job.size <= self.spare or job.duration <= self.until - now

    def start(self) -> float:
        return self.until if self.until < float_info.max else inf

    def blockers(self) -> Sequence[Job]:
        return ()


class Pool:
    __slots__ = ("_ends", "_holdings", "_shadow", "_timeline", "cpus", "gpus", "room")

    def __init__(self, processors: int) -> None:
        self.cpus = processors
        self.gpus = 0
        self.room: float = processors
        self._ends: list[tuple[float, int]] = []
        """The planned end and the size of each running job, in order."""
        self._holdings: dict[int, tuple[float, int]] = {}
        self._shadow: Shadow | None = None
        self._timeline: Steps | None = None

    def check(self, job: Job) -> None:
        if job.size > self.cpus:
            raise Refused(f"the machine has {self.cpus} processors, not {job.size}. Ask for fewer.")

    def shape(self, job: Job) -> int:
        return job.size

    most_cores = shape

    def possible(self, job: Job) -> bool:
        return job.size <= self.cpus

    def place(self, job: Job, now: float, guards: Guards) -> Placement | None:
        if job.size > self.room:
            return None
        for guard in guards:
            if not guard.admits(job, now):
                return None
        return _ANYWHERE

    def place_slot(self, slot: Slot, now: float, guards: Guards) -> Placement | None:
        return self.place(slot.job, now, guards)

    def reserve(self, job: Job, now: float) -> Shadow:
        shadow = self._shadow
        if shadow is not None and shadow.job is job and shadow.spare >= 0:
            return shadow
        spare = self.room - job.size
        until = now
        for end, size in self._ends:
            if spare >= 0 and end > until:
                break
            until = end
            spare += size
        if until == inf:
            # Any job that has a limit may go ahead, since no start can be promised anyway.
            until, spare = float_info.max, 0
        self._shadow = shadow = Shadow(job, until, spare)
        return shadow

    def timeline(self, now: float, lasting: bool) -> Steps:
        steps = Steps(now, self.cpus)
        for end, size in self._ends:
            steps.change(now, end, -size)
        if lasting:
            self._timeline = steps
        return steps

    def occupy(self, job: Job, now: float) -> None:
        run, size = job.run, job.size
        assert run is not None
        if run.ending is None:
            end = run.started_at + job.duration
        else:
            end = run.ending.asked_at + run.ending.grace
        self._holdings[job.id] = holding = (end, size)
        insort(self._ends, holding)
        self.room -= size
        if self._shadow is not None and end > self._shadow.until:
            self._shadow.spare -= size
        if self._timeline is not None:
            self._timeline.change(-inf, end, -size)

    def vacate(self, job: Job) -> None:
        holding = self._holdings.pop(job.id, None)
        self._shadow = None
        if holding is not None:
            del self._ends[bisect_left(self._ends, holding)]
            self.room += holding[1]
            if self._timeline is not None:
                self._timeline.release(*holding)


class Steps:
    """The pool's timeline: `free[i]` processors from `times[i]` to `times[i + 1]`."""

    __slots__ = ("_freed_until", "free", "gained", "spare", "times", "until")

    def __init__(self, now: float, processors: int) -> None:
        self.times = [now, inf]
        self.free = [processors, processors]
        self.gained = False
        self.spare = self.until = inf
        self._freed_until = -inf

    def advance(self, now: float) -> bool:
        past = bisect_right(self.times, now) - 1
        if past > 0:
            del self.times[:past], self.free[:past]
        self.times[0] = now
        if self._freed_until > now:
            self.gained = True
        self._freed_until = -inf
        return min(self.free) >= 0

    def release(self, end: float, size: int) -> None:
        self._freed_until = max(self._freed_until, end)
        self.change(-inf, end, size)

    def change(self, start: float, end: float, by: int) -> None:
        times, free = self.times, self.free
        if end <= times[0] or end <= start:
            return
        first = bisect_left(times, start)
        if first and times[first] != start:
            times.insert(first, start)
            free.insert(first, free[first - 1])
        last = bisect_left(times, end, first)
        if times[last] != end:
            times.insert(last, end)
            free.insert(last, free[last - 1])
        for index in range(first, last):
            free[index] += by
        # Steps that no longer step are dropped, or the list would grow with every move.
        if end != inf and free[last] == free[last - 1]:
            del times[last], free[last]
        if first and free[first] == free[first - 1]:
            del times[first], free[first]

    def _earliest(self, size: int, duration: float, before: float) -> float:
        """The first start from which `size` is free for `duration`, or until `before`."""
        start = None
        for time, free in zip(self.times, self.free):  # noqa: B905 (`strict` costs a tenth here)
            if start is None:
                if time >= before:
                    break
                if free >= size:
                    start = time
                    end = time + duration
                    if end > before:
                        end = before
            elif time >= end:
                return start
            elif free < size:
                start = None
        return before

    def admits(self, job: Job, now: float) -> bool:
        return min(self.free[: bisect_left(self.times, now + job.duration)]) >= job.size

    def book(self, job: Job) -> Slot | None:
        start = self._earliest(job.size, job.duration, inf)
        if start == inf:
            return None
        slot = Slot(job, start, start + job.duration, job.size)
        self.change(start, slot.end, -job.size)
        return slot

    def move_up(self, slot: Slot) -> bool:
        # From its present start on, the job's own booking is room enough: it need not be lifted.
        duration = slot.job.duration
        start = self._earliest(slot.size, duration, slot.start)
        if start == slot.start:
            return False
        end = start + duration
        self.change(start, min(end, slot.start), -slot.size)
        self.change(max(end, slot.start), slot.end, slot.size)
        slot.start, slot.end = start, end
        return True

    def cancel(self, slot: Slot) -> None:
        self.change(slot.start, slot.end, slot.size)

    def reinstate(self, slot: Slot) -> None:
        self.change(slot.start, slot.end, -slot.size)
