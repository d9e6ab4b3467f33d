"""Whose fault a pod's end is. These are the ends that a test cannot ask a kubelet for."""

import pytest

from manager.backends.kubernetes.api import ApiError
from manager.backends.kubernetes.status import outcome
from manager.backends.protocol import Cause


def ended(terminated=None, **status):
    containers = [{"name": "job", "state": {"terminated": terminated}}] if terminated else []
    return outcome({"status": {"phase": "Failed", "containerStatuses": containers} | status}, "n1")


KILLED = {"reason": "Error", "exitCode": 137}


def test_pod_that_its_kubelet_turns_away_is_the_nodes_fault():
    found = ended(reason="UnexpectedAdmissionError", message="no healthy devices")
    assert (found.cause, found.node_at_fault) == (Cause.LOST, "n1")
    assert "no healthy devices" in found.reason


@pytest.mark.parametrize(
    "status",
    [
        {"terminated": KILLED, "reason": "Evicted", "message": "The node was low on memory."},
        {"terminated": KILLED, "reason": "Terminated", "message": "imminent node shutdown"},
        {"terminated": {"reason": "Unknown", "exitCode": 255}},
    ],
)
def test_pressure_shutdown_and_reboot_are_not_the_jobs_fault(status):
    assert ended(**status).cause is Cause.LOST


def test_memory_kill_that_the_runtime_missed_is_found_in_the_entrys_report():
    assert ended(KILLED | {"message": "oom_kill 1\n"}).cause is Cause.OUT_OF_MEMORY
    assert ended(KILLED | {"message": "oom_kill 0\nnonsense"}).cause is Cause.EXITED


@pytest.mark.parametrize(
    ("code", "message", "passing"),
    [
        (429, "slow down", True),
        (503, "unavailable", True),
        (403, "exceeded quota: one", True),
        (403, "violates PodSecurity", False),
        (400, "bad request", False),
        (422, "invalid", False),
    ],
)
def test_only_answers_that_may_change_are_tried_again(code, message, passing):
    assert ApiError(code, message).passing is passing
