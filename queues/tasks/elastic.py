"""How many tasks each elastic job may run: arithmetic on one pool of cores, or of GPUs."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True, slots=True)
class ElasticRules:
    mode: str = "queued"
    bias: str = "medium"
    preemption: str | None = None
    """`graceful`, `task`, `immediate` or `none`. The default depends on the mode."""
    grow: bool = True
    grow_by_preemption: bool = True
    shrink: bool = True
    interval: float = 10.0
    """Seconds between rebalancings."""
    grace: float = 15.0
    gather_after: float = 3600.0
    """A job that has waited so long for room for its minimum collects it task by task."""

    @property
    def way(self) -> str:
        return self.preemption or ("task" if self.mode == "queued" else "immediate")


@dataclass(slots=True, eq=False)
class Bid:
    """One elastic job, counted in tasks."""

    band: int
    unit: int
    """What one task takes from the pool."""
    least: int
    most: int
    size: int
    """What it has. The functions below change this to what it should have."""
    preemptable: bool = True


def share_out(pool: int, bids: Sequence[Bid], rules: ElasticRules, rebalance: bool = True) -> None:
    """`bids` are in order of band, then of seniority. `pool` includes what they have."""
    for bid in bids:
        if not rules.grow and bid.size:
            bid.most = min(bid.most, bid.size)
        bid.preemptable &= rules.way != "none"
    if rules.mode == "queued":
        _queued(pool, bids, rules)
    else:
        _balanced(pool, bids, rules, rebalance)


def _free(pool: int, bids: Sequence[Bid]) -> int:
    return pool - sum(bid.size * bid.unit for bid in bids)


def _queued(pool: int, bids: Sequence[Bid], rules: ElasticRules) -> None:
    free = _free(pool, bids)
    for bid in bids:
        lower = [other for other in reversed(bids) if other.band < bid.band and other.preemptable]
        if bid.size < bid.least:
            lacking = (bid.least - bid.size) * bid.unit - free
            if lacking > sum(other.size * other.unit for other in lower):
                if bid.size:
                    continue
                return  # jobs start in order, so none behind it may take what it waits for
            free += _take(lacking, lower, whole_jobs=True)
        if rules.grow_by_preemption:
            spare = free + sum(max(o.size - o.least, 0) * o.unit for o in lower)
            wanted = min(bid.most - bid.size, spare // bid.unit)
            free += _take(wanted * bid.unit - free, lower, whole_jobs=False)
        more = max(0, min(bid.most - bid.size, free // bid.unit))
        bid.size += more
        free -= more * bid.unit


def _take(amount: int, victims: Sequence[Bid], whole_jobs: bool) -> int:
    """First what jobs have above their minimum. A job that would fall below it goes whole."""
    taken = 0
    for victim in victims:
        tasks = max(0, min(victim.size - victim.least, -((taken - amount) // victim.unit)))
        victim.size -= tasks
        taken += tasks * victim.unit
    for victim in victims if whole_jobs else ():
        if taken < amount:
            taken += victim.size * victim.unit
            victim.size = 0
    return taken


def _balanced(pool: int, bids: Sequence[Bid], rules: ElasticRules, rebalance: bool) -> None:
    for bid in bids:
        if rebalance and bid.preemptable and rules.grow:
            bid.size = min(bid.size, bid.least)
    free = _free(pool, bids)
    for bid in bids:
        if bid.size < bid.least:
            need = (bid.least - bid.size) * bid.unit
            others = [o for o in reversed(bids) if o.preemptable and o is not bid]
            lower = [other for other in others if other.band < bid.band]
            spare = sum(max(o.size - (o.band >= bid.band) * o.least, 0) * o.unit for o in others)
            if need <= free + spare:
                free += _take(need - free, others, whole_jobs=False)
                free += _take(need - free, lower, whole_jobs=True) - need
                bid.size = bid.least
    started = [bid for bid in bids if bid.size]
    if rules.bias == "high":
        for _, band in groupby(started, key=lambda bid: bid.band):
            free = _fill(free, list(band), factor=1)
    else:
        _fill(free, started, factor=2 if rules.bias == "medium" else 1)


def _fill(free: int, bids: Sequence[Bid], factor: int) -> int:
    """Deal out `free`, so that a job gets `factor` times as much as one in the band below."""

    def turn(place: int) -> tuple[float, int]:
        bid = bids[place]
        return (bid.size - bid.least + 1) * bid.unit / factor**bid.band, place

    turns = [turn(place) for place in range(len(bids))]
    heapq.heapify(turns)
    while turns and free > 0:
        place = heapq.heappop(turns)[1]
        bid = bids[place]
        if bid.size < bid.most and bid.unit <= free:
            bid.size += 1
            free -= bid.unit
            heapq.heappush(turns, turn(place))
    return free
