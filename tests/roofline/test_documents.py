import json
from dataclasses import asdict

import pytest

from roofline import Gpu, Machine, Profile, RooflineError, from_json, rate
from tests.roofline.samples import MACHINE, loop, profile


def test_results_come_back_from_their_json():
    rated = rate(profile(loop(2, asked=16, L2=85)), MACHINE)
    assert from_json(Profile, json.dumps(asdict(rated))) == rated
    assert from_json(Machine, json.dumps(asdict(MACHINE))) == MACHINE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Invalid JSON"),
        ("[" * 100_000, "recursion"),
        (" " * 2**23, "larger than"),
        ('{"compute": {"fma_sp": 1}}', "memory"),
        ('{"compute": {"fma_sp": NaN}, "memory": {"DRAM": 1}}', "not finite"),
        ('{"compute": {"fma_sp": -1}, "memory": {"DRAM": 1}}', "negative"),
        ('{"compute": {"fma_sp": 0}, "memory": {"DRAM": 1}}', "none may be 0"),
        ('{"compute": {"peak": 1}, "memory": {"DRAM": 1}}', "_dp or _sp"),
    ],
    ids=lambda value: value[:12],
)
def test_ceilings_that_cannot_score_are_refused(text, cause):
    with pytest.raises(RooflineError, match=cause):
        from_json(Gpu, text)
