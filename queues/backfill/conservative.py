"""Conservative backfilling, and slack backfilling, which is conservative with room to bargain.

Each job books the earliest free slot when it arrives, and moves forward when something is freed.
If what is booked stops being possible, because a job overran or a node was lost, all jobs book
again in the order of their slots.
"""

from __future__ import annotations

from itertools import islice
from math import inf
from operator import attrgetter

from queues.backfill.easy import Easy
from queues.jobs import Job, Request
from queues.line import Line, line_of
from queues.machine.protocol import Guards, Slot, Timeline
from queues.state import State
from queues.transitions import launch

# With slack, a new job tries to go ahead of all booked jobs, and at this many later points.
LATER_CUTS = 2

_START = attrgetter("start")


class Conservative(Easy):
    def __init__(self, state: State, line: Line, slack: float = 0.0) -> None:
        super().__init__(state, line)
        self.slots: dict[Job, Slot] = {}
        self._slack = slack
        self._latest: dict[Job, float] = {}
        """With slack, the start behind which each job may not be pushed."""
        self._requests: dict[Job, Request] = {}
        self._timeline: Timeline | None = None
        self._moved = False

    def serve(self, now: float, guards: Guards) -> Guards:
        timeline = self._revise(now)
        while self._book_newcomers(timeline, now) | self._start_due(timeline, now, guards):
            if len(self.slots) == self.line.count:
                break
        self.due = min([s.start for s in self.slots.values() if s.start > now], default=inf)
        guards = (*guards, timeline)
        self.head = head = next(
            (spot[2] for spot in self.line.fronts if self.state.can_start(spot[2])), None
        )
        if head is not None and (head not in self.slots or self.slots[head].start <= now):
            # The plan cannot say when it starts, so it is kept from starving as under EASY.
            guards = (*guards, self.reserve(head, now))
        if len(self.slots) < self.line.count:
            self.backfill(now, guards)
        return guards

    def _revise(self, now: float) -> Timeline:
        """Bring the plan up to date with what has happened."""
        if self._timeline is None:
            self._timeline = self.state.machine.timeline(now, lasting=True)
        timeline, slots = self._timeline, self.slots
        for job in [
            job
            for job, request in self._requests.items()
            if job.request is not request or job.spot is None or job.spot[3].line is not self.line
        ]:
            self._drop(timeline, job)
            timeline.gained = True
        if self.state.ledger is not None:
            for job in [job for job in slots if not self.state.can_start(job)]:
                self._drop(timeline, job)
                timeline.gained = True
        if not timeline.advance(now) or min(map(_START, slots.values()), default=now) < now:
            self._book_again(timeline, sorted(slots.values(), key=_START))
        elif self.state.stirred and (timeline.gained or self._moved):
            in_order = sorted(slots.values(), key=attrgetter("job.spot"))
            self._moved = any([timeline.move_up(slot) for slot in in_order if slot.start > now])  # noqa: C419
        timeline.gained = False
        return timeline

    def _book_again(self, timeline: Timeline, slots: list[Slot]) -> None:
        for slot in slots:
            timeline.cancel(slot)
        for slot in slots:
            if (new := timeline.book(slot.job)) is not None:
                self.slots[slot.job] = new
            else:
                self._forget(slot.job)

    def _drop(self, timeline: Timeline, job: Job) -> None:
        timeline.cancel(self.slots[job])
        self._forget(job)

    def _forget(self, job: Job) -> None:
        del self.slots[job], self._requests[job]
        self._latest.pop(job, None)

    def _book_newcomers(self, timeline: Timeline, now: float) -> bool:
        state, line, slots = self.state, self.line, self.slots
        missing, depth = line.count - len(slots), state.policy.planned_jobs
        if not missing or (depth is not None and len(slots) >= depth):
            return False
        jobs = [job for job in state.fresh if line_of(job) is line and job not in slots]
        if len(jobs) != missing or depth is not None:
            jobs = [job for job in islice(line, depth) if job not in slots]
        booked = False
        for job in jobs:
            if state.can_start(job) and (slot := timeline.book(job)) is not None:
                if self._slack:
                    slot = self._bargain(timeline, slot, now)
                    self._latest[job] = slot.start + self._slack
                slots[job], self._requests[job] = slot, job.request
                booked = True
        return booked

    def _bargain(self, timeline: Timeline, slot: Slot, now: float) -> Slot:
        """Let a new job go ahead of others, within their slack, if that lowers the total wait."""
        booked = sorted(self.slots.values(), key=_START)
        cuts = sorted({other.start for other in booked if other.start < slot.start})
        timeline.cancel(slot)
        for cut in cuts[:: len(cuts) // (LATER_CUTS + 1) + 1]:
            pushed = [other for other in booked if other.start >= cut]
            if (plan := self._try_ahead(timeline, slot, pushed)) is not None:
                self.slots.update({other.job: other for other in plan[1:]})
                self._moved = True
                return plan[0]
        timeline.reinstate(slot)
        return slot

    def _try_ahead(self, timeline: Timeline, slot: Slot, pushed: list[Slot]) -> list[Slot] | None:
        for other in pushed:
            timeline.cancel(other)
        plan: list[Slot] = []
        saved = 0.0
        for old in slot, *pushed:
            if (new := timeline.book(old.job)) is None:
                break
            plan.append(new)
            saved += old.start - new.start
            if saved <= 0 or new.start > max(old.start, self._latest.get(old.job, inf)):
                break
        else:
            return plan
        for new in plan:
            timeline.cancel(new)
        for other in pushed:
            timeline.reinstate(other)
        return None

    def _start_due(self, timeline: Timeline, now: float, guards: Guards) -> bool:
        state, started = self.state, False
        for slot in [slot for slot in self.slots.values() if slot.start <= now]:
            if state.can_start(slot.job) and (where := state.machine.place_slot(slot, now, guards)):
                self._drop(timeline, slot.job)
                launch(state, now, slot.job, where)
                started = True
        return started
