import time

import pytest

from manager.service.clock import Clock


@pytest.mark.parametrize("jump", [86400, -86400])
def test_a_jump_of_the_wall_clock_is_made_up_slowly(monkeypatch, jump):
    wall, monotonic = 1e9, 50.0
    monkeypatch.setattr(time, "time", lambda: wall)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic)
    clock = Clock()
    wall, monotonic = wall + 100 + jump, monotonic + 100
    assert clock.now() - 1e9 == (102 if jump > 0 else 98)
    wall, monotonic = wall + 1e7, monotonic + 1e7
    assert clock.now() == wall
