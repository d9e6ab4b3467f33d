"""The ceilings against likwid-bench's, and FLOP counts and bands against known programs.

    python benchmarks/ceilings_and_counts.py [--short]

Needs likwid, gcc and valgrind. `--short` takes fewer turns and leaves NumPy out.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import roofline
from roofline.processor import this_processor

ROOT = Path(__file__).resolve().parent.parent
VECTORS = ["-O3", "-march=x86-64-v3"]
KERNELS = ROOT / "tests/roofline/kernels.c"
EXAMPLE = ROOT / "examples/roofline"
# A name, a source, its options and its arguments, and the FLOPs that it does.
PROGRAMS = [
    ("triad", KERNELS, ["-O2"], "triad 4000000 10", 2 * 4_000_000 * 10),
    ("stencil", KERNELS, VECTORS, "stencil 2000 5", 4 * 1998**2 * 5),
    ("naive product", KERNELS, ["-O2"], "naive 400 1", 2 * 400**3),
    ("blocked product", KERNELS, VECTORS, "blocked 384 1", 2 * 384**3),
    ("example, before", EXAMPLE / "before.c", ["-O2"], "", 2 * 384**3),
    ("example, after", EXAMPLE / "after.c", VECTORS, "", 2 * 384**3),
]
NUMPY = "import numpy; a = numpy.ones((1000, 1000)); a @ a"
# Each of likwid-bench's runs is one average, so it gets several for each of our turns.
PEER_RUNS = 4


def likwid(kernel: str, size: str, iterations: int, unit: str) -> float:
    command = ["likwid-bench", "-t", kernel, "-W", f"N:{size}:1", "-i", str(iterations)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(re.findall(rf"{unit}:\s+([\d.]+)", output)[0]) / 1000


def compare_ceilings(turns: int) -> None:
    vectors = "avx512" if this_processor().vector_bits == 512 else "avx"
    ours: dict[str, list[float]] = {"FMA peak, GFLOP/s": [], "DRAM, GB/s": []}
    theirs: dict[str, list[float]] = {name: [] for name in ours}
    fma, dram = ours
    for _ in range(turns):
        machine = roofline.measure_machine(cores=1)
        ours[fma].append(machine.compute["vector_fma_dp"])
        ours[dram].append(machine.memory["DRAM"])
        for _ in range(PEER_RUNS):
            theirs[fma].append(likwid(f"peakflops_{vectors}_fma", "16kB", 5000, "MFlops/s"))
            theirs[dram].append(likwid(f"stream_{vectors}_fma", "400MB", 2, "MByte/s"))
    print(f"{machine.name}, one core, best of {turns} turns")
    print(f"{'':20}{'ours':>8}{'likwid':>8}{'ratio':>8}")
    for name in ours:
        mine, peer = max(ours[name]), max(theirs[name])
        print(f"{name:20}{mine:8.1f}{peer:8.1f}{mine / peer:8.2f}", flush=True)


def check_programs(folder: str, with_numpy: bool) -> None:
    runs = []
    for number, (name, source, options, arguments, flops) in enumerate(PROGRAMS):
        program = f"{folder}/{number}"
        subprocess.run(["gcc", "-g", "-pthread", *options, source, "-o", program], check=True)
        runs.append((name, [program, *arguments.split()], flops))
    if with_numpy:
        runs.append(("NumPy's product", [sys.executable, "-c", NUMPY], 2 * 1000**3))
    print(f"\n{'':20}{'FLOP error':>11}{'hot loop, ms':>14}{'score':>7}  band")
    for name, command, flops in runs:
        found = roofline.profile_cpu(command)
        error, hottest_ms = found.flops / flops - 1, found.loops[0].seconds * 1000
        print(
            f"{name:20}{error:11.2%}{hottest_ms:14.1f}{found.score:7.2f}  {found.band}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    short = parser.parse_args().short
    compare_ceilings(turns=2 if short else 5)
    with tempfile.TemporaryDirectory() as folder:
        check_programs(folder, with_numpy=not short)


if __name__ == "__main__":
    main()
