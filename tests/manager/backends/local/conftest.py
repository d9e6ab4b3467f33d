import contextlib
import os

import pytest

from tests.harness import need
from tests.manager.backends.local.ground import ground
from tests.manager.backends.rig import Rig


@pytest.fixture
def local(tmp_path):
    """Makes a rig of the test's own, with settings."""
    with contextlib.ExitStack() as stack:

        def make(home=tmp_path / "home", **settings):
            return stack.enter_context(Rig(stack.enter_context(ground(tmp_path, **settings)), home))

        yield make


@pytest.fixture(scope="module", params=[True, False], ids=["cgroups", "affinity"])
def opened_rig(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    with ground(folder, cgroups=request.param) as made, Rig(made, folder / "home") as rig:
        yield rig


@pytest.fixture
def root():
    need(os.geteuid() == 0, "root, to run jobs as other users")
