import contextlib
import os
import random
import resource
import signal
from collections import Counter
from pathlib import Path

import pytest

from manager.backends.protocol import Attempt, Cause, Exited, Resumed, Started, Suspended, Waiting
from manager.runner.journal import Journal
from manager.runner.processes import status
from tests.harness import eventually
from tests.manager.backends.rig import COUNT

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


def runner_pid(rig):
    def connected():
        word, _, pid = rig.backend.facts()["runner"].partition(" ")
        return word == "pid" and not gone(int(pid)) and int(pid)

    return eventually(connected, "a runner")


def gone(pid):
    found = status(pid)
    return found is None or found.dead


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: all(map(gone, pids)))


@pytest.mark.parametrize("cgroups", [True, False])
def test_jobs_outlive_their_runner_and_keep_their_exit_codes(local, cgroups):
    rig = local(cgroups=cgroups)
    allocation = rig.running()
    short = rig.running(f"echo once; {UNTIL_GO}; exit 5", inside=allocation)
    long = rig.running(f"setsid sh -c '{COUNT}' & wait")
    rig.counts_on(long)
    rig.backend.suspend(long)
    rig.reported(Suspended, long)
    kill(runner_pid(rig))
    (rig.work / "go").touch()
    rig.backend.resume(long)
    assert rig.end(short).exit_code == 5
    assert rig.output(short) == "once\n"
    rig.reported(Resumed, long)
    rig.counts_on(long)
    assert rig.run("true", inside=allocation).exit_code == 0
    rig.backend.stop(long, None, 5)
    assert rig.end(long).exit_code == 143
    assert rig.stands_still(long)


def test_exit_code_that_nobody_saw_is_not_made_up_and_the_job_is_not_rerun(local):
    rig = local()
    job, pid = rig.running(UNTIL_GO), runner_pid(rig)
    kill(status(pid).parent, pid)
    (rig.work / "go").touch()
    ended = rig.end(job)
    assert (ended.cause, ended.exit_code) == (Cause.EXITED, None)
    assert "exit code was lost" in ended.reason


def test_no_job_starts_twice_when_the_runner_is_killed_in_a_burst(local):
    rig, chance, jobs = local(), random.Random(2), []
    for _ in range(5):
        pid = runner_pid(rig)
        burst = [rig.start("echo $RIDGE_JOB_ID >>ran; exit 3") for _ in range(16)]
        awaited = chance.choice(burst)
        eventually(lambda job=awaited: rig.seen(Started, job) or rig.seen(Exited, job))
        kill(pid)
        jobs += burst
    ends = [rig.end(job) for job in jobs]
    ran = Counter(map(int, rig.text("ran").split()))
    for ended in ends:
        expected = (0, None) if ended.cause is Cause.LOST else (1, 3)
        assert (ran[ended.attempt.job], ended.exit_code) == expected, ended


def test_jobs_of_an_earlier_boot_are_lost(local):
    rig = local()
    job, pid = rig.running(), runner_pid(rig)
    rig.close()
    eventually(lambda: gone(pid))
    Journal(rig.site.home / "runner/journal").update(f"{job.job}.{job.number}", boot="earlier")
    rig.open()
    assert rig.end(job).reason == "the machine restarted"


@contextlib.contextmanager
def files_limited(pid, size):
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


def test_full_disk_holds_up_starts_but_not_ends(local):
    rig = local()
    first = rig.running(f"{UNTIL_GO}; exit 5")
    with files_limited(runner_pid(rig), (rig.site.home / "runner/journal").stat().st_size):
        *_, stopped = [rig.start() for _ in range(40)]
        late = rig.start("echo ran")
        assert "cannot write" in rig.reported(Waiting, late).reason
        (rig.work / "go").touch()
        assert rig.reported(Exited, first).exit_code == 5
        rig.backend.stop(stopped, None, 5)
        rig.end(stopped)
        assert not rig.output(late)
    assert rig.end(late).exit_code == 0


def test_exit_is_not_reported_before_it_is_on_disk(local):
    rig = local()
    first = rig.running(f"{UNTIL_GO}; exit 5")
    with files_limited(runner_pid(rig), 1):
        (rig.work / "go").touch()
        eventually(lambda: rig.start() and any(isinstance(one, Waiting) for one in rig.reports))
        assert not rig.seen(Exited, first)
    assert rig.end(first).exit_code == 5


def test_runner_leaves_when_it_has_no_job_and_no_manager(local):
    rig = local()
    job, pid = rig.running(f"cat /proc/self/cgroup; {UNTIL_GO}; exit 5"), runner_pid(rig)
    keeper = status(pid).parent
    rig.close()
    (rig.work / "go").touch()
    eventually(lambda: gone(pid) and gone(keeper), "the runner to leave")
    for line in rig.output(job).splitlines():
        _, controller, path = line.split(":")
        assert (
            "/ridgeline-" not in path
            or not Path(f"/sys/fs/cgroup/{controller}{path}").parent.exists()
        )
    rig.open()
    assert rig.end(job).exit_code == 5


def test_replaced_manager_cannot_take_the_runner_back(local):
    old, new = local(), local()
    job = new.running(COUNT)
    eventually(lambda: "unreachable" in old.backend.facts()["runner"])
    old.backend.start(unwelcome := old.launch("true", attempt=Attempt(99, 1)))
    old.reported(Waiting, unwelcome.attempt)
    new.counts_on(job)
    assert not new.seen(Exited, job)
