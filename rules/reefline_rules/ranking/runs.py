"""Runs: the groups of lines that a judge is asked about, and what the rules think of each."""

from dataclasses import dataclass

import numpy as np

from reefline_rules.analysis.spans import Ints
from reefline_rules.analysis.transcript import PlacedBlock
from reefline_rules.ranking.candidates import Candidates
from reefline_rules.ranking.pool import Pool, totals
from reefline_rules.ranking.scores import RUN, Scores
from reefline_rules.ranking.scores import Leans as Leans
from reefline_rules.ranking.scores import RunKey as RunKey
from reefline_rules.ranking.selection import Selection

_USES_PER_CHANCE = 1.0


@dataclass(frozen=True, slots=True)
class Run:
    entry: PlacedBlock
    number: int
    start: int
    end: int
    """Its place in `Transcript.text(entry)`."""
    tokens: float
    lines: frozenset[int]
    """The keys of the hidden lines whose best copy is here, as in `SplitText.lines`. A lean acts on these."""
    names: frozenset[int]
    """Likewise, as in `SplitText.names`."""
    chance: float
    """The rules' own probability that the model writes one of them within about 30,000 tokens."""
    kept: float
    """The share of its tokens that the selection kept."""
    margin: float
    """The log of its worth per token over the price of room. Below 0 it is dropped."""

    @property
    def key(self) -> RunKey:
        return self.entry.info.digest, self.number


@dataclass(frozen=True, slots=True)
class Ranking:
    """What one filling of the room thought of its sources."""

    pool: Pool
    candidates: Candidates
    scores: Scores
    selection: Selection

    def runs(self, limit: int) -> list[Run]:
        """The runs about which an answer could gain most, best first."""
        pool, lines = self.pool, self.candidates.lines
        numbers = (np.arange(len(pool.rows)) - pool.firsts[pool.block]) // RUN
        run = totals(-(-pool.counts // RUN))[pool.block] + numbers
        costs = self.selection.costs * pool.is_passage
        tokens, kept = np.bincount(run, costs) + 1, np.bincount(run, costs * self.selection.kept)
        uses = np.bincount(run[lines], self.scores.line_rates, len(tokens))
        # A name that is listed is safe already.
        names = self.candidates.names
        is_open = pool.is_passage[pool.mention_row[names]] & ~np.isin(names, list(self.selection.listed))
        name_rows = pool.mention_row[names[is_open]]
        uses = uses + np.bincount(run[name_rows], self.scores.name_rates[is_open], len(tokens))
        # An answer can save the losses of a run that is dropped, or the room of one that is kept.
        stakes = np.minimum(uses, self.selection.price * tokens)
        best = np.argsort(-stakes, kind="stable")[: min(limit, int(np.count_nonzero(uses)))]
        firsts = run.searchsorted(best)
        blocks, origins = pool.block[firsts], pool.firsts[pool.block[firsts]]
        ends = np.minimum(firsts + RUN, pool.passage_ends[blocks])

        def held(rows: Ints, keys: list[int]) -> list[frozenset[int]]:
            bounds = zip(rows.searchsorted(firsts).tolist(), rows.searchsorted(ends).tolist(), strict=True)
            return [frozenset(keys[first:end]) for first, end in bounds]

        return list(
            map(
                Run,
                [pool.entries[block] for block in blocks.tolist()],
                numbers[firsts].tolist(),
                (pool.offsets[firsts] - pool.offsets[origins]).tolist(),
                (pool.offsets[ends] - pool.offsets[origins]).tolist(),
                tokens[best].tolist(),
                held(lines, pool.rows["key"][lines].tolist()),
                held(name_rows, pool.mentions["key"][names[is_open]].tolist()),
                (uses[best] / (uses[best] + _USES_PER_CHANCE)).tolist(),
                (kept[best] / tokens[best]).tolist(),
                np.log(uses[best] / tokens[best] / self.selection.price).tolist(),
            )
        )
