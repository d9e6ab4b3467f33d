"""Time `ridge replay` beside CQSim (EASY) and pyss (conservative), as whole processes.

    python benchmarks/replay_speed.py --cqsim CQSim --pyss pyss kth.swf.gz ctc.swf.gz

The peers are checkouts of SPEAR-UIC/CQSim and dinesh121991/pyss; pyss needs Python 2.7. Leave
one out to skip it. A trace needs a `; MaxProcs:` header, and jobs that all three read alike.
`--cori` adds a synthetic workload of that machine's size, beside a tenth of its jobs.
Figures are CPU seconds, and Ridgeline's is the median of runs before and after the peer's.
"""

import argparse
import gzip
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RIDGE = str(Path(sys.executable).with_name("ridge"))
CORI_JOBS, CORI_NODES = 2_350_000, 14_048


def cpu_seconds(command: list[str], folder: Path) -> tuple[float, str]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with (folder / "stdout").open("w+") as out:
        subprocess.run(command, cwd=folder, stdout=out, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        out.seek(0)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, out.read()


def ridgeline(trace: Path, backfill: str, jobs: int) -> float:
    command = [RIDGE, "replay", str(trace), "--backfill", backfill, "--json"]
    seconds, out = cpu_seconds(command, trace.parent)
    assert json.loads(out)["jobs"] == jobs, "Ridgeline left jobs out"
    return seconds


def cqsim(checkout: Path, trace: Path, jobs: int) -> float:
    # It reads and writes beside its source, so it runs from a copy.
    root = trace.parent / "cqsim"
    shutil.copytree(checkout / "src", root / "src")
    (root / "data/InputFiles").mkdir(parents=True)
    shutil.copy(trace, root / "data/InputFiles")
    # As shipped it spends most of its time on logs, so they are turned down and buffered.
    settings = root / "src/Config/config_sys.set"
    settings.write_text(settings.read_text().replace("debug_lvl=3", "debug_lvl=1"))
    # EASY, and every job rather than the first 8,000.
    options = ["-j", trace.name, "-n", trace.name, "-b", "1", "-R", str(jobs), "-I", "10000"]
    seconds, _ = cpu_seconds([sys.executable, "cqsim.py", *options], root / "src")
    finished = (root / f"data/Results/{trace.stem}.rst").read_text().count("\n")
    assert finished >= 0.99 * jobs, f"CQSim finished only {finished} of {jobs} jobs"
    return seconds


def pyss(checkout: Path, python: str, trace: Path, processors: int) -> float:
    options = ["--num-processors", str(processors), "--input-file", str(trace)]
    # Its own `main` is skipped wherever `time` is loaded at start-up, so it is called by name.
    program = f"import sys; sys.path[0] = {str(checkout / 'src')!r}; "
    program += "import run_simulator; run_simulator.main()"
    command = [python, "-O", "-B", "-c", program, *options, "--scheduler", "ConservativeScheduler"]
    return cpu_seconds(command, trace.parent)[0]


def compare(source: Path, folder: Path, args: argparse.Namespace) -> None:
    data = source.read_bytes()
    lines = (gzip.decompress(data) if source.suffix == ".gz" else data).decode().splitlines()
    header = [line for line in lines if line.startswith(";")]
    rows = [line for line in lines if line.strip() and not line.startswith(";")][: args.jobs]
    size = re.search(r"MaxProcs:\s*(\d+)", "\n".join(header))
    if size is None:
        sys.exit(f"error: {source} has no `; MaxProcs:` header. Add one.")
    trace = folder / "trace.swf"
    trace.write_text("\n".join([*header, *rows, ""]))
    peers = [
        ("easy", "CQSim", args.cqsim, lambda path: cqsim(path, trace, len(rows))),
        ("conservative", "pyss", args.pyss, lambda p: pyss(p, args.python2, trace, int(size[1]))),
    ]
    ridgeline(trace, "none", len(rows))
    for backfill, peer, checkout, run in peers:
        if checkout is None:
            continue
        ours = [ridgeline(trace, backfill, len(rows)) for _ in range(2)]
        theirs = run(checkout.resolve())
        median = statistics.median([*ours, ridgeline(trace, backfill, len(rows))])
        print(
            f"{source.name:16} {len(rows):7,} jobs  {backfill:12}  Ridgeline {median:6.2f} s  "
            f"{peer:5} {theirs:7.2f} s  ratio {theirs / median:5.1f}",
            flush=True,
        )


def scaling(jobs: int, folder: Path) -> None:
    seconds = []
    for count in jobs // 10, jobs:
        command = [RIDGE, "replay", "--synthetic", str(count), "--nodes", str(CORI_NODES), "--json"]
        seconds.append(cpu_seconds(command, folder)[0])
        peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(f"{count:9,} jobs on {CORI_NODES:,} nodes  {seconds[-1]:6.1f} s  {peak_mib:5.0f} MiB")
    print(f"ten times the jobs take {seconds[1] / seconds[0]:.1f} times as long", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--cqsim", type=Path)
    parser.add_argument("--pyss", type=Path)
    parser.add_argument("--python2", default="python2.7")
    parser.add_argument("--jobs", type=int, help="only the first so many, for a short run")
    parser.add_argument("--cori", action="store_true")
    args = parser.parse_args()
    if args.cori:
        with tempfile.TemporaryDirectory() as folder:
            scaling(args.jobs or CORI_JOBS, Path(folder))
    for source in args.traces:
        with tempfile.TemporaryDirectory() as folder:
            # An installed program has its bytecode, and so may all three here after a first run.
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            os.environ["PYTHONPYCACHEPREFIX"] = folder
            compare(source, Path(folder), args)


if __name__ == "__main__":
    main()
