"""Runs: the groups of passages that a judge is asked about, and what the rules think of each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from reefline_rules.analysis.blocks import WORK
from reefline_rules.analysis.tools import call_texts
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ranking.scores import RUN, Source

RunKey = tuple[bytes, int]
"""A block's digest and a run's number in it, which stay the same from turn to turn."""
Leans = Mapping[RunKey, float]
"""What to add to the log of each run's worth: 0 changes nothing, and 6 or -6 is decisive."""


@dataclass(frozen=True, slots=True)
class Run:
    entry: PlacedBlock
    number: int
    start: int
    end: int
    """Its place in `Transcript.text(entry)`."""
    tokens: float
    chance: float
    """The rules' own probability that `was_used` will hold within about 24,000 tokens."""
    kept: float
    """The share of its tokens that the selection kept."""
    margin: float
    """The log of its worth per token over the worth at which the room ran out. Below 0 it is dropped."""

    @property
    def key(self) -> RunKey:
        return self.entry.info.digest, self.number


class Ranking:
    """What one filling of the room thought of its sources."""

    def __init__(self, sources: list[Source], threshold: float) -> None:
        self._sources, self._threshold = sources, max(threshold, 1e-12)

    def runs(self, limit: int) -> list[Run]:
        """The runs about which an answer could gain most, best first."""
        runs = [run for source in self._sources for run in self._of(source) if run.chance]
        return sorted(runs, key=lambda run: -run.tokens * math.exp(min(run.margin, 0)))[:limit]

    def _of(self, source: Source) -> list[Run]:
        runs = []
        for first in range(0, len(source.per_line), RUN):
            passages = dict(enumerate(source.split.passages[first : first + RUN], first))
            tokens = sum(passage.tokens for passage in passages.values()) + 1
            uses = sum(source.per_line[index] * len(passage.lines) for index, passage in passages.items())
            kept = sum(passage.tokens for index, passage in passages.items() if index in source.kept) / tokens
            margin = math.log(max(uses, 1e-12) / (tokens * source.unit) / self._threshold)
            span = passages[first].start, passages[max(passages)].end
            runs.append(Run(source.entry, first // RUN, *span, tokens * source.unit, -math.expm1(-uses), kept, margin))
        return runs


def was_used(transcript: Transcript, entry: PlacedBlock, number: int, first_step: int, last_step: int) -> bool:
    """Whether the model wrote a line of this run in these steps, before any newer block had shown it again."""
    passages = transcript.read(entry).passages[number * RUN : (number + 1) * RUN]
    lines = {line for passage in passages for line in passage.lines}
    for step in transcript.steps[first_step : last_step + 1]:
        for later in (each for each in step.entries if each.block.kind in WORK):
            held = set(transcript.read(later).lines)
            if later.block.kind is Kind.CALL:
                new, old, _ = call_texts(later.block)
                removed = [*old.split("\n"), *(line[1:] for line in new.split("\n") if line.startswith("-"))]
                held.update(hash(line.strip()) for line in removed)
            if later.block.kind is not Kind.RESULT and lines & held:
                return True
            lines -= held
    return False
