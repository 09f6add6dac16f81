"""Fill the room with the lines and names that are worth most.

Room has a price per token. At a given price it is easy to say which lines, gaps, quotes and names are worth what they
cost. The selection looks for the lowest price at which those fit.
"""

import math
from typing import NamedTuple

import numpy as np

from reefline_rules.analysis.names import Part, spelled
from reefline_rules.analysis.spans import Floats, Ints, Mask
from reefline_rules.ranking.candidates import Candidates
from reefline_rules.ranking.pool import Pool, greatest, running, totals
from reefline_rules.ranking.scores import Scores

NAME_SHARE = 0.4  # of the room, at most: a name says that something exists, and only its lines say what it is
GAP_AVERSION = 2.0  # a gap counts as this many times its tokens, since many short quotes are hard to read
COPY_SHARE = 0.25  # of a line's worth, which its other copies have until one of them is chosen
NAME_BONUS = 0.5  # of the room that a name would take in a list, which a row that shows it earns
_NAMES_PER_BLOCK = 120
_LEAST_ROWS = 3
_LABEL = 4  # tokens before a list of names
_LOWEST_PRICE = 1e-9


class Terms(NamedTuple):
    """What the rows of a pool cost."""

    unit: Floats
    """For each block, the budget's tokens for each estimated one."""
    opening: Floats
    """For each block, what it costs to quote from it at all."""
    gap: Floats
    """For each block, what it costs to mark a gap in it."""


class _Choice(NamedTuple):
    price: float
    kept: Mask
    names: Ints
    """Indexes into the candidates' names."""
    cost: float


