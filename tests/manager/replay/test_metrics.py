import statistics

import pytest

from manager.replay.metrics import DAY_S, measure, utilization_over_time
from manager.replay.records import Outcome, TraceJob


def outcome(submit, start, run, procs=1, **fields):
    return Outcome(TraceJob(0, submit, run, run, procs, **fields), start, start + run)


def test_the_published_definitions():
    metrics = measure([outcome(10, 10, 100, 4), outcome(10, 110, 2, 2), outcome(20, 22, 1)], 5)
    waits = metrics.waits
    assert (waits.mean_wait_s, waits.median_wait_s, waits.max_wait_s) == (34, 2, 100)
    assert waits.mean_response_s == pytest.approx((100 + 102 + 3) / 3)
    assert waits.mean_bounded_slowdown == pytest.approx((1 + 10.2 + 1) / 3)
    assert waits.wait_ci95_s == pytest.approx(1.96 * statistics.stdev([0, 100, 2]) / 3**0.5)
    assert (metrics.makespan_s, metrics.utilization) == (102, pytest.approx(405 / 510))


def test_groups_by_source_size_and_length():
    jobs = [outcome(0, 4, 600, 8, source="a"), outcome(0, 8, 601, 9, source="a")]
    by = measure([*jobs, outcome(0, 0, 5, 8, source="b")], 32).by
    means = {kind: {name: w.mean_wait_s for name, w in by[kind].items()} for kind in by}
    assert means == {
        "queue": {"normal": 4},
        "source": {"a": 6, "b": 0},
        "size": {"2-8": 2, "9-64": 8},
        "length": {"to 10m": 2, "10m-1h": 8},
    }


def test_daily_utilization_counts_a_last_short_day_by_its_length():
    jobs = [outcome(0, 0, 2.5 * DAY_S, 2), outcome(0, DAY_S / 2, DAY_S, 2)]
    assert utilization_over_time(jobs, 4, 0, 2.5 * DAY_S, DAY_S) == [0.75, 0.75, 0.5]


def test_time_suspended_and_work_lost_are_not_utilization():
    restarted = Outcome(TraceJob(1, 0, 100, 100, 2), start=0, end=400, restarts=1, lost=30)
    metrics = measure([restarted], 2)
    assert (metrics.utilization, metrics.daily_utilization_mean, metrics.work_lost) == (
        0.25,
        0.25,
        60,
    )
