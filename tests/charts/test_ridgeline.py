"""The chart on the real cluster, installed by the code behind `ridge cluster up`."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from cli.deployment import Deployment, trial_values
from manager.errors import RidgeError
from tests.cluster import BUSYBOX, KUBECONFIG, MANAGER_IMAGE
from tests.harness import PATIENCE_S, RIDGE, ROOT, eventually

pytestmark = pytest.mark.cluster

UID = 1234
CHART = ROOT / "charts/ridgeline"


class Release:
    def __init__(self, cluster):
        self.cluster, self.jobs = cluster, f"{cluster.namespace}-jobs"
        self.deployment = Deployment(Path(KUBECONFIG), cluster.namespace)
        self.work, store = cluster.shared / "work", cluster.shared / "store"
        for folder in (self.work, store):
            folder.mkdir()
            folder.chmod(0o777)
        self.values = trial_values(MANAGER_IMAGE, BUSYBOX, self.work, cluster.shared / "tools")
        self.values |= {"runAsUser": UID, "service": {}, "jobs": {"namespace": self.jobs}}
        cluster.offer_volume("ridgeline", store)

    def install(self):
        self.deployment.install(ROOT, self.values)

    def log_in(self):
        address = self.cluster.kubectl(
            "get", "service/ridgeline", "-o", "jsonpath={.spec.clusterIP}"
        )
        self.url = f"http://{address}:8420"
        self.env = os.environ | {"RIDGE_URL": self.url, "RIDGE_TOKEN": self.deployment.new_token()}

    def ridge(self, *words):
        options = {"env": self.env, "cwd": self.work, "stdin": subprocess.DEVNULL, "text": True}
        return subprocess.run([RIDGE, *words], capture_output=True, timeout=PATIENCE_S, **options)

    def job(self, job):
        def shown():
            with contextlib.suppress(json.JSONDecodeError):
                return json.loads(self.ridge("show", job, "--json").stdout)

        return eventually(shown, "the manager")


@pytest.fixture(scope="module")
def release(kubernetes):
    release = Release(kubernetes)
    try:
        release.install()
        release.log_in()
        yield release
    finally:
        kubernetes.run(
            "helm", "uninstall", "ridgeline", "-n", kubernetes.namespace, "--ignore-not-found"
        )
        kubernetes.kubectl(
            "delete", "namespace", release.jobs, "--wait=false", "--ignore-not-found"
        )


@pytest.mark.timeout(900)
def test_upgrade_and_loss_of_the_managers_pod_lose_nothing(release, kubernetes):
    script = "id -u; whoami; until [ -e end ]; do sleep 0.1; done; exit $((7 - RIDGE_RANK))"
    job = release.ridge("submit", "--", "sh", "-c", script).stdout.strip()
    held = release.ridge("submit", "--hold", "--", "ridge", "status").stdout.strip()
    eventually(lambda: release.job(job)["state"] == "running", "the job to run")

    release.values["config"]["server"] = {"url": release.url}  # the test cluster has no DNS
    release.install()
    assert release.job(job)["state"] == "running"
    kubernetes.kubectl("delete", "pods", "--all", "--wait=false")
    (release.work / "end").touch()
    eventually(lambda: release.job(job)["ended_at"], "the job to end")
    assert (release.job(job)["exit_code"], release.job(job)["restarts"]) == (7, 0)
    assert release.ridge("logs", job).stdout == f"{UID}\n{UID}\n"

    release.ridge("release", held)
    assert release.ridge("wait", held).returncode == 0, release.ridge("logs", held).stdout
    assert "resizing pods" in release.ridge("logs", held).stdout
    log = kubernetes.kubectl("logs", "deployment/ridgeline").splitlines()
    assert int(held) in [json.loads(line).get("job") for line in log]


def test_managers_rights_suffice_for_a_gang_and_reach_no_further(release, kubernetes):
    done = release.ridge("run", "--nodes", "2", "--", "sh", "-c", "echo $RIDGE_RANK")
    assert sorted(done.stdout.split()) == ["0", "1"], done.stderr
    manager = f"--as=system:serviceaccount:{kubernetes.namespace}:ridgeline"
    for wish in (["create", "pods"], ["get", "secrets", "-n", release.jobs], ["patch", "nodes"]):
        with pytest.raises(AssertionError, match="no"):
            kubernetes.kubectl("auth", "can-i", *wish, manager)


def test_api_server_accepts_every_optional_part(kubernetes):
    values = f"image=x,replicas=2,postgresql.enabled=true,jobs.namespace={kubernetes.namespace}"
    values += ",ingress.enabled=true,ingress.host=r.example,ingress.tlsSecret=t,secrets={ldap}"
    where = ["-n", kubernetes.namespace, "--set", f"{values},jobs.createNamespace=false"]
    objects = kubernetes.run("helm", "template", "other", CHART, *where)
    made = kubernetes.kubectl("create", "--dry-run=server", "-f", "-", input=objects)
    assert "statefulset" in made
    assert "ingress" in made


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": "x", "replica": 2}, "schema"),
        ({"image": "x", "replicas": 2}, "PostgreSQL"),
        ({}, "image"),
    ],
)
def test_bad_values_install_nothing(kubernetes, values, named):
    with pytest.raises(RidgeError, match=named):
        Deployment(Path(KUBECONFIG), kubernetes.namespace, "bad").install(ROOT, values)
