"""The one entry point: events in, instructions out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from queues.events import Event
from queues.instructions import Change, Instruction
from queues.jobs import Job
from queues.policy import Policy
from queues.resources import Node, NodeStatus, Window


class Scheduler:
    """Decides what runs where. It does no I/O and reads no clock, and it pickles and copies."""

    jobs: Mapping[int, Job]
    """The live jobs by id. A finished job leaves."""
    policy: Policy

    def __init__(
        self,
        policy: Policy,
        machine: int | Iterable[Node] = (),
        *,
        closes_at: float | None = None,
        journal: bool = True,
        instant_starts: bool = False,
    ) -> None:
        """`machine` is nodes (more may come by `NodeUp`), or a count of identical processors.

        No job starts that would run past `closes_at`. Without `journal`, `changes` stays empty.
        With `instant_starts` a `Start` needs no `Started`.
        """

    def apply(self, now: float, event: Event) -> None:
        """Take note of an event. Its instructions come with the next `schedule`."""

    def schedule(self, now: float) -> list[Instruction]:
        """Do what is due, and make one pass over the queues."""

    def handle(self, now: float, event: Event) -> list[Instruction]:
        """`apply`, then `schedule`."""

    def wake_at(self) -> float | None:
        """When `schedule` must be called even if nothing happens."""

    def changes(self) -> list[Change]:
        """What happened to jobs since the last call, oldest first."""

    def check(self, job: Job) -> list[str]:
        """Warnings for a job's owner. Raises `Refused` if `Submit` would. Changes nothing."""

    def restore(
        self, now: float, jobs: Iterable[Job], saved: Mapping[str, Any] | None = None
    ) -> None:
        """Take back live jobs, and what `saved` gave. Nodes may come before or after."""

    def saved(self) -> dict[str, Any]:
        """What must be stored besides jobs, as JSON: drains, windows and past usage. Small."""

    def outstanding(self) -> list[Instruction]:
        """The instructions that the backend has not yet confirmed."""

    def with_policy(self, now: float, policy: Policy) -> Scheduler:
        """A scheduler that takes over this one's jobs and nodes. Do not use this one again."""

    def reason(self, job_id: int, now: float) -> str | None:
        """Why a job waits, is suspended or is being stopped. None for one that simply runs."""

    def ahead(self, job_id: int, limit: int = 10) -> tuple[int, list[Job]]:
        """How many waiting jobs stand before this one, and the first of them."""

    def waiting(self) -> list[Job]:
        """The jobs that could start if there were room, in the order in which they are served."""

    def head_start(self, job_id: int) -> dict[str, float]:
        """The parts of a job's head start that are not zero, in seconds."""

    def nodes(self) -> list[NodeStatus]: ...

    def counts(self) -> dict[str, dict[str, int]]:
        """Live jobs by queue and state."""

    def windows(self) -> list[Window]: ...

    def in_the_way(
        self, now: float, deadline: float, nodes: Iterable[str] = (), group: str | None = None
    ) -> list[Job]:
        """The jobs, other than `group`'s, that may still be on these nodes (or any) by then."""

    def standings(self, now: float) -> list[Any]:
        """Fair share: Standing(group, user or None, share, usage (fractions), core_hours, head_start)."""
