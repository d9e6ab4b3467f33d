"""The local backend: a thin shell around a link to this machine's runner."""

import asyncio
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from manager.account import Account
from manager.backends.container.environment import peer_variables
from manager.backends.link.client import RunnerLink, launch_command
from manager.backends.link.environment import thread_counts
from manager.backends.local import machine
from manager.backends.local.paths import check_paths
from manager.backends.local.settings import LocalSettings
from manager.backends.protocol import Attempt, Channel, Launch, NodeSeen, Process, Site
from manager.errors import RidgeError, Unavailable
from manager.runner import wire
from manager.runner.daemon import reach
from manager.runner.wire import Audience, Command, Terms

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class LocalBackend:
    def __init__(self, settings: LocalSettings) -> None:
        self._settings = settings

    async def open(
        self, site: Site, live: Collection[Launch], started: Collection[Attempt]
    ) -> None:
        settings, folder = self._settings, site.home / "runner"
        gpus = await asyncio.to_thread(machine.claimed_gpus, settings.gpus)
        cpus = settings.cpus or machine.detected_cpus()
        memory_mib = settings.memory or machine.detected_memory_mib()
        site.report(NodeSeen(machine.describe(machine.host_name(), cpus, memory_mib, gpus)))
        terms = Terms(gpus=[gpu.number for gpu in gpus], cgroups=settings.cgroups)
        self._link = RunnerLink(lambda: _Socket.to(folder), site.report, terms, _command)
        self._link.adopt(live, started)
        try:
            await self._link.line.wait_up()
        except Unavailable:
            await self.close()
            raise

    async def close(self) -> None:
        await self._link.line.close()

    def facts(self) -> dict[str, str]:
        line = self._link.line
        runner = f"pid {self._link.pid}" if line.is_up else f"unreachable: {line.trouble}"
        return {"limits": self._link.limits, "runner": runner}

    def check(self, launch: Launch) -> None:
        if launch.image or launch.root:
            raise RidgeError(
                "the local backend runs no containers. Leave out the image, or set "
                '`backend = "docker"` or "kubernetes" in the manager\'s config.toml.'
            )
        _user(launch.account)
        check_paths(launch)

    def start(self, launch: Launch) -> None:
        self._link.start(launch)

    def suspend(self, attempt: Attempt) -> None:
        self._link.suspend(attempt)

    def resume(self, attempt: Attempt) -> None:
        self._link.resume(attempt)

    def signal(self, attempt: Attempt, name: str, to: Audience = "all") -> None:
        self._link.signal(attempt, name, to)

    def stop(self, attempt: Attempt, signal: str | None, grace_s: float) -> None:
        self._link.stop(attempt, signal, grace_s)

    def forget(self, attempt: Attempt) -> None:
        self._link.forget(attempt)

    async def attach(self, attempt: Attempt) -> Channel:
        return await self._link.attach(attempt)

    async def execute(self, attempt: Attempt, process: Process) -> Channel:
        return await self._link.execute(attempt, process)

    async def connect(self, attempt: Attempt, port: int) -> Channel:
        return await self._link.connect(attempt, port)

    async def run_as(self, account: Account, command: list[str]) -> Channel:
        return await self._link.run(light_command(account, command))


def light_command(account: Account, argv: list[str]) -> Command:
    return Command(argv=argv, environment=_login(account), user=_user(account), console="pipes")


class _Socket:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def to(cls, folder: Path) -> "_Socket":
        connection = await asyncio.to_thread(reach, folder)
        return cls(*await asyncio.open_unix_connection(sock=connection, limit=wire.WINDOW))

    async def read(self) -> tuple[int, bytes] | None:
        data = await self._reader.read(wire.WINDOW)
        return (wire.OUTPUT, data) if data else None

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def close(self) -> None:
        self._writer.close()


def _command(launch: Launch) -> Command:
    """The job gets nothing of the manager's own environment, which may hold its secrets."""
    environment = _login(launch.account) | launch.environment | peer_variables(launch, 0)
    environment |= thread_counts(environment, launch.cpus)
    environment |= {"PWD": launch.directory, "RIDGE_RANK": "0"} | launch.variables
    return replace(launch_command(launch, environment), user=_identity(launch.account))


def _login(account: Account) -> dict[str, str]:
    names = {"USER": account.name, "LOGNAME": account.name}
    return names | {"HOME": account.home, "SHELL": account.shell, "PATH": SYSTEM_PATH}


def _identity(account: Account) -> tuple[int, int, list[int]] | None:
    if account.uid == os.geteuid():
        return None
    return account.uid, account.gid, [gid for _, gid in account.groups]


def _user(account: Account) -> tuple[int, int, list[int]] | None:
    if os.geteuid() not in (0, account.uid):
        raise RidgeError(
            f"this manager cannot run anything as {account.name}, because it is not root. "
            "Use a manager of your own, or ask the administrator to run this one as root."
        )
    return _identity(account)
