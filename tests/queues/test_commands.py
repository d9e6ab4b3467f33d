"""What people can do to their jobs."""

import pytest

from queues import Cancel, Refused
from queues.events import Hold, Release, Requeue, ResumeJob, SuspendJob


def test_held_job_keeps_its_place_and_starts_when_released(cluster):
    sim = cluster()
    running = sim.submit(cpus=4)
    held, later = sim.submit(cpus=4), sim.submit(cpus=4)
    sim.send(Hold(held.id))
    assert (held.state, sim.scheduler.waiting()) == ("held", [later])
    sim.send(Release(held.id))
    sim.end(running)
    assert (held.state, later.state) == ("running", "pending")


def test_job_waits_until_every_hold_is_released(cluster):
    sim = cluster()
    job = sim.submit(holds={"after": "Waiting for job 7."})
    sim.send(Hold(job.id), Release(job.id))
    assert (job.state, sim.reason(job)) == ("pending", "Waiting for job 7.")
    sim.send(Release(job.id, "after"))
    assert job.state == "running"


def test_job_that_its_owner_suspended_stays_so_and_then_waits_for_its_cores(cluster):
    sim = cluster()
    job = sim.submit(cpus=4)
    sim.send(SuspendJob(job.id))
    sim.advance("24h")
    other = sim.submit(cpus=4, runs="1h")
    sim.send(ResumeJob(job.id))
    assert (job.state, other.state) == ("suspended", "running")
    sim.advance("1h")
    assert (job.state, job.queue) == ("running", "normal")


def test_cancelled_job_keeps_its_resources_until_it_is_gone(cluster):
    sim = cluster()
    job, waiting = sim.submit(cpus=4), sim.submit(cpus=4)
    sim.slow = True
    sim.send(Cancel(job.id))
    assert (job.state, waiting.state) == ("stopping", "pending")
    sim.answer()
    assert (job.state, waiting.state) == ("cancelled", "starting")


def test_cancel_wins_over_a_requeue(cluster):
    sim = cluster()
    job = sim.submit()
    sim.slow = True
    sim.send(Requeue(job.id), Cancel(job.id))
    with pytest.raises(Refused, match="ending as cancelled"):
        sim.send(Requeue(job.id))
    sim.answer()
    assert job.state == "cancelled"


def test_job_may_requeue_itself_when_it_is_stopped_at_its_limit(cluster):
    sim = cluster()
    job = sim.submit(time="1h")
    sim.slow = True
    sim.advance("1h")
    sim.send(Requeue(job.id))
    sim.answer()
    assert (job.state, job.attempt, job.restarts) == ("starting", 2, 1)


@pytest.mark.parametrize(
    ("event", "line"),
    [
        (Hold(1), "only a waiting job can be held"),
        (Release(2), "not held"),
        (SuspendJob(2), "Try `ridge hold 2`"),
        (ResumeJob(1), "not suspended"),
        (Requeue(2), "in the queue already"),
        (Cancel(3), "job 3 is not waiting or running"),
    ],
)
def test_command_that_does_not_suit_the_jobs_state_is_refused(cluster, event, line):
    sim = cluster()
    sim.submit(cpus=4)
    sim.submit()
    with pytest.raises(Refused, match=line):
        sim.send(event)
