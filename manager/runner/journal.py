"""What the runner must not forget, as lines of changes to one record for each job."""

import asyncio
import contextlib
import json
import os
from pathlib import Path
from typing import Any

Record = dict[str, Any]

SLACK_LINES = 4096  # dead lines that are put up with, so that a rewrite is paid for by many jobs
LINES_PER_JOB = 8  # more than one life writes
RETRY_S = 0.5


class Journal:
    def __init__(self, path: Path) -> None:
        self.records: dict[str, Record] = {}
        self.trouble: OSError | None = None
        """Why the last write failed. It is tried again until it works."""
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._sync_folder()
        self._lines = 0
        self._unwritten = bytearray()
        self._waiters: list[asyncio.Future[None]] = []
        self._next_sync: asyncio.Handle | None = None
        self._replay()

    def update(self, key: str, **changes: object) -> None:
        """From here the change outlives this process. After `commit`, it outlives the machine."""
        self._apply(key, changes)
        self._append(key, changes)

    def remove(self, key: str) -> None:
        self._apply(key, None)
        self._append(key, None)

    def commit(self) -> asyncio.Future[None]:
        """Done when all changes so far are on disk. Callers in one turn share one fsync."""
        loop = asyncio.get_running_loop()
        self._waiters.append(waiter := loop.create_future())
        self._next_sync = self._next_sync or loop.call_soon(self._sync)
        return waiter

    def _apply(self, key: str, changes: Record | None) -> None:
        self._lines += 1
        if changes is None:
            self.records.pop(key, None)
        else:
            self.records.setdefault(key, {}).update(changes)

    def _replay(self) -> None:
        whole = 0
        with self._path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    whole += len(line)
                    # A power cut can leave garbage, but only in lines that were never committed.
                    with contextlib.suppress(ValueError):
                        self._apply(*json.loads(line))
        os.ftruncate(self._fd, whole)

    def _append(self, key: str, changes: Record | None) -> None:
        self._unwritten += _line(key, changes)
        with contextlib.suppress(OSError):  # the next commit meets the error again
            self._write()

    def _write(self) -> None:
        while self._unwritten:
            del self._unwritten[: os.write(self._fd, self._unwritten)]

    def _sync(self) -> None:
        try:
            self._write()
            # After a failed fsync the kernel may have dropped the pages, and a second would lie.
            if self.trouble or self._lines > SLACK_LINES + LINES_PER_JOB * len(self.records):
                self._rewrite()
            else:
                os.fdatasync(self._fd)
        except OSError as error:
            self.trouble = error
            self._next_sync = asyncio.get_running_loop().call_later(RETRY_S, self._sync)
            return
        self.trouble = self._next_sync = None
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _rewrite(self) -> None:
        fresh = self._path.with_suffix(".new")
        fd = os.open(fresh, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        try:
            with open(fd, "ab", closefd=False) as file:
                file.writelines(_line(key, record) for key, record in self.records.items())
            os.fdatasync(fd)
            fresh.replace(self._path)
            fd, self._fd = self._fd, fd
        finally:
            os.close(fd)
        self._lines = len(self.records)
        self._sync_folder()

    def _sync_folder(self) -> None:
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _line(key: str, changes: Record | None) -> bytes:
    return json.dumps([key, changes]).encode() + b"\n"
