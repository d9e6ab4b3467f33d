"""Task numbers, kept as ranges so that a million of them cost no more than ten."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from queues.errors import Refused

MAX_TASKS = 10_000_000
MAX_NUMBER = 10**9
MAX_INTERLEAVED = 100_000  # ranges that overlap are merged number by number
EXAMPLES = "Try 0-99, 1,5,9, 0-99:3, or 0-9999%50 for 50 at a time."


class Numbers:
    """An array's task numbers, in rising order. A number's *place* is its index in that order."""

    def __init__(self, ranges: Iterable[range]) -> None:
        self.ranges = list(ranges)
        self._firsts = [0, *accumulate(map(len, self.ranges))]

    @classmethod
    def parse(cls, text: str) -> tuple[Numbers, int | None]:
        """The numbers in `0-99:3,200%5`, and how many may run at once."""
        listed, percent, at_once = "".join(text.split()).strip("[]").partition("%")
        if percent and not re.fullmatch(r"0*[1-9][0-9]{0,8}", at_once):
            raise Refused(f"after the % of an array comes a count of 1 or more. {EXAMPLES}")
        ranges = sorted(map(_parse_range, listed.split(",")), key=lambda found: found.start)
        total = sum(map(len, ranges))
        if total > MAX_TASKS:
            raise Refused(f"an array has at most {MAX_TASKS:,} tasks, not {total:,}. Split it.")
        if any(left[-1] >= right.start for left, right in pairwise(ranges)):
            if total > MAX_INTERLEAVED:
                raise Refused("the array's ranges overlap. List each task once, in rising order.")
            ranges = [range(*span) for span in Spans.of(n for part in ranges for n in part).spans]
        return cls(ranges), int(at_once) if percent else None

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, place: int) -> int:
        part = bisect_right(self._firsts, place) - 1
        return self.ranges[part][place - self._firsts[part]]

    def place(self, number: int) -> int | None:
        part = bisect_right(self.ranges, number, key=lambda found: found.start) - 1
        if part < 0 or number not in self.ranges[part]:
            return None
        return self._firsts[part] + self.ranges[part].index(number)

    def format(self, places: Spans) -> str:
        """The numbers at these places, in the form that `parse` reads."""
        words = []
        for start, stop in places.spans:
            for part in range(bisect_right(self._firsts, start) - 1, len(self.ranges)):
                first = self._firsts[part]
                if first >= stop:
                    break
                words.append(_format_range(self.ranges[part][max(start - first, 0) : stop - first]))
        return ",".join(words)

    def __str__(self) -> str:
        return ",".join(map(_format_range, self.ranges))


def _parse_range(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15})(?::([0-9]{1,15}))?)?", text)
    if not match:
        raise Refused(f"{text[:40]!r} is not a task number or a range. {EXAMPLES}")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise Refused(f"the range {text} runs backwards. Try {last}-{first}.")
    if not step:
        raise Refused(f"the range {text} has a step of 0. {EXAMPLES}")
    if last > MAX_NUMBER:
        raise Refused(f"task numbers go up to {MAX_NUMBER:,}, not {last:,}. Use smaller ones.")
    return range(first, last + 1, step)


def _format_range(numbers: range) -> str:
    if len(numbers) == 1:
        return str(numbers[0])
    return f"{numbers[0]}-{numbers[-1]}" + (f":{numbers.step}" if numbers.step > 1 else "")


class Spans:
    """A set of integers, as sorted half-open spans that do not touch."""

    def __init__(self, spans: Iterable[Iterable[int]] = ()) -> None:
        self.spans: list[list[int]] = []
        for start, stop in sorted(map(list, spans)):
            if self.spans and start <= self.spans[-1][1]:
                self.spans[-1][1] = max(stop, self.spans[-1][1])
            elif start < stop:
                self.spans.append([start, stop])

    @classmethod
    def of(cls, members: Iterable[int]) -> Spans:
        return cls((member, member + 1) for member in members)

    def __or__(self, other: Spans) -> Spans:
        return Spans(self.spans + other.spans)

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    def __bool__(self) -> bool:
        return bool(self.spans)

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.spans:
            yield from range(start, stop)

    def _around(self, member: int) -> int:
        return bisect_right(self.spans, member, key=lambda span: span[0]) - 1

    def __contains__(self, member: int) -> bool:
        at = self._around(member)
        return at >= 0 and member < self.spans[at][1]

    def add(self, member: int) -> None:
        at = self._around(member)
        near = slice(max(at, 0), at + 2)
        self.spans[near] = Spans([*self.spans[near], [member, member + 1]]).spans

    def discard(self, member: int) -> bool:
        """Whether it was a member."""
        if member not in self:
            return False
        at = self._around(member)
        start, stop = self.spans[at]
        self.spans[at : at + 1] = Spans([(start, member), (member + 1, stop)]).spans
        return True
