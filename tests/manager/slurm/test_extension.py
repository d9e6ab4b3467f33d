"""How tasks and partitions become nodes and queues."""

import pytest

from tests.harness import LiveManager

CONFIG = """
backend = "simulated"
[simulated]
nodes = 4
cpus = 16
memory = "64G"
[simulated.groups.fat]
nodes = 2
cpus = 32
memory = "1T"
gpus = 4
[slurm]
tmp_disk = "100G"
[slurm.partitions.bigmem]
queue = "longtime"
node_group = "fat"
[slurm.partitions.thin]
node_group = "node"
"""


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    with LiveManager(tmp_path_factory.mktemp("slurm"), CONFIG) as manager:

        def post(options, **fields):
            pairs = (option.split("=") for option in options.split())
            labels = {f"slurm.{name}": value for name, value in pairs}
            body = {"command": ["true"], "hold": True, "labels": labels} | fields
            return manager.api.post("/jobs", json=body).json()

        yield post


@pytest.mark.parametrize(
    ("options", "nodes", "cpus", "gpus"),
    [
        ("ntasks=8 cpus-per-task=4", 1, 32, 0),
        ("ntasks=8 cpus-per-task=4 partition=thin", 2, 16, 0),
        ("ntasks=80", 5, 16, 0),
        ("ntasks=5 nodes=2", 2, 3, 0),
        ("ntasks=6 ntasks-per-node=2", 3, 2, 0),
        ("ntasks=8 mem-per-cpu=16384 partition=thin", 2, 4, 0),
        ("gpus=8 cpus-per-gpu=2", 2, 8, 4),
        ("ntasks=3 gpus-per-task=1", 1, 3, 3),
        ("gpus-per-node=2 ntasks-per-gpu=2", 1, 4, 2),
    ],
)
def test_tasks_take_the_fewest_nodes_that_hold_them(submit, options, nodes, cpus, gpus):
    job = submit(options)
    assert (job["nodes"], job["cpus"], job["gpus"]) == (nodes, cpus, gpus)


def test_what_the_request_says_outright_stands(submit):
    job = submit("ntasks=2 mem-per-cpu=100 partition=bigmem", cpus=5, queue="normal")
    assert (job["cpus"], job["memory_mib"], job["queue"]) == (5, 500, "normal")


def test_a_partition_is_a_queue_and_a_group_of_nodes(submit):
    job = submit("partition=bigmem mem=0")
    assert (job["queue"], job["memory_mib"]) == ("longtime", 2**20)


def test_an_account_that_is_no_group_is_named_in_a_warning(submit):
    assert any(
        "--account=nobodys has no effect" in w for w in submit("account=nobodys")["warnings"]
    )


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("partition=bigmen", "Did you mean bigmem?"),
        ("tmp=200000", "100G of local disk"),
        ("ntasks=many", "whole number"),
        ("ntasks=999999999 cpus-per-task=999999999", "more than any machine"),
    ],
)
def test_what_cannot_be_had_is_refused(submit, options, why):
    assert why in submit(options)["detail"]
