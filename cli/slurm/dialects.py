"""`#PBS` and `#BSUB` lines, which sbatch honours too, as the options that mean the same."""

from __future__ import annotations

from collections.abc import Iterator

from cli.slurm.arguments import Option, listed
from cli.slurm.script import Script, split_words

_LAST_COMMAND = 100  # unlike #SBATCH, these count until so many commands have gone by
_PBS = {
    "-A": "account", "-d": "chdir", "-e": "error", "-J": "array", "-M": "mail-user",
    "-N": "job-name", "-o": "output", "-q": "partition", "-t": "array",
}  # fmt: skip
_BSUB = {
    "-cwd": "chdir", "-e": "error", "-J": "job-name", "-M": "mem-per-cpu", "-m": "nodelist",
    "-n": "ntasks", "-o": "output", "-q": "partition",
}  # fmt: skip
_PBS_RESOURCES = {
    "file": "tmp", "mem": "mem", "mpiprocs": "ntasks-per-node", "naccelerators": "gpus-per-node",
    "ncpus": "mincpus", "ngpus": "gpus-per-node", "gpus": "gpus-per-node", "nodes": "nodes",
    "pmem": "mem-per-cpu", "ppn": "ntasks-per-node", "procs": "ntasks", "select": "nodes",
    "walltime": "time",
}  # fmt: skip
_PBS_MAIL = {"a": "FAIL", "b": "BEGIN", "e": "END", "n": "NONE"}


def foreign_directives(script: Script) -> list[Option]:
    options: list[Option] = []
    commands = 0
    for number, line in enumerate(script.text.split("\n"), 1):
        commands += not line.startswith("#")
        if commands > _LAST_COMMAND:
            break
        mark = next((mark for mark in ("#PBS", "#BSUB") if line.startswith(mark)), None)
        if mark is None:
            continue
        place = script.place(number)
        for flag, value in _pairs(split_words(line.removeprefix(mark), place)):
            for name, text in (_pbs if mark == "#PBS" else _bsub)(flag, value):
                if name:
                    options.append(Option(name, text, place))
                else:
                    script.warnings.append(f"{place}: {mark} {text} has no effect.")
    return options


def _pairs(words: list[str]) -> Iterator[tuple[str, str]]:
    while words:
        flag = words.pop(0)
        yield flag, words.pop(0) if words and not words[0].startswith("-") else ""


def _pbs(flag: str, value: str) -> Iterator[tuple[str | None, str | None]]:
    """A name of None marks what has no counterpart."""
    if flag in _PBS:
        yield _PBS[flag], value
    elif flag == "-l":
        for item in listed(value):
            for part in [item] if item.startswith("walltime") else item.split(":"):
                key, equals, amount = part.partition("=")
                if key in _PBS_RESOURCES:
                    yield _PBS_RESOURCES[key], amount
                else:
                    yield (None, f"-l {part}") if equals else ("constraint", key)
    elif flag == "-m":
        yield "mail-type", ",".join(_PBS_MAIL.get(letter, letter) for letter in value)
    elif flag == "-W" and value.startswith("depend="):
        yield "dependency", value.removeprefix("depend=")
    elif flag in ("-v", "-V"):
        yield "export", f"ALL,{value}"
    elif flag == "-h":
        yield "hold", None
    elif (flag, value) != ("-j", "oe"):  # one file for both streams is the default here
        yield None, f"{flag} {value}".strip()


def _bsub(flag: str, value: str) -> Iterator[tuple[str | None, str | None]]:
    if flag in _BSUB:
        yield _BSUB[flag], value
    elif flag == "-W":
        yield "time", f"{value}:00" if ":" in value else value  # LSF counts [hours:]minutes
    elif flag == "-x":
        yield "exclusive", None
    else:
        yield None, f"{flag} {value}".strip()
