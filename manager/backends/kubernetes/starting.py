"""From an order to start, to pods that all run. Every wait on the way has a deadline."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from manager.backends.container import entry, peers
from manager.backends.kubernetes.api import ApiError, Json, pauses, persist
from manager.backends.kubernetes.pods import Cluster, Pods
from manager.backends.kubernetes.status import Holdup, Outcome, has_run, holdup
from manager.backends.protocol import Cause, Launch, Waiting
from manager.errors import RidgeError
from manager.units import format_duration

Tools = Callable[[], Awaitable[tuple[str, str] | None]]

_QUIET_S = 10  # a start that takes longer is worth a look at its events


class Starter:
    """`create` and `bring_up` give the attempt's outcome if they fail."""

    def __init__(self, cluster: Cluster, launch: Launch, pods: Pods) -> None:
        self._cluster, self._launch, self._pods = cluster, launch, pods
        self._deadline = time.monotonic() + cluster.settings.start_timeout
        self._told: str | None = None
        self._oversized: dict[int, str] = {}

    async def create(self, tools: Tools, unwanted: Callable[[], object]) -> Outcome | None:
        """Not to be cancelled: a request that is under way could leave a pod behind."""
        try:
            folder = await tools() if self._launch.tools else None
        except RidgeError as error:
            return Outcome(Cause.INVALID, str(error))
        failures: list[Outcome] = []

        async def create_one(rank: int) -> None:
            setup = self._cluster.manifests.setup(self._launch, rank)
            if not entry.fits_inline(setup):
                self._oversized[rank] = setup
            if rank not in self._pods.latest:
                pod = self._cluster.manifests.job_pod(self._launch, rank, setup, folder)
                if failure := await self._post(rank, pod, lambda: failures or unwanted()):
                    failures.append(failure)

        await asyncio.gather(*map(create_one, self._pods.ranks))
        return failures[0] if failures else None

    async def bring_up(self) -> Outcome | None:
        if failure := await self._await_pods():
            return failure
        if len(self._pods.ranks) == 1 and not self._oversized:
            return None
        try:
            async with asyncio.timeout(
                max(self._time_left(), self._cluster.settings.stuck_timeout)
            ):
                await persist(self._prepare)
        except (TimeoutError, ApiError) as error:
            return Outcome(Cause.LOST, f"its pods could not be prepared: {error or 'no answer'}")
        return None

    async def _post(self, rank: int, pod: Json, unwanted: Callable[[], object]) -> Outcome | None:
        api, path, pause = self._cluster.api, self._cluster.manifests.pods_path, pauses()
        while not unwanted():
            try:
                created = await api.request("POST", path, pod)
            except ApiError as error:
                if error.code == 409 and "already exists" in str(error):
                    self._pods.latest.setdefault(rank, pod)  # an earlier try got through
                    break
                if not error.passing:
                    return Outcome(Cause.INVALID, str(error))
                if self._time_left() <= 0:
                    return Outcome(Cause.LOST, str(error))
                self._tell(str(error))
                await self._pods.briefly(unwanted, max(next(pause), error.retry_after_s))
            else:
                self._pods.latest.setdefault(rank, created)
                break
        return None

    async def _await_pods(self) -> Outcome | None:
        settings, hosts = self._cluster.settings, self._launch.hosts
        held: tuple[int, Holdup] | None = None
        give_up_at: float | None = None
        quiet_s: float = _QUIET_S
        while late := self._late():
            seen = self._holdup()
            wait_s = min(
                quiet_s, self._time_left(), (give_up_at or self._deadline) - time.monotonic()
            )

            def moved(seen: object = seen) -> bool:
                return not self._late() or self._holdup() != seen

            if seen is None or seen == held:
                if await self._pods.until(moved, max(wait_s, 0)):
                    continue
                quiet_s = min(2 * quiet_s, settings.stuck_timeout)
            held = seen or await self._holdup_in_events(late[0])
            rank, why = held
            self._tell(why.reason)
            now = time.monotonic()
            # A pull that fails alternates between two messages, and its clock runs through both.
            give_up_at = (give_up_at or now + settings.stuck_timeout) if why.then else None
            if why.then and give_up_at and (why.hopeless or now >= give_up_at):
                at_fault = hosts[rank] if why.then is Cause.LOST else None
                return Outcome(why.then, why.reason, node_at_fault=at_fault)
            if self._time_left() <= 0:
                limit = format_duration(settings.start_timeout)
                reason = f"it did not start within {limit}: {why.reason}"
                return Outcome(Cause.LOST, reason, node_at_fault=hosts[rank])
        return None

    def _late(self) -> list[int]:
        pods = self._pods
        return [rank for rank in pods.ranks if not has_run(pods.latest.get(rank, {}))]

    def _holdup(self) -> tuple[int, Holdup] | None:
        for rank in self._late():
            if why := holdup(self._pods.latest.get(rank, {}), self._launch.hosts[rank]):
                return rank, why
        return None

    async def _holdup_in_events(self, rank: int) -> tuple[int, Holdup]:
        event = await self._pods.last_event(rank)
        reason = f"on {self._launch.hosts[rank]}: {event.get('message', 'its pod is starting')}"
        return rank, Holdup(reason, Cause.LOST if event.get("type") == "Warning" else None)

    async def _prepare(self) -> None:
        pods, cluster = self._pods, self._cluster
        for rank, setup in self._oversized.items():
            await pods.shell(rank).deliver(setup)
        if len(pods.ranks) == 1:
            return
        if cluster.settings.isolate:
            policy = cluster.manifests.network_policy(self._launch.attempt, pods.latest[0])
            try:
                await cluster.api.request("POST", cluster.manifests.policies_path, policy)
            except ApiError as error:
                if error.code != 409:
                    raise
        addresses = [pods.latest[rank]["status"]["podIP"] for rank in pods.ranks]
        await peers.introduce(self._launch, [pods.shell(rank) for rank in pods.ranks], addresses)

    def _time_left(self) -> float:
        return self._deadline - time.monotonic()

    def _tell(self, reason: str) -> None:
        if reason != self._told:
            self._told = reason
            self._cluster.report(Waiting(self._launch.attempt, reason))