class Selection:
    def __init__(self, pool: Pool, candidates: Candidates, scores: Scores, terms: Terms, room: float) -> None:
        self._pool, self._candidates, self._terms, self._room = pool, candidates, terms, room
        self._paid = candidates.paid
        self.costs = np.where(candidates.paid, 0, pool.rows["tokens"] * pool.spread(terms.unit)) + 1e-9
        self._cost_totals, self._barriers = running(self.costs), totals(~candidates.quotable)
        self._paid_totals = totals(self._paid)
        self._is_paid = np.diff(self._paid_totals[pool.firsts]) > 0

        mentions = candidates.names
        self._name_ids, self._name_blocks = pool.name_id[mentions], pool.block[pool.mention_row[mentions]]
        self._name_costs = (pool.mentions["tokens"][mentions] + 1) * terms.unit[self._name_blocks]
        self._name_density = scores.names / self._name_costs
        self._name_order = np.argsort(-self._name_density, kind="stable")

        by_line = np.zeros(pool.line_count)
        by_line[pool.line_id[candidates.lines]] = scores.lines
        reading, copies = scores.reading * self.costs, candidates.copies
        worths = reading.copy()
        worths[copies] += by_line[pool.line_id[copies]] * COPY_SHARE
        worths[candidates.lines] += scores.lines * (1 - COPY_SHARE)
        self._value(worths)
        first = next(filter(None, self._search(self._guess(), 0.2, 3)))

        # Each line's worth now goes to one copy: one that was chosen, if any was.
        is_home, count = np.zeros(len(worths), bool), len(worths)
        is_home[candidates.lines] = True
        homes = greatest(
            pool.line_id[copies], copies + count * (is_home[copies] + 2 * first.kept[copies]), len(by_line)
        )
        worths = reading.copy()
        worths[homes[homes >= 0] % max(count, 1)] += by_line[homes >= 0]
        rows = pool.mention_row[mentions]
        worths += NAME_BONUS * np.bincount(rows, np.minimum(scores.names, first.price * self._name_costs), count)
        self._value(worths)
        self._spellings = self._spell(first.price * 0.7)
        self._name_order = np.array([index for index, name in self._spellings.items() if name], np.intp)
        fitting, over = self._search(first.price, 0.02, 12)
        fitting = fitting or _Choice(first.price, self._paid, self._name_order[:0], 0)
        choice = self._between(fitting, over) if over else fitting
        self.price, self.kept = choice.price, choice.kept
        self.listed = self._listed(choice.names)
        """The names to list, by their mentions, in order."""

    def _value(self, worths: Floats) -> None:
        worths[~self._candidates.quotable] = 0
        self._worth_totals, self._density = running(worths), np.where(self._paid, math.inf, worths / self.costs)

    def _guess(self) -> float:
        """The price at which a sample of the rows would fill its share of the room, were there no gaps."""
        density, costs = self._density[::7], self.costs[::7]
        order = np.argsort(-density, kind="stable")
        last = np.cumsum(costs[order]).searchsorted(self._room * 0.7 / 7)
        return float(np.clip(density[order[last]] if last < len(order) else 0, _LOWEST_PRICE, 1e9))

    def _search(self, price: float, slack: float, tries: int) -> tuple[_Choice | None, _Choice | None]:
        """The fullest choice that was found to fit, and the smallest that was found not to."""
        fitting = over = None
        aim = self._room * (1 - slack / 2)
        for attempt in range(tries):
            choice = self._choose(price)
            fitting, over = (fitting, choice) if choice.cost > self._room else (choice, over)
            if choice is fitting and (choice.cost >= self._room * (1 - slack) or price <= _LOWEST_PRICE):
                return choice, None
            if not (fitting and over):
                ratio = min(max(choice.cost / aim, 0.3), 3)
                price = max(price * math.prod([ratio] * (attempt + 1)), _LOWEST_PRICE)
            elif fitting.price < over.price * (1 + 4 * slack):
                break
            else:
                share = min(max((over.cost - aim) / (over.cost - fitting.cost), 0.15), 0.85)
                price = 1 / ((1 - share) / over.price + share / fitting.price)
        return fitting, over

    def _between(self, fitting: _Choice, over: _Choice) -> _Choice:
        """Much text can have one worth. The room that is left then goes to the start of the newest of it."""
        rows = np.flatnonzero(over.kept & ~fitting.kept)
        rows = rows[np.argsort(-self._pool.block[rows], kind="stable")]
        costs = running(self.costs[rows])
        count = costs.searchsorted(costs[-1] - (over.cost - self._room) - self._terms.gap.max()) - 1
        if count < _LEAST_ROWS:
            return fitting
        kept = over.kept.copy()
        kept[rows[count:]] = False
        return over._replace(kept=kept)

    def _choose(self, price: float) -> _Choice:
        kept, cost = self._choose_rows(price)
        pool, order = self._pool, self._name_order
        is_shown = np.zeros(pool.name_count, bool)
        is_shown[pool.name_id[kept[pool.mention_row]]] = True
        names = order[(self._name_density[order] > price) & ~is_shown[self._name_ids[order]]]
        costs = np.cumsum(self._name_costs[names])
        names = names[: costs.searchsorted(self._room * NAME_SHARE)]
        if len(names):
            cost += costs[len(names) - 1] + _LABEL * np.count_nonzero(np.bincount(self._name_blocks[names]))
        return _Choice(price, kept, names, float(cost))

    def _choose_rows(self, price: float) -> tuple[Mask, float]:
        pool, gap = self._pool, self._terms.gap
        rows = np.flatnonzero(self._density > price)
        if not len(rows):
            return self._paid, 0
        # Runs of rows that are each worth their room. `joins` is the gain from keeping the rows between two runs.
        blocks = pool.block[rows]
        is_first = np.append(True, (rows[1:] != rows[:-1] + 1) | (blocks[1:] != blocks[:-1]))
        starts, ends, blocks = rows[is_first], rows[np.append(is_first[1:], True)] + 1, blocks[is_first]
        tolls = price * GAP_AVERSION * gap
        toll = tolls[blocks]
        at_start, at_end = (self._worth_totals[each] - price * self._cost_totals[each] for each in (starts, ends))
        at_edge = (starts == pool.firsts[blocks]).astype(float) + (ends == pool.passage_ends[blocks])
        gains = at_end - at_start + toll * (at_edge - 1)
        gains[self._paid_totals[ends] > self._paid_totals[starts]] += price * 1e7
        can_join = (blocks[1:] == blocks[:-1]) & (self._barriers[starts[1:]] == self._barriers[ends[:-1]])
        joins = np.where(can_join, np.maximum(at_start[1:] - at_end[:-1] + toll[1:], 0), 0)
        # What each run gains at best with the runs before it, and with those after it.
        forward, backward = gains.copy(), gains.copy()
        for _ in range(3):
            forward[1:] = gains[1:] + np.maximum(np.minimum(forward[:-1], 0) + joins, 0)
            backward[:-1] = gains[:-1] + np.maximum(np.minimum(backward[1:], 0) + joins, 0)
        is_kept = forward + backward > gains
        is_joined = is_kept[1:] & is_kept[:-1] & (joins > 0)
        by_block = np.bincount(blocks, gains * is_kept + np.append(0, joins * is_joined), len(pool.passage_ends))
        is_quoted = by_block > price * self._terms.opening + tolls
        is_kept &= is_quoted[blocks]
        is_joined &= is_kept[1:]
        starts, ends = starts[is_kept & np.append(True, ~is_joined)], ends[is_kept & np.append(~is_joined, True)]

        # A quote has one gap more than it has runs, and one less for each end of its block that it holds.
        gaps = (
            gap[pool.block[starts]].sum()
            - (gap[blocks] * at_edge)[is_kept].sum()
            + gap[is_quoted & ~self._is_paid].sum()
        )
        cost = (self._cost_totals[ends] - self._cost_totals[starts]).sum() + gaps
        changes = np.zeros(len(self.costs) + 1, np.int8)
        changes[starts] = 1
        changes[ends] -= 1
        return np.cumsum(changes[:-1], dtype=np.int8).view(bool), cost + self._terms.opening[is_quoted].sum()

    def _spell(self, price: float) -> dict[int, str]:
        """The names that may be worth listing, best first. A crumb is spelled as nothing."""
        pool, order = self._pool, self._name_order
        order = order[self._name_density[order] > price]
        order = order[: np.cumsum(self._name_costs[order]).searchsorted(self._room * NAME_SHARE * 2)]
        mentions, blocks = pool.mentions.take(self._candidates.names[order]), self._name_blocks[order]
        rows = pool.mention_row[self._candidates.names[order]]
        starts = pool.offsets[rows] - pool.offsets[pool.firsts[blocks]] + mentions["offset"]
        numbers = self._candidates.names[order] - pool.mention_row.searchsorted(pool.firsts)[blocks]
        columns = order, blocks, numbers, starts, starts + mentions["size"], mentions["part"]
        spellings = {}
        for index, block, number, start, end, part in zip(*(column.tolist() for column in columns), strict=True):
            if number not in (known := pool.splits[block].spellings):
                known[number] = spelled(pool.texts[block], start, end, part)
            spellings[index] = known[number]
        return spellings

    def _listed(self, names: Ints) -> dict[int, str]:
        pool, mentions = self._pool, self._candidates.names
        # A name shows its parts, which follow it among the mentions.
        is_whole = pool.mentions["part"] == Part.WHOLE
        is_listed = np.zeros(len(is_whole), bool)
        is_listed[mentions[names]] = True
        is_inside = np.zeros(pool.name_count, bool)
        is_inside[pool.name_id[is_listed[np.maximum.accumulate(np.arange(len(is_whole)) * is_whole)] & ~is_whole]] = 1
        names = names[~is_inside[self._name_ids[names]]]
        names = names[np.argsort(self._name_blocks[names], kind="stable")]
        blocks = self._name_blocks[names]
        names = np.sort(names[np.arange(len(names)) - blocks.searchsorted(blocks) < _NAMES_PER_BLOCK])
        return dict(zip(mentions[names].tolist(), map(self._spellings.__getitem__, names.tolist()), strict=True))
