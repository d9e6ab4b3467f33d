"""A private PostgreSQL server, which listens on a Unix socket only."""

import glob
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.harness import need


def programs():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return found and Path(found).resolve().parent


class Postgres:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ridge-pg-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._names = itertools.count()
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=ridge", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _run(self, program, *words):
        command = [programs() / program, "-D", self.folder / "data", *words]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-k {self.folder} -c listen_addresses="
        self._run("pg_ctl", "start", "--log", self.folder / "log", "-o", options)

    def stop(self):
        """As a crash would: with no checkpoint, and no word to clients."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def url(self, name):
        return f"postgresql://ridge@/{name}?host={self.folder}"

    def new_database(self):
        name = f"ridge{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@pytest.fixture(scope="session")
def postgres():
    need(programs(), "PostgreSQL's server programs (Debian: postgresql)")
    with Postgres() as server:
        yield server
