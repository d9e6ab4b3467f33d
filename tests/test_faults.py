import os

import pytest

from benchmarks import faults
from tests.harness import need


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_short_fault_run_loses_and_repeats_nothing(store, postgres):
    need(os.geteuid() == 0 and faults.FAKETIME, "root, and libfaketime")
    wrong, done = faults.run(jobs=200, kills=2, store=store, seed=1)
    assert (done["acknowledged"], {name for name, count in wrong.items() if count}) == (200, set())
    assert done["refusals by status"].keys() == {503}
