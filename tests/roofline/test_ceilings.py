import mmap
import struct

import pytest

from roofline.ceilings import kernels
from roofline.ceilings.cpu import measure_cores
from roofline.processor import this_processor, usable_cores


def test_every_ceiling_is_measured():
    ceilings = measure_cores(this_processor(), usable_cores()[:2], rounds=1)
    kinds = {f"{kind}_{size}" for kind in ("scalar", "vector") for size in ("sp", "dp")}
    assert kinds | {"integer"} <= ceilings.compute.keys()
    assert {"L1", "L2", "DRAM"} <= ceilings.memory.keys()
    assert min([*ceilings.compute.values(), *ceilings.memory.values()]) > 0


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_the_triad_sweeps_exactly_the_bytes_that_it_is_credited_with(bits):
    if bits > this_processor().vector_bits:
        pytest.skip(f"needs {bits}-bit vectors")
    memory, page = mmap.mmap(-1, 3 * mmap.PAGESIZE), mmap.PAGESIZE
    memory[2 * page :] = struct.pack("d", 7) * (page // 8)
    streams = [kernels.address_of(memory) + n * page for n in range(3)]
    kernels.triad(bits)(1, streams, page // 2)
    assert memory[:page] == struct.pack("d", 7) * (page // 16) + bytes(page // 2)
