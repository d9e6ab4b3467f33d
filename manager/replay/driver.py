"""Drives the scheduler in virtual time, as a backend that confirms everything at once.

Several things can happen at one instant, and their order decides who starts. First the jobs that
reach their estimated end are released together. Then come submissions, in the trace's order, and
then endings, in the order in which the jobs started. A pass follows each submission and ending.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from math import inf

from manager.replay.records import Outcome, TraceJob
from queues import (
    Ended,
    Instruction,
    Job,
    Move,
    Node,
    Policy,
    Refused,
    Request,
    Resources,
    Resume,
    Resumed,
    Scheduler,
    Start,
    Stop,
    Submit,
    Suspend,
    Suspended,
)
from queues.events import AddWindow
from queues.resources import Window

PROGRESS_EVERY = 4096
# A count of processors that is modelled as one node has no known memory. With this much for each,
# and the default of half a share, a suspended job and its replacement fit together.
_MIB_PER_PROCESSOR = 2048

_request = lru_cache(maxsize=2**16)(Request)

End = tuple[float, int, Job, bool]
"""When an attempt ends, a serial number, the job, and whether that is its estimated end."""


def replay(
    jobs: Sequence[TraceJob],
    machine: int | Sequence[Node],
    policy: Policy,
    progress: Callable[[int], None] | None = None,
    windows: Iterable[Window] = (),
) -> list[Outcome]:
    """The outcomes in the order of `jobs`, which are sorted by submit time and end within their
    estimates.

    A job that the scheduler refuses, or can never start, has none.
    """
    windows = list(windows)
    counted = isinstance(machine, int)
    if isinstance(machine, int) and (policy.tiers is not None or windows):
        machine = as_one_node(machine)
    scheduler = Scheduler(policy, machine, journal=False, instant_starts=True, overruns=False)
    for window in windows:
        scheduler.apply(-inf, AddWindow(window))
    return Replay(scheduler, jobs, counted).run(progress)


def as_one_node(processors: int) -> list[Node]:
    """Queues, reservations and tasks need nodes, which a count of processors does not have."""
    return [Node("machine", Resources(processors, processors * _MIB_PER_PROCESSOR))]


def core_job(job_id: int, trace: TraceJob, counted: bool, tiers: bool) -> Job:
    """`counted` says that the machine is a count of processors, and `tiers` that it has queues."""
    if counted:
        request = _request(1, trace.estimate or None, trace.procs)
    else:
        nodes = max(1, trace.nodes)
        totals = trace.procs, trace.memory_mib, trace.gpus
        cpus, memory, gpus = (-(-total // nodes) for total in totals)
        request = _request(nodes, trace.estimate or None, max(1, cpus), memory or None, gpus)
    job = Job(job_id, request, trace.submit, trace.user, trace.group)
    if trace.backfill_only:
        job.queue = "backfill"
    elif trace.queue and tiers:
        job.queue = trace.queue
    if trace.head_start:
        job.head_starts = {"efficiency": trace.head_start}
    return job


class Replay:
    def __init__(self, scheduler: Scheduler, jobs: Sequence[TraceJob], counted: bool) -> None:
        self._scheduler = scheduler
        self._jobs = jobs
        self._counted = counted
        self._outcomes: list[Outcome | None] = [None] * len(jobs)
        self._ends: list[End] = []
        self._serial = 0
        self._void: dict[Job, int] = {}
        """For a job that was interrupted: its entries in `_ends` up to this serial are void."""

    def run(self, progress: Callable[[int], None] | None) -> list[Outcome]:
        scheduler, ends = self._scheduler, self._ends
        counted, tiers = self._counted, scheduler.policy.tiers is not None
        instant = -inf
        ending: list[End] = []
        for index, trace in enumerate(self._jobs):
            now = trace.submit
            if now != instant:
                if ending:
                    self._end(instant, ending)
                self._run_until(now)
                instant, ending = now, self._release(now) if ends and ends[0][0] <= now else []
            try:
                instructions = scheduler.handle(now, Submit(core_job(index, trace, counted, tiers)))
            except Refused:
                continue
            if instructions:
                self._carry_out(now, instructions)
            if progress is not None and not index % PROGRESS_EVERY:
                progress(index)
        self._end(instant, ending)
        self._run_until(inf)
        return [outcome for outcome in self._outcomes if outcome is not None]

    def _run_until(self, limit: float) -> None:
        """Go through every instant before `limit`. None of them has a submission."""
        scheduler, ends = self._scheduler, self._ends
        while True:
            now = scheduler.wake_at()
            if ends and (now is None or ends[0][0] <= now):
                now = ends[0][0]
                if now >= limit:
                    return
                end = heappop(ends)
                if self._void or (ends and ends[0][0] == now):
                    heappush(ends, end)
                    self._end(now, self._release(now))
                elif instructions := scheduler.handle(now, Ended(end[2].id, end[2].attempt)):
                    # An ending that has its instant to itself, as nearly all have.
                    self._carry_out(now, instructions)
            elif now is not None and now < limit:
                self._carry_out(now, scheduler.schedule(now))
            else:
                return

    def _release(self, now: float) -> list[End]:
        """Take this instant's endings, and report those that come at their estimated end."""
        ends, ending = self._ends, []
        while ends and ends[0][0] <= now:
            ending.append(end := heappop(ends))
            if end[3]:
                self._report(now, end)
        return ending

    def _report(self, now: float, end: End) -> None:
        job = end[2]
        if not self._void or self._void.get(job, 0) < end[1]:
            self._scheduler.apply(now, Ended(job.id, job.attempt))

    def _end(self, now: float, ending: list[End]) -> None:
        for end in ending:
            self._report(now, end)
            if instructions := self._scheduler.schedule(now):
                self._carry_out(now, instructions)

    def _carry_out(self, now: float, instructions: list[Instruction]) -> None:
        scheduler, outcomes = self._scheduler, self._outcomes
        while instructions:
            confirmed = False
            for instruction in instructions:
                index = instruction.job_id
                if outcomes[index] is None and type(instruction) is Start:
                    job, trace = scheduler.jobs[index], self._jobs[index]
                    end = now + trace.run
                    outcomes[index] = Outcome(trace, now, end)
                    self._serial += 1
                    heappush(self._ends, (end, self._serial, job, trace.run == job.duration))
                else:
                    self._confirm(now, instruction)
                    confirmed = True
            instructions = scheduler.schedule(now) if confirmed else []

    def _confirm(self, now: float, instruction: Instruction) -> None:
        """Everything but a job's first start."""
        scheduler, outcome = self._scheduler, self._outcomes[instruction.job_id]
        job = scheduler.jobs.get(instruction.job_id)
        if job is None or outcome is None:
            return
        if isinstance(instruction, Start):
            self._plan_end(job, outcome)
        elif isinstance(instruction, Resume):
            scheduler.apply(now, Resumed(job.id, job.attempt))
            self._plan_end(job, outcome)
        elif isinstance(instruction, Move):
            outcome.moves += 1
        elif isinstance(instruction, Suspend):
            self._void[job] = self._serial
            outcome.suspensions += 1
            scheduler.apply(now, Suspended(job.id, job.attempt))
        elif isinstance(instruction, Stop):
            self._void[job] = self._serial
            self._stop(now, job, outcome)

    def _plan_end(self, job: Job, outcome: Outcome) -> None:
        run = job.run
        if run is not None and run.since is not None and run.ending is None:
            length = outcome.job.run
            # Worked out as the scheduler does, so that an end at the limit is not a hair after it.
            outcome.end = max(run.since, run.since - run.ran + length)
            self._serial += 1
            heappush(self._ends, (outcome.end, self._serial, job, length == job.duration))

    def _stop(self, now: float, job: Job, outcome: Outcome) -> None:
        done = job.elapsed(now)
        self._scheduler.apply(now, Ended(job.id, job.attempt, success=False))
        outcome.end = now
        outcome.timed_out = job.state == "timeout"
        if job.state == "pending":
            outcome.restarts += 1
            outcome.lost += done
