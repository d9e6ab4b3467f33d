import functools

import pytest

from tests.roofline.samples import build


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    """Gives the path of `kernels.c`, built with some options."""
    return functools.cache(lambda *options: build(tmp_path_factory.mktemp("kernels"), *options))
