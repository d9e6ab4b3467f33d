import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queues import Refused
from queues.tasks.numbers import Numbers, Spans


@pytest.mark.parametrize(
    ("text", "numbers", "at_once"),
    [
        ("0-3", [0, 1, 2, 3], None),
        ("7", [7], None),
        ("9,1, 5", [1, 5, 9], None),
        ("0-10:4%2", [0, 4, 8], 2),
        ("[1-2]", [1, 2], None),
        ("0-4:2,1-3,3", [0, 1, 2, 3, 4], None),
    ],
)
def test_ranges_lists_and_steps(text, numbers, at_once):
    found, limit = Numbers.parse(text)
    assert ([found[place] for place in range(len(found))], limit) == (numbers, at_once)
    assert [found.place(number) for number in numbers] == list(range(len(numbers)))
    assert found.place(numbers[-1] + 1) is None


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("9-0", "Try 0-9"),
        ("0-9:0", "step of 0"),
        ("0-9%0", "1 or more"),
        ("0-9%", "1 or more"),
        ("", "not a task number"),
        ("1,,2", "not a task number"),
        ("-1", "not a task number"),
        ("a-b", "not a task number"),
        ("0-99999999", "at most 10,000,000"),
        ("99999999999", "go up to"),
        ("0-999999,5", "overlap"),
    ],
)
def test_a_bad_range_is_refused_with_the_fix(text, complaint):
    with pytest.raises(Refused, match=complaint):
        Numbers.parse(text)


def test_part_of_an_array_is_written_as_it_would_be_typed():
    numbers, _ = Numbers.parse("0-30:3,100,200-205")
    assert numbers.format(Spans([(1, 4), (10, 14)])) == "3-9:3,30,100,200-201"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20))))
def test_spans_behave_as_a_set(steps):
    spans, plain = Spans(), set()
    for adding, member in steps:
        if adding:
            spans.add(member)
            plain.add(member)
        else:
            assert spans.discard(member) == (member in plain)
            plain.discard(member)
        assert list(spans) == sorted(plain)
        assert spans.spans == Spans.of(plain).spans
