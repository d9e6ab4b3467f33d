from itertools import pairwise

import pytest

from roofline import band, head_start

CURVES = ["linear", "parabolic", "exponential"]


@pytest.mark.parametrize(
    ("score", "name"),
    [(0, "poor"), (0.349, "poor"), (0.35, "good"), (0.599, "good"), (0.6, "excellent")],
)
def test_a_band_starts_at_its_score(score, name):
    assert band(score) == name


@pytest.mark.parametrize("curve", CURVES)
def test_poor_code_earns_what_unmeasured_code_does(curve):
    assert head_start(0.34, curve, 3600) == pytest.approx(0)


@pytest.mark.parametrize("curve", CURVES)
def test_every_curve_is_convex_and_ends_at_the_bound(curve):
    seconds = [head_start(step / 100, curve, 3600) for step in range(101)]
    slopes = [after - before for before, after in pairwise(seconds)]
    assert all(0 <= before <= after + 1e-9 for before, after in pairwise(slopes))
    assert seconds[-1] == head_start(7, curve, 3600) == pytest.approx(3600)
