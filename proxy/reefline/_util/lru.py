"""A cache bounded by the weight of what it holds, and optionally by their number."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    """The newest value always stays, however heavy."""

    def __init__(self, capacity: int, most: int | None = None) -> None:
        self._room, self._least_weight = capacity, capacity // (most or capacity)
        self._values: OrderedDict[K, V] = OrderedDict()
        self._weights: dict[K, int] = {}

    def get(self, key: K) -> V | None:
        if (value := self._values.get(key)) is not None:
            self._values.move_to_end(key)
        return value

    def put(self, key: K, value: V, weight: int = 1) -> None:
        self.drop(key)
        weight = max(weight, self._least_weight)
        self._values[key], self._weights[key] = value, weight
        self._room -= weight
        while self._room < 0 and len(self._values) > 1:
            self.drop(next(iter(self._values)))

    def drop(self, key: K) -> None:
        self._values.pop(key, None)
        self._room += self._weights.pop(key, 0)

    def newest_first(self) -> Iterator[V]:
        return reversed(self._values.values())
