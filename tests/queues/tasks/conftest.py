import pytest

from tests.queues.tasks.simulation import Sim


@pytest.fixture
def cluster():
    return Sim
