"""The lines that the agent's own later edits have replaced, which no excerpt may quote."""

from collections import defaultdict

import numpy as np

from reefline_rules.analysis.lines import Sign
from reefline_rules.analysis.spans import Ints, Mask
from reefline_rules.analysis.tools import FILE_ACTS, Act
from reefline_rules.ranking.pool import Pool, greatest

_SHORTEST = 3  # characters; a lone bracket is not worth a gap
_SEARCHED = 8  # earlier blocks of a file in which part of a line is sought


def replaced_rows(pool: Pool) -> Mask:
    """Where a block is not of one known file, as with a search, only its longer lines are matched, with any edit's."""
    files = [
        [pool.files[path] for path in entry.call.paths] if entry.call.act in FILE_ACTS else [] for entry in pool.entries
    ]
    file = np.array([each[0] if len(each) == 1 else 0 for each in files])
    changes = pool.changes & (pool.failed == 0)
    writes = np.flatnonzero(changes & (file > 0) & pool.does(Act.WRITE))
    replaced: Mask = pool.spread(greatest(file[writes], writes, len(pool.files) + 1)[file] > np.arange(len(file)))

    signs, body = pool.rows["sign"], pool.rows["body"]
    taken = np.flatnonzero(signs == Sign.REPLACED)
    taken = taken[changes[pool.block[taken]] & (body[taken] >= _SHORTEST)]
    if len(taken):
        rows = _same_lines(pool, taken, files, file)
        replaced[_placed(pool, rows, taken)] = True
        replaced[_partly_replaced(pool, taken[~np.isin(pool.line_id[taken], pool.line_id[rows])], file)] = True
    return replaced & pool.is_passage


def _same_lines(pool: Pool, taken: Ints, files: list[list[int]], file: Ints) -> Ints:
    """The rows that equal a line which a later call took out of their file."""
    last_edit = {
        (line, number): block
        for line, block, long in zip(*(a[taken].tolist() for a in (pool.line_id, pool.block, pool.long)), strict=True)
        for number in [*files[block], *[0] * long]
    }
    is_taken = np.zeros(pool.line_count, bool)
    is_taken[pool.line_id[taken]] = True
    rows = np.flatnonzero(is_taken[pool.line_id] & pool.is_passage)
    blocks = pool.block[rows]
    keys = zip(pool.line_id[rows].tolist(), file[blocks].tolist(), strict=True)
    return rows[np.array([last_edit.get(key, -1) for key in keys], np.intp) > blocks]


def _placed(pool: Pool, rows: Ints, taken: Ints) -> Ints:
    """Of equal lines in one block, those that have the neighbour which the edit gave. With none, all of them."""
    ids, last = pool.line_id, len(pool.rows) - 1
    _, group, copies = np.unique(pool.block[rows] * pool.line_count + ids[rows], False, True, True)
    if len(copies) == len(rows):
        return rows
    alike = np.zeros(len(rows), np.intp)
    for side in (-1, 1):
        found, given = (ids[each] * pool.line_count + ids[(each + side).clip(0, last)] for each in (rows, taken))
        alike += np.isin(found, given)
    return rows.compress(alike == greatest(group, alike, len(copies))[group])


def _partly_replaced(pool: Pool, taken: Ints, file: Ints) -> list[int]:
    """An edit's old text may begin or end in the middle of a line."""
    after = np.minimum(taken + 1, len(pool.rows) - 1)
    taken = taken[pool.is_passage[taken - 1] | (pool.rows["newlines"][taken] == 0) | (pool.rows["body"][after] == 0)]
    blocks, rows = defaultdict[int, list[int]](list), []
    for block, number in enumerate(file.tolist() if len(taken) else ()):
        blocks[number].append(block)
    for row, block in zip(taken.tolist(), pool.block[taken].tolist(), strict=True):
        start, end = pool.offsets[row : row + 2] - pool.offsets[pool.firsts[block]]
        part = pool.splits[block].text[start:end].strip()
        for earlier in [each for each in blocks[file[block]] if each < block][-_SEARCHED:] if file[block] else ():
            text, origin = pool.texts[earlier], pool.offsets[pool.firsts[earlier]]
            at, limit = -1, pool.offsets[pool.firsts[earlier + 1]] - origin
            while (at := text.find(part, at + 1, limit)) >= 0:
                rows.append(int(pool.offsets.searchsorted(origin + at, "right")) - 1)
    return rows
