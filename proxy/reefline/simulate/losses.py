"""Losses: the names and whole lines in a model's answer that its history held, and that it would not have been shown.

An index of words leads to the few messages that may hold one, so an answer costs the same however long the history is.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from reefline.simulate.history import Point, Turn, survives_compaction
from reefline.wire.body import RequestBody
from reefline_rules.analysis.names import words_in
from reefline_rules.analysis.passages import SHORTEST_LINE
from reefline_rules.analysis.sizes import slices
from reefline_rules.analysis.tools import call_texts
from reefline_rules.conversation import Block, Kind

_WORD = re.compile(r"\\[nrt]|(\w+)")  # output that is wrapped in JSON has its line ends escaped


class Use(NamedTuple):
    text: str
    is_name: bool
    step_start: int | None
    """Where the newest step that holds it starts, as `Point.step_start`. None if it outlasts a compaction."""


class _Index:
    def __init__(self) -> None:
        self._holders: defaultdict[str, list[tuple[Point, str]]] = defaultdict(list)

    def add(self, point: Point, text: str) -> None:
        for word in set(_WORD.findall(text)):
            self._holders[word].append((point, text))

    def newest(self, text: str, path: list[Point]) -> Point | None:
        """The last message on this path that holds the text."""
        holders = min((self._holders.get(word, []) for word in _WORD.findall(text) if word), key=len, default=[])
        on_path = ((point, held) for point, held in reversed(holders) if path[point.depth : point.depth + 1] == [point])
        return next((point for point, held in on_path if text in held), None)


class Uses:
    """Finds what each answer took from its history."""

    def __init__(self) -> None:
        self._lasting, self._work = _Index(), _Index()
        self._indexed: set[Point] = set()
        self._path: list[Point] = []
        self._found: dict[object, list[Use]] = {}
        self._text = cache(lambda message: _readable(message.blocks))

    def of(self, turn: Turn) -> list[Use]:
        if turn.step not in self._found:
            self._move_to(turn.point)
            said = _readable(block for message in turn.answer for block in message.blocks)
            names = {word for part in slices(said) for word in words_in(part)}
            lines = {_unsigned(line) for line in said.split("\n") if len(line.strip()) >= SHORTEST_LINE}
            preamble = [self._text(entry.message) for entry in turn.head.body.preamble.values()]
            found = self._found[turn.step] = []
            for text in names | lines:
                if self._lasting.newest(text, self._path):
                    found.append(Use(text, text in names, None))
                elif (point := self._work.newest(text, self._path)) and not any(text in each for each in preamble):
                    found.append(Use(text, text in names, point.step_start))
        return self._found[turn.step]

    def missing_from(self, sent: RequestBody, turn: Turn) -> list[Use]:
        if not (uses := self.of(turn)):
            return []
        shown = "\n".join(map(self._text, sent.messages()))
        return [use for use in uses if shown.rfind(use.text) < 0]

    def _move_to(self, last: Point) -> None:
        new, point = [], last
        while self._path[point.depth : point.depth + 1] != [point]:
            new.append(point)
            if not point.parent:
                break
            point = point.parent
        self._path[last.depth + 1 - len(new) :] = reversed(new)
        for point in reversed(new):
            if point not in self._indexed:
                self._indexed.add(point)
                blocks = point.blocks
                self._lasting.add(point, _readable(filter(survives_compaction, blocks)))
                self._work.add(point, _readable(block for block in blocks if not survives_compaction(block)))


def _unsigned(line: str) -> str:
    """A patch puts a sign or a space before each line that it quotes."""
    return (line[1:] if line[0] in "- " else line).rstrip()


def _readable(blocks: Iterable[Block]) -> str:
    seen = (block for block in blocks if block.kind not in (Kind.MEDIA, Kind.THINKING))
    return "\n".join("\n".join(call_texts(block)) if block.kind is Kind.CALL else block.text for block in seen)
