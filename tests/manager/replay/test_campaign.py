import csv
from pathlib import Path

import pytest


@pytest.fixture
def schedule(ridge):
    """Replays a table on four cores, and gives each job's start and end, and the JSON."""

    def run(table, *options):
        Path("trace.csv").write_text(table)
        answer = ridge("replay", "trace.csv", "--nodes", 4, *options, "--json", "--jobs-out", "out")
        rows = csv.DictReader(Path("out").read_text().splitlines())
        return {row["job_id"]: (float(row["start"]), float(row["end"])) for row in rows}, answer

    return run


def test_arrays_dependencies_and_begin_times(schedule):
    times, answer = schedule(
        "id,submit,run,cpus,array,after,begin_after\n"
        "1,0,10,1,1-3%2,,\n2,0,5,1,,1,\n3,0,5,1,,failure:1,\n4,0,5,1,,,1m\n5,90,5,1,,2 99,\n"
    )
    assert times == {
        "1_1": (0, 10),
        "1_2": (0, 10),
        "1_3": (10, 20),
        "2": (20, 25),
        "4": (60, 65),
        "5": (90, 95),
    }
    assert answer["skipped_by_reason"] == {"could never start": 1}
    assert answer["altered_by_reason"]["does not wait for a job that is not replayed"] == 1


def test_a_meta_queue_holds_its_allocation_until_it_has_been_idle(schedule):
    times, _ = schedule(
        "id,submit,run,request,cpus,meta_queue_idle,inside\n"
        "1,0,,1h,4,30,\n2,1,10,20,3,,1\n3,1,10,20,3,,1\n4,2,5,20,1,,\n"
    )
    assert times == {"2": (1, 11), "3": (11, 21), "4": (51, 56)}


def test_an_elastic_job_gives_tasks_up_to_a_higher_band(schedule):
    times, answer = schedule(
        "id,submit,run,cpus,array,min_tasks,band\n1,0,1000,1,1-4,1,\n2,100,50,1,1-2,2,Highest\n"
    )
    assert times["2_1"] == times["2_2"] == (100, 150)
    assert (answer["restarts"], answer["work_lost"]) == (2, 200)


@pytest.mark.parametrize("delay", [0, 1])
def test_a_reservation_keeps_out_all_but_its_group(schedule, delay):
    times, _ = schedule(
        f"id,submit,run,cpus,group,begin_after\n1,0,50,1,a,\n2,0,200,1,a,\n3,0,200,1,b,{delay}\n",
        *("--reserve", "from=100,for=5m,group=b"),
    )
    assert (times["1"][0], times["2"][0]) == (0, 400)
    assert times["3"][0] == delay


def test_a_bad_range_gets_its_line(ridge):
    Path("trace.csv").write_text("submit,run,cpus,array\n0,5,1,9-1\n")
    assert "line 2: array '9-1'" in ridge("replay", "trace.csv", "--nodes", 4, fails=True)
