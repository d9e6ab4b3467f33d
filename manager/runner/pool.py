"""Which cores or GPUs each job has."""

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Pool(Generic[T]):
    """Gives out the least used items. They are shared only when more is claimed than there is."""

    def __init__(self, items: Iterable[T]) -> None:
        self._users = dict.fromkeys(items, 0)

    def __len__(self) -> int:
        return len(self._users)

    def take(self, count: int, prefer: Sequence[T] = ()) -> list[T]:
        ranked = sorted(self._users, key=lambda item: (self._users[item], item not in prefer))
        self.hold(taken := ranked[:count])
        return taken

    def hold(self, items: Iterable[T]) -> None:
        self._count(items, 1)

    def release(self, items: Iterable[T]) -> None:
        self._count(items, -1)

    def uneven(self) -> bool:
        """Whether an item is shared that need not be."""
        counts = self._users.values()
        return max(counts, default=0) - min(counts, default=0) > 1

    def _count(self, items: Iterable[T], change: int) -> None:
        for item in items:
            if item in self._users:  # an adopted job may have what is no longer ours
                self._users[item] += change
