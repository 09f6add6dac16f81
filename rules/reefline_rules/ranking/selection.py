"""Fill the room with the passages and names of most worth per token."""

import heapq
from dataclasses import dataclass, field

from reefline_rules.analysis.names import shown_by
from reefline_rules.analysis.passages import Form, Passage
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.ranking.scores import Name, Source

NAME_SHARE = 0.3  # of the room, at most: a name says that something exists, and only its lines say what it is
_NAMES_PER_BLOCK = 120
_MISSES = 30  # passages in a row that do not fit, after which the room counts as full


@dataclass(slots=True)
class Shown:
    """What the request shows already, so that nothing is kept twice."""

    lines: set[int] = field(default_factory=set)
    names: set[str] = field(default_factory=set)

    def add_block(self, transcript: Transcript, entry: PlacedBlock) -> None:
        split = transcript.read(entry)
        self.lines |= split.lines
        self.names.update(split.names)

    def add(self, passage: Passage) -> None:
        self.lines.update(passage.lines)
        self.names.update(passage.names)


class Selection:
    """Greedy and lazy: a passage's worth falls once its lines show elsewhere, and its cost once a neighbour is kept."""

    def __init__(self, sources: list[Source], names: dict[str, Name], shown: Shown, gap: float) -> None:
        self._sources, self._names, self._shown, self._gap = sources, names, shown, gap
        self._listed: dict[str, Name] = {}
        self._room = self._name_room = self.threshold = 0.0

    def fill(self, room: float) -> None:
        """Set `kept` and `listed` on the sources."""
        self._room, self._name_room = room, room * NAME_SHARE
        # A passage enters at its best: with nothing of it shown, and a share of the cost of opening a run.
        heap = [
            (-(per_line * len(passage.lines) / (passage.tokens * source.unit + 1) + per_token), -number, index)
            for number, source in enumerate(self._sources)
            for index, (passage, per_line, per_token) in enumerate(
                zip(source.split.passages, source.per_line, source.per_token, strict=True)
            )
            if passage.form is not Form.UNREAD
        ]
        heapq.heapify(heap)
        waiting = sorted([(name.worth / name.tokens, text) for text, name in self._names.items()])
        misses = 0
        while (heap or waiting) and misses < _MISSES:
            if waiting and (not heap or waiting[-1][0] > -heap[0][0]):
                self._list(waiting.pop()[1])
                continue
            promised, number, index = heapq.heappop(heap)
            source = self._sources[-number]
            if index in source.kept:
                continue
            density, cost = self._offer(source, index)
            if density < -promised * 0.9:
                heapq.heappush(heap, (-density, number, index))
            elif cost > self._room:
                misses += 1
            else:
                misses, self.threshold = 0, density
                self._keep(source, index, cost)
                for other in (index - 1, index + 1):
                    if 0 <= other < len(source.per_line) and other not in source.kept:
                        heapq.heappush(heap, (-self._offer(source, other)[0], number, other))
        for source in self._sources:
            listed = [name for name in source.listed if name in self._listed]
            source.listed = sorted(listed, key=lambda name: source.split.names[name].passage)

    def _offer(self, source: Source, index: int) -> tuple[float, float]:
        """A passage's worth per token, and its cost, as things stand."""
        passage, kept = source.split.passages[index], source.kept
        tokens = passage.tokens * source.unit
        lines = len(passage.lines)
        new = lines - len(self._shown.lines.intersection(passage.lines))
        worth = source.per_line[index] * new + source.per_token[index] * tokens * (new + 0.2) / (lines + 0.2)
        joins = (index == 0 or index - 1 in kept) + (index + 1 == len(source.per_line) or index + 1 in kept)
        overhead = self._gap * (1 - joins) + (0 if kept else source.opening + self._gap)
        # Later passages will share what a new run or quote costs.
        return worth / max(tokens + min(overhead, self._gap + overhead / 4), 1), tokens + overhead

    def _keep(self, source: Source, index: int, cost: float) -> None:
        passage = source.split.passages[index]
        source.kept.add(index)
        self._room -= cost
        self._shown.add(passage)
        self._unlist(passage.names)

    def _list(self, text: str) -> None:
        name = self._names[text]
        cost = name.tokens + self._gap / 2 * (not name.source.listed)  # a list has a label
        if text in self._shown.names or cost > min(self._room, self._name_room):
            return
        if len(name.source.listed) < _NAMES_PER_BLOCK:
            self._unlist(shown_by(text))
            self._shown.names.update(shown_by(text))
            self._listed[text] = name
            name.source.listed.append(text)
            self._room -= cost
            self._name_room -= cost

    def _unlist(self, texts: tuple[str, ...]) -> None:
        for text in texts:
            if name := self._listed.pop(text, None):
                self._room += name.tokens
                self._name_room += name.tokens
