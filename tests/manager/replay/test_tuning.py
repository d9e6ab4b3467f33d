import tomllib
from pathlib import Path

import pytest


def rounds(first, count, short_limit=60):
    """Each hour on one processor: two long jobs, and just behind them two short ones."""
    return [
        (3600 * hour + place, run, limit, 1)
        for hour in range(first, first + count)
        for place, (run, limit) in enumerate([(1000, 7200)] * 2 + [(20, short_limit)] * 2)
    ]


def test_the_printed_change_gives_the_reported_gain(ridge, swf):
    trace = swf("a.swf", 1, *rounds(0, 50))
    answer = ridge("tune", trace, "--json")
    assert answer["ratio"] == pytest.approx(0.52, abs=0.02)
    assert answer["later"]["tuned"]["jobs"] == 100

    printed = ridge("tune", trace)
    change = printed[printed.index("[scheduling") :]
    assert tomllib.loads(change)["scheduling"]["head_start"]["short"] == "4h"
    Path("tuned.toml").write_text(f"[queues]\nplain = true\n{change}")
    replayed = ridge("replay", trace, "--config", "tuned.toml", "--from", "25h", "--json")
    assert replayed["mean_wait_s"] == answer["later"]["tuned"]["mean_wait_s"]


def test_the_later_jobs_play_no_part_in_the_choice(ridge, swf):
    trace = swf("a.swf", 1, *rounds(0, 25, short_limit=7200), *rounds(25, 25))
    assert ridge("tune", trace, "--json")["change"] == {}


def test_a_gain_that_leaves_the_longest_wait_too_long_is_not_taken(ridge, swf):
    trace = swf("a.swf", 1, *rounds(0, 50))
    assert "Keep today's" in ridge("tune", trace, "--max-wait-ratio", 0.4)
    assert "too few" in ridge("tune", trace, "--to", "9h", fails=True)
