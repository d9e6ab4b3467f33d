"""Each file in `formats` was written by a release, and must open whole. Never write one anew."""

import shutil
from pathlib import Path

import pytest

from tests.harness import LiveManager

DATABASES = sorted(Path(__file__).with_name("formats").glob("*.db"))


@pytest.mark.parametrize("database", DATABASES, ids=lambda path: path.stem)
def test_a_released_database_opens_and_its_jobs_go_on(database, tmp_path):
    live = LiveManager(tmp_path, 'backend = "simulated"')
    shutil.copyfile(database, live.home / "ridge.db")
    with live:
        jobs = {job["name"]: job for job in live.get("/jobs")["jobs"]}
        ended = {name: job["exit_code"] for name, job in jobs.items() if job["ended_at"]}
        assert ended == {"done": 0, "failed": 1, "swept": 0}
        assert jobs["done"]["labels"] == {"project": "ice"}
        assert live.get(f"/jobs/{jobs['done']['id']}/request")["environment"] == {"SEED": "7"}
        assert live.history(jobs["failed"]["id"])[-1]["message"] == "Exited with code 1."
        assert [found["name"] for found in live.get("/reservations")] == ["upgrade"]
        assert "small" in [found["name"] for found in live.get("/templates")]

        live.post(f"/jobs/{jobs['held']['id']}/release")
        for name in ("held", "dependent", "array", "meta"):
            assert live.until(jobs[name]["id"])["state"] == "completed"
        assert live.job(jobs["array"]["id"])["tasks"]["counts"] == {"completed": 5}
        assert live.job(jobs["meta"]["id"])["tasks"]["counts"] == {"completed": 1}
        running = live.until(jobs["running"]["id"], "running")["id"]
        live.post(f"/jobs/{running}/signal", signal="KILL")
        assert live.until(running)["state"] == "failed"
