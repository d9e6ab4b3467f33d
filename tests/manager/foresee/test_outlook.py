from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manager.foresee.advice import advise
from manager.foresee.outlook import Outlook
from manager.foresee.predictor import HABITS_KEPT, Predictor
from manager.foresee.shapes import first_to_finish, node_counts, prospects
from manager.replay.driver import replay
from manager.replay.records import TraceJob
from queues import (
    Ended,
    Job,
    Node,
    Policy,
    Request,
    Resources,
    Resume,
    Resumed,
    Scheduler,
    Start,
    Started,
    Stop,
    Suspend,
    Suspended,
)
from queues.orders import ORDERS
from queues.policy import BACKFILLS
from queues.tasks.dependencies import Condition
from queues.tasks.numbers import Numbers
from queues.tasks.work import Work
from queues.tasks.workload import Workload

HOUR = 3600


def nodes(count, cpus=4, gpus=0):
    return [Node(f"n{n}", Resources(cpus, 1024 * cpus, gpus)) for n in range(count)]


class Cluster:
    """A workload that is really run, by other code than that which makes the estimates."""

    def __init__(self, machine, policy=None):
        self.workload = Workload(Scheduler(policy or Policy(), machine))
        self.now, self.runs, self.starts = 0, {}, {}
        self.predictor = Predictor()

    def submit(self, runs=inf, queue="normal", work=None, **request):
        job = Job(self.workload.last_id + 1, Request(**request), self.now, "ann", queue=queue)
        self.runs[job.id] = runs
        self.workload.submit(self.now, Work(job, **work or {}))
        self.settle()
        return job

    def settle(self):
        answers = {Start: Started, Suspend: Suspended, Resume: Resumed, Stop: Ended}
        while orders := self.workload.schedule(self.now):
            for order in orders:
                if isinstance(order, Start):
                    self.starts.setdefault(order.job_id, self.now)
                if answer := answers.get(type(order)):
                    self.workload.apply(self.now, answer(order.job_id, order.attempt))

    def run_until(self, time):
        while True:
            ends = {
                job: self.now + self.runs[job.id] - job.elapsed(self.now)
                for job in self.workload.scheduler.jobs.values()
                if job.state == "running"
            }
            wake_at = self.workload.wake_at()
            due = min([*ends.values(), inf if wake_at is None else wake_at])
            if due > time or due == inf:
                self.now = time
                return
            self.now = due
            for job in [job for job, end in ends.items() if end == due]:
                self.workload.apply(due, Ended(job.id, job.attempt))
            self.settle()

    @property
    def outlook(self):
        return Outlook(self.workload, self.now, self.predictor)


JOBS = st.fixed_dictionaries(
    {
        "gap": st.sampled_from([0, 0, 60, HOUR]),
        "runs": st.integers(1, 12 * HOUR),
        "spare": st.none() | st.integers(0, 4 * HOUR),
        "queue": st.sampled_from(["interactive", "normal", "normal", "longtime"]),
        "nodes": st.integers(1, 2),
        "cpus": st.integers(1, 4),
        "gpus": st.integers(0, 1),
    }
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(JOBS, min_size=4, max_size=12), st.sampled_from(ORDERS), st.sampled_from(BACKFILLS))
def test_with_exact_run_times_and_no_arrivals_every_estimate_is_the_real_start(
    jobs, order, backfill
):
    cluster = Cluster(nodes(2, gpus=1), Policy(order=order, backfill=backfill))
    for job in map(dict, jobs):
        cluster.run_until(cluster.now + job.pop("gap"))
        spare = job.pop("spare")
        interactive = job["queue"] == "interactive"
        cluster.submit(
            time_limit=None if spare is None or interactive else job["runs"] + spare, **job
        )
    waiting = [job_id for job_id in cluster.runs if job_id not in cluster.starts]

    estimates = cluster.outlook.starts(waiting, lambda job: cluster.runs[job.id])
    cluster.run_until(inf)
    assert estimates == {job_id: cluster.starts[job_id] for job_id in waiting}


