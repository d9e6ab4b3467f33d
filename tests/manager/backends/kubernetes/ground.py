"""Where the contract suite finds the Kubernetes backend."""

from contextlib import contextmanager

import pytest

from manager.backends.kubernetes.backend import KubernetesBackend
from manager.backends.kubernetes.settings import KubernetesSettings
from tests.cluster import KUBECONFIG, Cluster
from tests.manager.backends.rig import Ground


@contextmanager
def ground(_folder, **changes):
    with Cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", KUBECONFIG)
        settings = KubernetesSettings(**cluster.settings(**changes))
        yield Ground(make=lambda: KubernetesBackend(settings), work=cluster.shared)
