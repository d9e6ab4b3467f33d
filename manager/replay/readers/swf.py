"""The Standard Workload Format: 18 numbers to a line, with -1 for unknown."""

import re
from collections.abc import Iterable
from sys import intern

from manager.replay.readers import cells
from manager.replay.readers.source import bad_line, quoted
from manager.replay.records import TraceJob
from manager.replay.trace import Trace
from manager.units import MAX_SECONDS

FIELDS = 18
COMMENT = (";", "#", '";')
_PLAIN = " -10234567.89\t\n"
_LATEST = 10**11


def is_row(line: str) -> bool:
    """Whether a line is meant as a job, even a damaged one, rather than as a title."""
    fields = _split(line)
    numeric = [re.fullmatch(r"-?[\d.,]+", field) is not None for field in fields]
    return not line.lstrip().startswith(COMMENT) and sum(numeric) > max(4, len(fields) / 2)


def is_whole_row(line: str) -> bool:
    return is_row(line) and len(_split(line)) == FIELDS


def read_header(lines: Iterable[str], trace: Trace) -> None:
    stated = {
        key.lower(): int(value)
        for line in lines
        for key, value in re.findall(
            r"(?i)^\W*(maxprocs|maxnodes|unixstarttime)[\s:=;,\"]+(\d{1,12})\b", line
        )
    }
    trace.size = stated.get("maxprocs") or stated.get("maxnodes") or None
    trace.origin = stated.get("unixstarttime", 0)


def read_jobs(path: str, lines: Iterable[str], first_line: int, trace: Trace) -> None:
    add, skipped = trace.jobs.append, trace.tally.skipped
    submit: float
    run: float
    request: float
    for line_number, line in enumerate(lines, first_line):
        fields = line.split()
        # Nearly every line is whole numbers and spaces, and is read without a Python call.
        try:
            if len(fields) != FIELDS or line.strip(_PLAIN):
                raise ValueError
            job, submit, run = int(fields[0]), int(fields[1]), int(fields[3])
            size, request, memory = int(fields[7]), int(fields[8]), int(fields[9])
            if size <= 0:
                size = int(fields[4])
        except ValueError:
            fields = _split(line)
            if not fields or line.lstrip().startswith(COMMENT):
                continue
            values = _numbers(path, line_number, fields)
            job, submit, run, request = int(values[0]), values[1], values[3], values[8]
            size, memory = round(values[7] if values[7] > 0 else values[4]), int(values[9])
        if submit > _LATEST or run > MAX_SECONDS or request > MAX_SECONDS:
            raise bad_line(path, line_number, "a time is too large to be in seconds")
        if submit < 0:
            skipped["no submit time"] += 1
        elif run <= 0:
            skipped["no run time"] += 1
        elif size <= 0:
            skipped["no size"] += 1
        else:
            estimate = request if request > 0 else None
            record = TraceJob(
                job, submit, run, estimate, size, intern(fields[11]), intern(fields[14])
            )
            record.group = intern(fields[12])
            if memory > 0:
                record.memory_mib = memory * size // 1024
            add(record)


def _split(line: str) -> list[str]:
    """The fields of a line that may have been through a spreadsheet."""
    separators = r'[\s;"]+' if ";" in line or len(line.split()) >= FIELDS else r'[\s,"]+'
    return [field for field in re.split(separators, line.partition(" #")[0]) if field]


def _numbers(path: str, line_number: int, fields: list[str]) -> list[float]:
    if len(fields) != FIELDS:
        cause = "is the file cut off?" if len(fields) < FIELDS else "have two lines run together?"
        problem = f"{len(fields)} fields where SWF has {FIELDS} ({cause})"
        raise bad_line(path, line_number, problem)
    values = []
    for position, field in enumerate(fields, 1):
        try:
            value = cells.number(field)
        except ValueError as error:
            problem = f"field {position}, {quoted(field)}, {error}"
            raise bad_line(path, line_number, problem) from None
        values.append(-1 if value is None else value)
    return values
