"""The real perf, with the kernel's software events in the place of a processor's."""

import shutil

import pytest

from roofline.measure.counters import Event, can_count, profile_by_counters
from roofline.measure.program import Program
from tests.harness import PATIENCE_S, need


@pytest.fixture(autouse=True)
def perf():
    need(shutil.which("perf") and can_count(["task-clock"]), "perf, from apt's linux-perf")


def test_events_become_the_work_of_each_function(kernels):
    each_nanosecond = {"task-clock": Event(flops=4, width=32)}
    program = Program([kernels(), "naive", "400", "3"])
    hot = profile_by_counters(program, each_nanosecond, PATIENCE_S, lambda step: None).loops[0]
    assert hot.function == "naive"
    assert hot.rate(hot.flops) == pytest.approx(4, rel=0.25)
    assert hot.mix.wide == hot.flops


def test_an_event_that_the_processor_lacks_rules_counters_out():
    assert not can_count(["task-clock", "no_such_unit.no_such_event"])
