"""Tables for people and JSON for programs. Users' text is shown as text, never obeyed."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Sequence

NOTHING = "-"
_GAP = "  "
_INDENT = "    "
_NARROWEST_LAST_COLUMN = 36
_BOLD, _DIM, _RED, _GREEN, _YELLOW, _BLUE, _MAGENTA = "1", "2", "31", "32", "33", "34", "35"
_STATE_COLOURS = {
    word: colour
    for colour, words in {
        _GREEN: "running busy full",
        _YELLOW: "pending held starting stopping draining drained",
        _MAGENTA: "suspended",
        _BLUE: "completed idle",
        _RED: "failed timeout preempted down",
        _DIM: "cancelled",
    }.items()
    for word in words.split()
}


def plain(value: object) -> str:
    """`value` on one line, with control characters spelt out."""
    text = NOTHING if value is None or value == "" else str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_json(data: object) -> None:
    # Indenting takes Python's slow encoder, and only a person gains from it.
    print(json.dumps(data, indent=2 if sys.stdout.isatty() else None))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], cut: bool = True
) -> None:
    """Put long text last: in a terminal it is cut to fit, or gets a line of its own."""
    columns = os.get_terminal_size().columns if cut and sys.stdout.isatty() else None
    print("\n".join(table(headings, rows, columns)))


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], columns: int | None = None
) -> list[str]:
    """A heading that starts with `>` aligns right. A column called STATE is coloured."""
    names = [heading.removeprefix(">") for heading in headings]
    cells = [[plain(name) for name in names], *([plain(value) for value in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    room = columns - sum(widths[:-1]) - len(_GAP) * len(widths) if columns else widths[-1]
    coloured = _uses_colour()
    lines = []
    for *row, last in cells:
        parts = []
        if columns and len(last) > room:
            if room >= _NARROWEST_LAST_COLUMN:
                last = shortened(last, room)
            else:
                last = f"\n{_INDENT}{shortened(last, columns - len(_INDENT))}"
        for heading, width, cell in zip(headings, widths, [*row, last], strict=True):
            padding = " " * (width - _width(cell))
            if coloured and heading == "STATE" and cell in _STATE_COLOURS:
                cell = _paint(cell, _STATE_COLOURS[cell])
            parts.append(padding + cell if heading.startswith(">") else cell + padding)
        lines.append(_GAP.join(parts).rstrip())
    return [bold(lines[0]), *lines[1:]]


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """One labelled value to a line. Those that are None or empty are left out."""
    shown = [(plain(label), plain(value)) for label, value in fields if value not in (None, "")]
    width = max((len(label) for label, _ in shown), default=0)
    for label, value in shown:
        print(f"{bold(label.ljust(width))}{_GAP}{value}")


def note(message: str) -> None:
    """Tell the person something, and keep stdout for the result."""
    print(plain(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


def local_time(moment: str | None) -> str | None:
    """An ISO 8601 time in the user's zone, without the date if that is today."""
    from datetime import date, datetime

    if moment is None:
        return None
    local = datetime.fromisoformat(moment).astimezone()
    return local.strftime("%H:%M:%S" if local.date() == date.today() else "%Y-%m-%d %H:%M")


def bold(text: str) -> str:
    return _paint(text, _BOLD) if _uses_colour() else text


def _paint(text: str, code: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m"


def _uses_colour() -> bool:
    return (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)

    from unicodedata import combining, east_asian_width

    return sum(0 if combining(char) else 1 + (east_asian_width(char) in "WF") for char in text)
