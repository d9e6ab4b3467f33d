HOUR = 3600


def keep_busy(sim, hours, **job):
    """Normal jobs arrive faster than they can run."""
    for _ in range(hours):
        for _ in range(5):
            sim.submit(runs="1h", time="1h", **job)
        sim.advance("1h")


def test_longtime_job_is_promoted_after_eight_hours_and_runs_for_four(cluster):
    sim = cluster()
    sim.submit(cpus=4, runs="30m")
    long = sim.submit(queue="longtime", cpus=4)
    keep_busy(sim, 9, cpus=4)
    assert (long.queue, long.state, sim.starts[long.id]) == ("normal", "running", 8.5 * HOUR)
    sim.advance("3h30m")
    assert (long.queue, long.state) == ("longtime", "suspended")


def test_suspended_job_is_promoted_too_and_so_finishes(cluster):
    sim = cluster()
    long = sim.submit(queue="longtime", cpus=4, runs="7h")
    keep_busy(sim, 24, cpus=4)
    assert (long.state, long.restarts) == ("completed", 0)


def test_promoted_job_suspends_another_but_restarts_none(cluster):
    sim = cluster(nodes=1, gpus=1)
    sim.submit(cpus=4, runs="3h")
    holder = sim.submit(queue="longtime", cpus=4, gpus=1)
    wants_cores = sim.submit(queue="longtime", cpus=4, runs="1h")
    wants_gpu = sim.submit(queue="longtime", gpus=1)
    sim.advance("8h")
    assert (holder.state, wants_cores.state) == ("suspended", "running")
    sim.advance("2h")
    assert (holder.state, holder.restarts, wants_gpu.state) == ("running", 0, "pending")


def test_promoted_jobs_hold_a_quarter_oldest_first_while_normal_jobs_wait(cluster):
    sim = cluster(cpus=16)
    keep_busy(sim, 1, cpus=8)
    backlog = [sim.submit(queue="longtime", cpus=2, mem="1M") for _ in range(8)]
    keep_busy(sim, 9, cpus=4)
    assert [job.state for job in backlog] == ["running"] * 2 + ["pending"] * 6
    assert "older promoted jobs" in sim.reason(backlog[2])


def test_one_promoted_job_may_run_however_wide(cluster):
    sim = cluster()
    keep_busy(sim, 1, cpus=4)
    first, second = (sim.submit(queue="longtime", cpus=2, mem="1M") for _ in range(2))
    keep_busy(sim, 9, cpus=1)
    assert (first.state, second.state) == ("running", "pending")


def test_cap_is_lifted_when_no_normal_job_waits(cluster):
    sim = cluster()
    hog = sim.submit(queue="longtime", cpus=4)
    backlog = [sim.submit(queue="longtime") for _ in range(4)]
    sim.advance("8h")
    assert hog.state == "suspended"
    assert {(job.queue, job.state) for job in backlog} == {("normal", "running")}


def test_cap_leaves_no_node_idle(cluster):
    sim = cluster(cpus=9, gpus=1)
    sim.submit(queue="longtime", gpus=1, mem="1G", protected=True)
    sim.submit(queue="longtime", cpus=8, mem="15G", protected=True, runs="9h")
    backlog = [sim.submit(queue="longtime", cpus=2, mem="1G") for _ in range(3)]
    sim.submit(gpus=1, mem="1G")
    sim.advance("9h")
    assert {job.state for job in backlog} == {"running"}
    assert [job.queue for job in backlog] == ["normal", "longtime", "longtime"]
