"""The blocks that compete for room, and what is kept of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from reefline_rules.analysis.passages import SplitText
from reefline_rules.analysis.spans import Ints, Mask, Table
from reefline_rules.analysis.transcript import PlacedBlock
from reefline_rules.ranking.pool import totals


class Stretch(NamedTuple):
    """Passages in a row that are all kept, or all omitted."""

    kept: bool
    start: int
    end: int
    first_line: int
    last_line: int
    tokens: float
    """By the estimate, before `Source.unit`."""
    names: list[str]
    """The listed names that stand in it."""


@dataclass(slots=True, eq=False)
class Source:
    """A block whose passages compete for room."""

    entry: PlacedBlock
    split: SplitText
    unit: float
    opening: float = 0.0
    """What it costs to quote from this block at all."""
    kept: set[int] = field(default_factory=set)
    """At first, the passages that are kept whatever they are worth. Their room is already counted."""
    listed: list[str] = field(default_factory=list)
    """Names from its omitted passages that are mentioned all the same."""
    gap: float | None = None
    """What it costs to mark a gap, if not the usual."""
    chosen: list[Stretch] | None = None
    """The selection's answer. It holds while `kept` has `chosen_count` passages."""
    chosen_count: int = 0

    def stretches(self) -> list[Stretch]:
        """The whole text, in order."""
        if self.chosen is not None and self.chosen_count == len(self.kept):
            return self.chosen
        kept = np.zeros(self.split.count, bool)
        kept[[index for index in self.kept if 0 <= index < len(kept)]] = True
        return stretches_of(self.split.table, kept, np.array([0]), np.array([len(kept)]))[0]


def stretches_of(rows: Table, kept: Mask, firsts: Ints, ends: Ints) -> list[list[Stretch]]:
    """For each block, whose passages are `rows[first:end]`."""
    is_bound = np.ones(len(kept) + 1, bool)
    is_bound[1:-1] = kept[1:] != kept[:-1]
    is_bound[firsts] = is_bound[ends] = True
    bounds = np.flatnonzero(is_bound)
    first_bounds, counts = bounds.searchsorted(firsts), bounds.searchsorted(ends) - bounds.searchsorted(firsts)
    places = totals(counts)
    picked = np.arange(places[-1]) + (first_bounds - places[:-1]).repeat(counts)
    starts, stops, origins = bounds[picked], bounds[picked + 1], firsts.repeat(counts)
    offsets, lines = totals(rows["size"]), totals(rows["newlines"])
    tokens = np.append(0, np.cumsum(rows["tokens"], dtype=float))
    columns: Sequence[Table] = (
        kept[starts],
        offsets[starts] - offsets[origins],
        offsets[stops] - offsets[origins],
        lines[starts] - lines[origins] + 1,
        lines[stops] - lines[origins] + (rows["newlines"][stops - 1] == 0),
        tokens[stops] - tokens[starts],
    )
    found = list(map(Stretch, *(column.tolist() for column in columns), map(list, repeat(()))))
    return [found[start:end] for start, end in pairwise(places.tolist())]
