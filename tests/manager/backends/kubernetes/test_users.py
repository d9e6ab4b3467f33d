"""A job of a user whom its image does not know, and who is not root."""

import os

import pytest

from manager.backends.protocol import NodeSeen
from tests.cluster import BASE_IMAGE
from tests.harness import need
from tests.manager.backends.kubernetes.ground import ground
from tests.manager.backends.rig import Rig

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    need(os.getuid() == 0, "root, to read what other users' jobs write")
    folder = tmp_path_factory.mktemp("users")
    with ground(folder, image=BASE_IMAGE, host_network=True) as found, Rig(found, folder) as rig:
        yield rig


def test_mpirun_reaches_every_node_as_the_user_also_on_the_hosts_network(rig):
    hosts = tuple(sorted({one.node.name for one in rig.reports if isinstance(one, NodeSeen)})[-2:])
    line = "mpirun sh -c 'echo $(hostname) $(id -un) $(id -Gn) $MINE'"
    ended = rig.run(line, hosts=hosts, memory_mib=512, environment={"MINE": "kept"})
    lines = sorted(rig.output(ended.attempt).splitlines())
    assert lines == [f"{host} ada ada climate kept" for host in hosts]


def test_root_job_can_change_its_image_and_its_output_is_its_owners(rig):
    ended = rig.run(
        "touch /usr/mine && id -u; ls /var/run/secrets 2>&-; unshare -m true", root=True
    )
    assert rig.output(ended.attempt).splitlines()[0] == "0"
    assert "kubernetes.io" not in rig.output(ended.attempt)
    assert "not permitted" in rig.output(ended.attempt)
    status = (rig.work / f"{ended.attempt.job}.out").stat()
    assert (status.st_uid, status.st_mode & 0o777) == (rig.account.uid, 0o600)
