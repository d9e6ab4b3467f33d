import pytest

from queues import Policy
from tests.queues.simulation import Simulation, node


@pytest.fixture
def cluster():
    """Makes simulations, and checks every invariant of each when the test is over."""
    made = []

    def make(nodes=1, cpus=4, memory="16G", gpus=0, closes_at=None, **policy):
        if isinstance(nodes, int):
            nodes = [node(f"n{number + 1}", cpus, memory, gpus) for number in range(nodes)]
        made.append(Simulation(nodes, Policy(**policy), closes_at=closes_at))
        return made[-1]

    yield make
    for simulation in made:
        simulation.check()