@pytest.mark.parametrize("backfill", BACKFILLS)
def test_estimates_agree_with_a_replay(backfill):
    policy = Policy.plain("fcfs", backfill)
    # Square roots never add up to the same instant, whose order is the driver's own convention.
    jobs = [TraceJob(n, 0, 10 * (n * n + 1) ** 0.5, 400, n * 7 % 8 + 1) for n in range(1, 30)]
    cluster = Cluster(8, policy)
    for job in jobs:
        cluster.submit(job.run, cpus=job.procs, time_limit=job.estimate)
    estimates = cluster.outlook.starts(cluster.outlook.waiting(), lambda job: cluster.runs[job.id])
    real = {outcome.job.id: outcome.start for outcome in replay(jobs, 8, policy)}
    assert cluster.starts | estimates == pytest.approx(real)


def test_the_likely_start_follows_the_users_past_and_the_other_the_limits():
    cluster = Cluster(nodes(1))
    for seconds in (100, 200, 900):
        cluster.predictor.record("ann", HOUR, 4, seconds)
    cluster.submit(cpus=4, time_limit=HOUR)
    waiting = cluster.submit(cpus=4).id
    assert cluster.outlook.starts_by_limits([waiting]) == {waiting: HOUR}
    for now, likely in ((0, 200), (150, 550), (1000, HOUR)):
        cluster.run_until(now)
        assert cluster.outlook.likely_starts([waiting]) == {waiting: likely}


def test_behind_a_job_that_may_never_end_only_the_likely_start_is_known():
    cluster = Cluster(nodes(1, gpus=1))
    cluster.submit(gpus=1, protected=True)
    waiting = cluster.submit(gpus=1).id
    assert cluster.outlook.starts_by_limits([waiting]) == {}
    assert cluster.outlook.likely_starts([waiting]) == {waiting: 4 * HOUR}


def test_estimates_follow_arrays_and_dependencies():
    cluster = Cluster(nodes(1))
    cluster.submit(cpus=4, time_limit=100)
    array = cluster.submit(cpus=2, time_limit=10, work={"numbers": Numbers.parse("1-6")[0]})
    last = cluster.submit(work={"after": [[Condition("success", array.id)]]})
    starts = cluster.outlook.likely_starts(cluster.outlook.waiting())
    assert (starts[array.id], starts[last.id]) == (100, 130)


def test_advice_names_the_smallest_change_that_starts_a_job_now():
    cluster = Cluster(nodes(1))
    cluster.submit(cpus=2, time_limit=50 * 60)
    cluster.submit(cpus=4, time_limit=HOUR)
    job = cluster.submit(cpus=2, time_limit=2 * HOUR)
    likely = cluster.outlook.likely_starts([job.id])[job.id]
    assert [(one.option, one.start) for one in advise(cluster.outlook, job, likely)] == [
        ("--time 45m", 0)
    ]
    assert (job.state, job.request.time_limit) == ("pending", 2 * HOUR)


@pytest.mark.parametrize(("busy_for", "best"), [(HOUR, 1), (3 * HOUR, 0)])
def test_the_shape_that_finishes_first_depends_on_the_wait(busy_for, best):
    cluster = Cluster(nodes(2))
    cluster.submit(cpus=4, time_limit=busy_for)
    shapes = [Request(1, 3.5 * HOUR, cpus=4), Request(2, 2 * HOUR, cpus=4)]
    found = prospects(cluster.outlook, [Work(Job(1, shape, 0)) for shape in shapes])
    assert [one.start for one in found] == [0, busy_for]
    assert first_to_finish(found) == best


def test_a_long_range_of_nodes_is_thinned_and_keeps_its_ends():
    counts = node_counts(2, 5000)
    assert (counts[0], counts[-1], len(counts), node_counts(3, 5)) == (2, 5000, 16, [3, 4, 5])


def test_the_predictor_prefers_runs_of_the_same_size_and_forgets():
    predictor = Predictor()
    for cores, seconds in [(2, 10), *[(8, 500)] * 3]:
        predictor.record("ann", HOUR, cores, seconds)

    def predicted(cpus, user="ann"):
        return predictor.predict(Job(1, Request(time_limit=HOUR, cpus=cpus), 0, user), 0)

    assert (predicted(2), predicted(4), predicted(2, "bo")) == (10, 500, None)
    for limit in range(HABITS_KEPT):
        predictor.record("bo", limit, 1, 1)
    assert predicted(2) is None
