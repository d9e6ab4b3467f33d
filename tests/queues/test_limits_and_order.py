"""The three queues, their limits, and who goes first."""

import pytest

from queues import Move, Order, Refused, Request, Signal, Stop, Warn
from queues.events import Edit, MoveJob, SetHeadStart
from queues.policy import HeadStarts, Limit

HOUR = 3600


def test_interactive_job_is_warned_and_then_times_out(cluster):
    sim = cluster()
    job = sim.submit(queue="interactive")
    sim.advance("9m")
    assert "limit in 1 min" in sim.instructions(Warn)[0].text
    assert job.state == "running"
    sim.advance("1m")
    assert job.state == "timeout"


def test_normal_job_moves_to_longtime_and_keeps_running(cluster):
    sim = cluster()
    job = sim.submit(runs="6h")
    sim.advance("4h")
    assert (job.queue, job.state) == ("longtime", "running")
    assert sim.instructions(Move) == [Move(job.id, "longtime")]
    sim.advance("2h")
    assert (job.state, job.attempt) == ("completed", 1)


def test_time_limit_counts_neither_waiting_nor_suspension(cluster):
    sim = cluster()
    job = sim.submit(queue="longtime", cpus=4, time="2h")
    sim.advance("1h")
    sim.submit(cpus=4, runs="3h")
    sim.advance("3h59m")
    assert job.state == "running"
    sim.advance("1m")
    assert job.state == "timeout"


@pytest.mark.parametrize(("lead", "sent_at"), [(60, 540), (600, 300)])
def test_signal_comes_once_before_the_limit_and_never_at_the_very_start(cluster, lead, sent_at):
    sim = cluster()
    job = sim.submit(time="10m", signal="USR1", signal_lead=lead)
    sim.advance(sent_at - 1)
    assert not sim.instructions(Signal)
    sim.advance(1)
    assert sim.instructions(Signal) == [Signal(job.id, 1, "USR1")]
    sim.advance("10m")
    assert (len(sim.instructions(Signal)), sim.instructions(Stop)[0].signal) == (1, None)


def test_running_job_can_be_given_more_time_but_not_more_cores(cluster):
    sim = cluster()
    job = sim.submit(time="1h", runs="90m")
    sim.send(Edit(job.id, Request(time_limit=2 * HOUR)))
    with pytest.raises(Refused, match="resources cannot change"):
        sim.send(Edit(job.id, Request(time_limit=2 * HOUR, cpus=2)))
    sim.advance("2h")
    assert job.state == "completed"


def test_moving_a_job_back_does_not_renew_its_limit(cluster):
    sim = cluster()
    job = sim.submit()
    sim.advance("5h")
    with pytest.raises(Refused, match="past the normal queue's limit"):
        sim.send(MoveJob(job.id, "normal"))


def test_interactive_goes_before_normal_and_normal_before_longtime(cluster):
    sim = cluster()
    sim.submit(cpus=4, runs="1h")
    jobs = [sim.submit(queue=q, cpus=4, runs="5m") for q in ("longtime", "normal", "interactive")]
    assert sim.scheduler.waiting() == jobs[::-1]
    sim.advance("2h")
    assert [sim.starts[job.id] for job in jobs] == [4200, 3900, 3600]


def test_user_runs_two_interactive_jobs_at_once(cluster):
    sim = cluster()
    first, _, third = (sim.submit(queue="interactive", user="ada") for _ in range(3))
    other = sim.submit(queue="interactive", user="bob")
    assert (third.state, other.state) == ("pending", "running")
    assert "2 interactive jobs" in sim.reason(third)
    sim.end(first)
    assert third.state == "running"


def test_stream_of_interactive_jobs_holds_a_normal_job_back_for_eight_hours_only(cluster):
    sim = cluster()
    sim.submit(queue="interactive", cpus=2, runs="9m")
    wide = sim.submit(cpus=4, runs="1h")
    while wide.state == "pending" and sim.now < 24 * HOUR:
        sim.advance("5m")
        sim.submit(queue="interactive", cpus=2, runs="9m")
    assert 8 * HOUR <= sim.starts[wide.id] <= 8 * HOUR + 600


def started_order(sim, jobs):
    sim.advance("100h")
    return sorted(jobs, key=lambda job: sim.starts[job.id])


