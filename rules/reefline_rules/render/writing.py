"""Text that is put together from Reefline's own words and verbatim runs, with its size and the runs' places."""

from collections.abc import Iterable
from typing import NamedTuple

from reefline_rules.analysis.transcript import PlacedBlock, Transcript


class Run(NamedTuple):
    entry: PlacedBlock
    start: int
    """In the entry's text."""
    length: int
    at: int
    """In the writing."""


class Writing:
    def __init__(self, own: str = "") -> None:
        self.runs: list[Run] = []
        self._parts: list[str] = []
        self._own: list[str] = []
        self._length, self._quoted_tokens = 0, 0.0
        self.say(own)

    @classmethod
    def of_lines(cls, writings: Iterable["Writing"]) -> "Writing":
        joined = cls()
        for writing in writings:
            joined.end_line().add(writing)
        return joined

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def tokens(self, transcript: Transcript) -> float:
        return self._quoted_tokens + (transcript.cost("".join(self._own)) if self._own else 0)

    def say(self, text: str) -> "Writing":
        if text:
            self._own.append(text)
            self._append(text)
        return self

    def end_line(self) -> "Writing":
        return self.say("\n" if self._parts and not self._parts[-1].endswith("\n") else "")

    def quote(self, entry: PlacedBlock, start: int, text: str, tokens: float) -> "Writing":
        if text:
            self.runs.append(Run(entry, start, len(text), self._length))
            self._quoted_tokens += tokens
            self._append(text)
        return self

    def quote_span(self, entry: PlacedBlock, start: int = 0, end: int | None = None) -> "Writing":
        """A span of the entry's own text, or all of it."""
        whole = entry.block.text
        text = whole[start:end]
        return self.quote(entry, start, text, entry.block.tokens * len(text) / max(len(whole), 1))

    def add(self, other: "Writing") -> "Writing":
        self.runs += [Run(entry, start, length, at + self._length) for entry, start, length, at in other.runs]
        self._parts += other._parts
        self._own += other._own
        self._length += other._length
        self._quoted_tokens += other._quoted_tokens
        return self

    def _append(self, text: str) -> None:
        self._parts.append(text)
        self._length += len(text)
