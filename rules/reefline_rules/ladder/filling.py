"""Ranking and selection put together, for whoever has room to fill."""

from collections.abc import Iterable, Mapping
from typing import Any

from reefline_rules.analysis.blocks import WORK
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.ranking.features import Evidence
from reefline_rules.ranking.runs import Ranking
from reefline_rules.ranking.scores import Source, rank
from reefline_rules.ranking.selection import Selection, Shown
from reefline_rules.render import excerpts

HORIZON = 6  # times the target: steps further back are indexed, and their lines no longer compete


def work_since(transcript: Transcript, step: int) -> list[PlacedBlock]:
    return [entry for each in transcript.steps[step:] for entry in each.entries if entry.block.kind in WORK]


def fill(
    transcript: Transcript,
    horizon: int,
    sources: list[Source],
    whole: Iterable[PlacedBlock],
    room: float,
    verdicts: Mapping[Any, float],
) -> Ranking:
    """Spend `room` on the sources, which are in order, given the entries that the request shows `whole`."""
    shown = Shown()
    for entry in whole:
        shown.add_block(transcript, entry)
    for source in sources:
        for index in source.kept:
            shown.add(source.split.passages[index])
    names = rank(transcript, Evidence(transcript, work_since(transcript, horizon)), sources, shown.names, verdicts)
    selection = Selection(sources, names, shown, transcript.cost(excerpts.TYPICAL_GAP))
    selection.fill(room)
    return Ranking(sources, selection.threshold)
