"""Which lines and names a request would hide, and the copy of each that an excerpt would show."""

import numpy as np

from reefline_rules.analysis.lines import Form, Sign
from reefline_rules.analysis.spans import Ints, Mask
from reefline_rules.ranking.pool import Pool, greatest
from reefline_rules.ranking.replaced import replaced_rows


class Candidates:
    def __init__(self, pool: Pool, shown: Mask, competing: Mask, paid: Mask) -> None:
        """Of the pool's rows, `shown` are in whole blocks, and `competing` in blocks that may be quoted."""
        rows, ids, count = pool.rows, pool.line_id, len(pool.rows)
        self.replaced = replaced_rows(pool)
        self.quotable: Mask = competing & pool.is_passage & ~self.replaced & (rows["form"] != Form.UNREAD)
        self.paid: Mask = paid & self.quotable
        """The rows that are kept in any case. Their room, and one gap in their block, are already counted."""
        shown = shown | self.paid
        # A line stands inside a copy of it that is indented further, but not the other way round.
        indent = rows["indent"].astype(np.intp)
        self.hidden: Mask = greatest(ids[shown], indent[shown], pool.line_count)[ids] < indent
        self.copies: Ints = np.flatnonzero(self.quotable & pool.long & self.hidden)
        """The rows that could show a hidden line."""
        best = greatest(ids[self.copies], self.copies + count * pool.is_file[pool.block[self.copies]], pool.line_count)
        self.lines: Ints = np.sort(best[best >= 0] % max(count, 1))
        """For each hidden line, its newest row, in a file if it stands in any."""

        is_seen = np.zeros(pool.name_count, bool)
        is_seen[pool.name_id[shown[pool.mention_row]]] = True
        listable = self.quotable | (competing & (rows["sign"] == Sign.ASIDE))
        mentions = np.flatnonzero(listable[pool.mention_row] & ~is_seen[pool.name_id])
        best = greatest(pool.name_id[mentions], mentions, pool.name_count)
        self.names: Ints = np.sort(best[best >= 0])
        """For each hidden name, its newest mention."""
