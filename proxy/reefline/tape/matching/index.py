"""Finds the recording of a request, or says what comes nearest."""

import json
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from functools import cached_property
from hashlib import sha256
from operator import ne

from reefline.settings.model import Settings
from reefline.tape.bodies import Parts
from reefline.tape.lines import NO_LINK, Recording
from reefline.tape.matching.difference import ABSENT, Difference, first_difference
from reefline.tape.matching.normal import Normaliser, Shape
from reefline.tape.privacy import TEXT_MASK, WORD_MASK
from reefline.tape.reading import Recorded, Tape

_MASKS = {
    WORD_MASK: re.compile(r'(?:[^\s"\\]++|\\[^nrt])*+'),
    TEXT_MASK: re.compile(r'(?:[^"\\]++|\\.)*+'),
}
_MASK = re.compile(f"({'|'.join(map(re.escape, _MASKS))})")
_COMPARED_CLOSELY = 200


class Index:
    """Tapes' requests under one normaliser. Each distinct message is normalised once, and then is a number."""

    def __init__(self, tapes: Iterable[Tape], normaliser: Normaliser) -> None:
        self.normaliser = normaliser
        self._numbers: dict[Hashable, int] = {}
        self._by_bytes: dict[bytes, int] = {}
        self._masked: list[tuple[list[str], int]] = []
        self._loading = True
        self.keys: dict[Recorded, Hashable] = {}
        self.recordings: defaultdict[Hashable, list[Recorded]] = defaultdict(list)
        for tape in tapes:
            self._add(tape)
        self._masked.sort(key=lambda masked: -sum(map(len, masked[0])))
        self._loading = False

    def find(self, method: str, target: str, parts: Parts) -> list[Recorded]:
        chain = NO_LINK
        for raw in parts.messages:
            if (chain := self._numbers.get((chain, self._number(raw)), -2)) < 0:
                return []
        return self.recordings.get(self._key(self.normaliser.shape(method, target, parts), chain), [])

    def shape(self, recorded: Recorded) -> Shape:
        return self.normaliser.shape(recorded.exchange.method, recorded.exchange.target, recorded.parts())

    def distance(self, old: Shape, new: Shape) -> tuple[bool, int]:
        """Whether they go to different endpoints, and in how many fields and messages they differ."""
        fields = {(name, self._number(raw)) for name, raw in old.fields.items()}
        fields ^= {(name, self._number(raw)) for name, raw in new.fields.items()}
        changed = sum(map(ne, map(self._number, old.messages), map(self._number, new.messages)))
        return old.line != new.line, len(dict(fields)) + changed + abs(len(old.messages) - len(new.messages))

    def difference(self, old: Shape, new: Shape) -> Difference | None:
        if old.line != new.line:
            return Difference("the request line", old.line, new.line)
        pairs = [(name, old.fields.get(name), new.fields.get(name)) for name in old.fields | new.fields]
        for n in range(max(len(old.messages), len(new.messages))):
            before, after = (shape.messages[n] if n < len(shape.messages) else None for shape in (old, new))
            pairs.append((f"{old.history_field or new.history_field}[{n}]", before, after))
        for where, before, after in pairs:
            if before is None or after is None or self._number(before) != self._number(after):
                was, now = (ABSENT if raw is None else self.normaliser.value(raw) for raw in (before, after))
                if found := first_difference(was, now, where):
                    return found
        return None

    def _add(self, tape: Tape) -> None:
        chains = {run: {NO_LINK: NO_LINK} for run in tape.runs}
        for recorded in tape.exchanges:
            run, exchange, known = recorded.run, recorded.exchange, chains[recorded.run]
            link, fresh = exchange.body.messages, []
            while link not in known:
                fresh.append(link)
                link = run.links[link][0]
            for link in reversed(fresh):
                after, raw = run.links[link]
                known[link] = self._intern((known[after], self._number(raw)))
            last = [run.links[exchange.body.messages][1]] if exchange.body.messages != NO_LINK else []
            parts = run.envelope(exchange.body)._replace(messages=last)
            shape = self.normaliser.shape(exchange.method, exchange.target, parts)
            self.keys[recorded] = key = self._key(shape, known[exchange.body.messages])
            self.recordings[key].append(recorded)

    def _key(self, shape: Shape, chain: int) -> Hashable:
        fields = frozenset((name, self._number(raw)) for name, raw in shape.fields.items())
        return self._number(shape.line.encode(errors="replace")), fields, chain

    def _intern(self, thing: Hashable) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))

    def _number(self, raw: bytes) -> int:
        if (number := self._by_bytes.get(raw)) is None:
            text = json.dumps(self.normaliser.value(raw), sort_keys=True)
            digest = sha256(text.encode()).digest()
            if digest not in self._numbers and not self._loading:
                number = next((number for pattern, number in self._masked if _fits(pattern, text)), None)
            elif digest not in self._numbers and len(pattern := _MASK.split(text)) > 1:
                self._masked.append((pattern, self._intern(digest)))
            number = self._by_bytes[raw] = self._intern(digest) if number is None else number
        return number


def _fits(pattern: list[str], text: str) -> bool:
    """`pattern` is literal text and masks by turns."""
    if not (text.startswith(pattern[0]) and text.endswith(pattern[-1])):
        return False
    position = len(pattern[0])
    for n in range(1, len(pattern), 2):
        literal = pattern[n + 1]
        found = len(text) - len(literal) if n + 2 == len(pattern) else text.find(literal, position + 1)
        if found < position or not _MASKS[pattern[n]].fullmatch(text, position, found):
            return False
        position = found + len(literal)
    return True


def index_of(tapes: list[Tape], settings: Settings, loose: bool) -> Index:
    """Under today's rules for matching, and those that the tapes were recorded with."""
    sources: list[Settings | Recording] = [settings, *(run.recording for tape in tapes for run in tape.runs)]
    patterns = dict.fromkeys(pattern for source in sources for pattern in source.match_ignore)
    fields = [name for source in sources for name in source.match_ignore_fields]
    return Index(tapes, Normaliser(patterns, fields, loose))


class Matcher:
    def __init__(self, tape: Tape, settings: Settings) -> None:
        self._tape, self._settings = tape, settings
        self._close = index_of([tape], settings, loose=False)

    @cached_property
    def _loose(self) -> Index:
        return index_of([self._tape], self._settings, loose=True)

    def candidates(self, method: str, target: str, parts: Parts) -> Iterator[list[Recorded]]:
        """The recordings with the very same text; then, if asked, those that differ only in what varies."""
        yield self._close.find(method, target, parts)
        yield self._loose.find(method, target, parts)

    def nearest(
        self, method: str, target: str, parts: Parts, played: Container[Recorded]
    ) -> tuple[Recorded, Difference | None]:
        """The tape must hold an exchange."""
        index = self._loose
        shape = index.normaliser.shape(method, target, parts)
        distances = {each: (*index.distance(index.shape(each), shape), each in played) for each in self._tape.exchanges}
        least = min(distances.values())
        tied = [each for each, distance in distances.items() if distance == least][:_COMPARED_CLOSELY]
        found = [(each, index.difference(index.shape(each), shape)) for each in tied]
        return max(found, key=lambda pair: pair[1].agreeing if pair[1] else 0)
