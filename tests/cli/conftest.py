import subprocess

import pytest

from tests.harness import RIDGE


@pytest.fixture
def background(live):
    """Starts `ridge` with pipes, and does not wait for it."""
    started = []

    def start(*args, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [RIDGE, *map(str, args)]
        options = pipes | {"cwd": live.work, "env": live.env} | options
        started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
