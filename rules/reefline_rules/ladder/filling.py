"""Ranking and selection put together, for whoever has room to fill."""

from bisect import bisect
from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from reefline_rules.analysis.blocks import WORK
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ranking.candidates import Candidates
from reefline_rules.ranking.pool import Pool
from reefline_rules.ranking.runs import Leans, Ranking
from reefline_rules.ranking.scores import Scores
from reefline_rules.ranking.selection import Selection, Terms
from reefline_rules.ranking.sources import Source, stretches_of
from reefline_rules.render import excerpts

HORIZON = 6  # times the target: steps further back are indexed, and their lines no longer compete
# Tokens. Lines from far back are seldom used again, so in a large window the horizon lies nearer than that.
_RECENT, _FARTHEST = 50_000, 300_000
_STANDING = (Kind.USER, Kind.SYSTEM)


def reach(size: int) -> int:
    """How many tokens back lines compete, in a relief that leaves `size`."""
    return min(HORIZON * size, 2 * size + _RECENT, size + _FARTHEST)


def work_since(transcript: Transcript, step: int) -> list[PlacedBlock]:
    return [entry for each in transcript.steps[step:] for entry in each.entries if entry.block.kind in WORK]


def fill(
    transcript: Transcript,
    horizon: int,
    sources: list[Source],
    whole: Iterable[PlacedBlock],
    room: float,
    leans: Leans,
) -> Ranking | None:
    """Spend `room` on the sources, given the entries that the request shows `whole`."""
    by_entry, shown = {source.entry: source for source in sources}, set(whole)
    numbers = {0, *(entry.step for entry in (*by_entry, *shown)), *range(horizon, len(transcript.steps))}
    entries = [
        entry
        for number in sorted(numbers)
        for entry in transcript.steps[number].entries
        if (entry.step >= horizon and entry.block.kind in WORK)
        or (entry.block.kind in _STANDING and (entry.step >= horizon or not entry.step))
        or entry in by_entry
        or entry in shown
    ]
    if room <= 0 or not any(source.split.count for source in sources):
        return None
    pool = Pool(transcript, entries)
    placed = [by_entry.get(entry) for entry in entries]
    paid, firsts = np.zeros(len(pool.rows), bool), pool.firsts.tolist()
    given = [(source, first) for source, first in zip(placed, firsts, strict=False) if source]
    paid[[first + row for source, first in given for row in source.kept if 0 <= row < source.split.count]] = True
    gap = transcript.cost(excerpts.TYPICAL_GAP)
    terms = Terms(*np.array([(s.unit, s.opening, s.gap or gap) if s else (1, 0, 0) for s in placed], float).T)
    is_shown = [
        not source and (e in shown or e.block.kind in _STANDING) for e, source in zip(entries, placed, strict=True)
    ]
    competes = np.array([source is not None for source in placed])

    candidates = Candidates(pool, pool.spread(is_shown), pool.spread(competes), paid)
    scores = Scores(pool, candidates, leans)
    selection = Selection(pool, candidates, scores, terms, room)
    _hand_out(pool, selection, placed)
    return Ranking(pool, candidates, scores, selection)


def _hand_out(pool: Pool, selection: Selection, placed: list[Source | None]) -> None:
    """Tell each source what is kept of it."""
    rows = np.flatnonzero(selection.kept)
    bounds, kept = rows.searchsorted(pool.firsts).tolist(), (rows - pool.firsts[pool.block[rows]]).tolist()
    shortened = {
        block: source
        for block, source in enumerate(placed)
        if source and (source.kept or bounds[block] < bounds[block + 1])
    }
    blocks = np.array(list(shortened), np.intp)
    stretches = stretches_of(pool.rows, selection.kept, pool.firsts[blocks], pool.passage_ends[blocks])
    for (block, source), chosen in zip(shortened.items(), stretches, strict=True):
        source.kept, source.chosen = set(kept[bounds[block] : bounds[block + 1]]), chosen
        source.chosen_count = len(source.kept)
    rows = pool.mention_row[list(selection.listed)]
    blocks = pool.block[rows]
    offsets = pool.offsets[rows] - pool.offsets[pool.firsts[blocks]]
    for name, block, offset in zip(selection.listed.values(), blocks.tolist(), offsets.tolist(), strict=True):
        if holder := placed[block]:
            holder.listed.append(name)
            if holder.chosen:
                holder.chosen[bisect(holder.chosen, offset, key=attrgetter("start")) - 1].names.append(name)
