"""Finds the recording of a request, or says what comes nearest."""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import is_not
from typing import NamedTuple

from reefline.settings.model import Settings
from reefline.tape.lines import Recording
from reefline.tape.matching.alignment import Pair
from reefline.tape.matching.canonical import Canonical, Node, Shape
from reefline.tape.matching.difference import Difference
from reefline.tape.matching.loose import Comparer, Loosened
from reefline.tape.matching.volatile import rules_for
from reefline.tape.reading import Recorded, Tape

_COMPARED_CLOSELY = 200


class Match(NamedTuple):
    recorded: Recorded
    loosened: Sequence[Loosened] = ()


def comparer_for(
    tapes: Iterable[Tape], settings: Settings, temp_folders: Iterable[str] = (), masks_fit: bool = True
) -> Comparer:
    """Under today's rules for matching, and those that the tapes were recorded with."""
    recordings = [run.recording for tape in tapes for run in tape.runs]
    sources: list[Settings | Recording] = [settings, *recordings]
    patterns = dict.fromkeys(pattern for source in sources for pattern in source.match_ignore)
    fields = tuple(name for source in sources for name in source.match_ignore_fields)
    folders = {*temp_folders, *(folder for recording in recordings for folder in recording.temp_folders)}
    rules = rules_for(patterns, sorted(folders, reverse=True), settings.strict)
    return Comparer(rules, settings.but(match_ignore_fields=fields), masks_fit)


class _Bucket:
    """The recordings whose histories are equally long."""

    def __init__(self, shapes: dict[Recorded, Shape]) -> None:
        self.shapes = shapes
        self.equal: defaultdict[Hashable, list[Recorded]] = defaultdict(list)
        self.same_ending: defaultdict[tuple[Node, ...], list[Recorded]] = defaultdict(list)
        for recorded, shape in shapes.items():
            self.equal[shape.key()].append(recorded)
            self.same_ending[shape.messages[-1:]].append(recorded)


class Matcher:
    """Does no more work than it must: a request that comes byte for byte as it was recorded is never parsed."""

    def __init__(self, tape: Tape, comparer: Comparer, canonical: Canonical | None = None) -> None:
        self._tape, self._comparer, self.canonical = tape, comparer, canonical or Canonical()
        self._buckets: dict[int, _Bucket] = {}
        self._by_hash: dict[int, defaultdict[int, list[Recorded]]] = {}
        self._by_size: defaultdict[int, list[Recorded]] = defaultdict(list)
        for recorded in tape.exchanges:
            self._by_size[recorded.run.size(recorded.exchange.body)].append(recorded)

    def identical(self, method: str, target: str, body: bytes, played: Container[Recorded]) -> Iterator[Match]:
        if len(found := self._by_size.get(len(body), [])) > 1:
            if len(body) not in self._by_hash:
                self._by_hash[len(body)] = by_hash = defaultdict[int, list[Recorded]](list)
                for recorded in found:
                    by_hash[hash(recorded.parts().join())].append(recorded)
            found = self._by_hash[len(body)].get(hash(body), [])
        for recorded in found:
            exchange = recorded.exchange
            if recorded not in played and (exchange.method, exchange.target) == (method, target):
                yield from [Match(recorded)] if recorded.parts().join() == body else ()

    def alike(self, shape: Shape, played: Container[Recorded], given: Collection[Pair] = ()) -> Iterator[Match]:
        """The equal recordings first, and then those that differ only in what is volatile."""
        bucket = self._bucket(len(shape.messages))
        yield from (Match(each) for each in bucket.equal.get(shape.key(), ()) if each not in played)
        likeliest = bucket.same_ending.get(shape.messages[-1:], ())
        others = (each for each, old in bucket.shapes.items() if old.messages[-1:] != shape.messages[-1:])
        for recorded in (each for each in chain(likeliest, others) if each not in played):
            found = self._comparer.compare(bucket.shapes[recorded], shape, given)
            if not isinstance(found, Difference) and bucket.shapes[recorded].key() != shape.key():
                yield Match(recorded, found)

    def nearest(
        self, shape: Shape, played: Container[Recorded], given: Collection[Pair] = ()
    ) -> tuple[Recorded, Difference | None]:
        """The tape must hold an exchange. There is no difference from one that matches, but has been played."""
        distances = {each: (*_distance(self.shape(each), shape), each in played) for each in self._tape.exchanges}
        least = min(distances.values())
        tied = [each for each, distance in distances.items() if distance == least][:_COMPARED_CLOSELY]
        compared = [(each, self._comparer.compare(self.shape(each), shape, given)) for each in tied]
        found = [(each, outcome if isinstance(outcome, Difference) else None) for each, outcome in compared]
        return max(found, key=lambda pair: pair[1].agreeing if pair[1] else 0)

    def shape(self, recorded: Recorded) -> Shape:
        return self._bucket(recorded.run.depth(recorded.exchange.body)).shapes[recorded]

    @cached_property
    def _by_depth(self) -> dict[int, list[Recorded]]:
        by_depth = defaultdict(list)
        for recorded in self._tape.exchanges:
            by_depth[recorded.run.depth(recorded.exchange.body)].append(recorded)
        return by_depth

    def _bucket(self, depth: int) -> _Bucket:
        if depth not in self._buckets:
            shape, found = self.canonical.shape, self._by_depth.get(depth, ())
            shapes = {each: shape(each.exchange.method, each.exchange.target, each.parts()) for each in found}
            self._buckets[depth] = _Bucket(shapes)
        return self._buckets[depth]


def _distance(old: Shape, new: Shape) -> tuple[bool, int]:
    """Whether they go to different endpoints, and in how many fields and messages they differ."""
    fields = sum(old.fields.get(name) is not new.fields.get(name) for name in old.fields | new.fields)
    changed = sum(map(is_not, old.messages, new.messages))
    return old.line is not new.line, fields + changed + abs(len(old.messages) - len(new.messages))