def test_head_start_overtakes_only_within_its_bound(cluster):
    sim = cluster(head_starts=HeadStarts(efficiency=HOUR))
    sim.submit(cpus=4, runs="3h")
    early = sim.submit(cpus=4, runs="1m")
    sim.advance("30m")
    middle = sim.submit(cpus=4, runs="1m")
    sim.advance("45m")
    late = sim.submit(cpus=4, runs="1m", head_starts={"efficiency": 10 * HOUR})
    assert sim.scheduler.head_start(late.id) == {"efficiency": HOUR}
    assert started_order(sim, [early, middle, late]) == [early, late, middle]


def test_no_head_start_lets_a_job_crowd_out_another(cluster):
    sim = cluster()
    running = sim.submit(queue="longtime", cpus=4)
    boosted = sim.submit(queue="longtime", cpus=4, band="highest")
    sim.send(SetHeadStart(boosted.id, "boost", 100 * HOUR))
    assert (running.state, boosted.state) == ("running", "pending")


@pytest.mark.parametrize(
    ("bounds", "favoured"),
    [
        (HeadStarts(short=HOUR), {"cpus": 3, "time": "10m"}),
        (HeadStarts(wide=HOUR), {"cpus": 4, "time": "3h"}),
        (HeadStarts(), {"cpus": 3, "time": "3h", "band": "above-normal"}),
    ],
)
def test_short_wide_and_high_band_jobs_earn_a_head_start(cluster, bounds, favoured):
    sim = cluster(head_starts=bounds)
    sim.submit(cpus=4, runs="1h")
    plain = sim.submit(cpus=3, time="3h", runs="1m")
    sim.advance("5m")
    other = sim.submit(runs="1m", **favoured)
    assert started_order(sim, [plain, other]) == [other, plain]


class FewestCoresFirst(Order):
    def key(self, job, seniority, now):
        return job.size


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("fcfs", "abc"),
        ("sjf", "cab"),
        ("ljf", "bac"),
        ("wfp", "cab"),
        ("wfp3", "cab"),
        ("dynp", "cab"),
        (FewestCoresFirst(), "bca"),
    ],
)
def test_orders(cluster, order, expected):
    sim = cluster(cpus=8, tiers=None, order=order, backfill="none")
    sim.submit(cpus=8, time="1h", runs="1h")
    jobs = {
        name: sim.submit(cpus=cpus, time=time, runs=time)
        for name, cpus, time in [("a", 7, "2h"), ("b", 5, "3h"), ("c", 6, "1h")]
    }
    assert started_order(sim, jobs.values()) == [jobs[name] for name in expected]


def test_job_on_which_an_order_fails_is_not_half_submitted(cluster):
    class ByLimit(Order):
        def key(self, job, seniority, now):
            return -job.request.time_limit

    sim = cluster(order=ByLimit())
    with pytest.raises(TypeError):
        sim.submit()
    assert not sim.scheduler.jobs


def test_job_waits_for_its_begin_time_and_holds_nobody_back(cluster):
    sim = cluster()
    later = sim.submit(cpus=4, begin=2 * HOUR)
    now = sim.submit(cpus=4, runs="1h")
    assert (later.state, now.state) == ("pending", "running")
    assert sim.reason(later) == "Waiting for its begin time, in 2 h."
    sim.advance("3h")
    assert sim.starts[later.id] == 2 * HOUR


def test_limits_on_running_cores_and_gpus_hold_back_their_owner_alone(cluster):
    sim = cluster(
        cpus=16, gpus=4, user_limits={"*": Limit(cpus=4)}, group_limits={"lab": Limit(gpus=1)}
    )
    first, second = (sim.submit(user="ada", cpus=3) for _ in range(2))
    gpu_jobs = [sim.submit(user=user, group="lab", gpus=1) for user in ("bob", "eve")]
    assert [job.state for job in (first, second, *gpu_jobs)] == ["running", "pending"] * 2
    assert sim.reason(second) == "Waiting because user ada may use 4 cores at once, and uses 3."
    sim.end(first)
    assert second.state == "running"


@pytest.mark.parametrize("job", [{"cpus": 3}, {"exclusive": True}])
def test_job_that_is_larger_than_its_owners_limit_is_refused(cluster, job):
    sim = cluster(user_limits={"ada": Limit(cpus=2)})
    with pytest.raises(Refused, match="may use 2 cores at once"):
        sim.submit(user="ada", **job)


def test_limit_on_unfinished_jobs_refuses_one_more(cluster):
    sim = cluster(user_limits={"ada": Limit(jobs=1)})
    first = sim.submit(user="ada")
    with pytest.raises(Refused, match="may have 1 unfinished job"):
        sim.submit(user="ada")
    sim.end(first)
    assert sim.submit(user="ada").state == "running"
