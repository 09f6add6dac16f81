"""What the history says about how likely a line or a name is to be used again. Fitting and ranking share this."""

import numpy as np

from reefline_rules.analysis.blocks import files_of
from reefline_rules.analysis.lines import Form
from reefline_rules.analysis.names import Part, Trait
from reefline_rules.analysis.spans import Floats, Ints, Mask, Table
from reefline_rules.analysis.tools import READS
from reefline_rules.ranking.pool import Pool, Voice, greatest, totals

Columns = dict[str, Table]

_NEVER = 9999  # as an age or a distance
_GRAIN = 1 << 30
_NEAR, _AROUND, _NEAR_NAME = 3, 15, 6  # rows to each side


def _fading(age: Table, half_life: int) -> Floats:
    return np.asarray(half_life / (half_life + age))


def _running_sum(values: Table, ids: Ints, ends: Ints) -> Floats:
    """Of `values[ids]`, up to each of the ends. Whole numbers add up ten times faster than fractions."""
    return totals((values * _GRAIN).astype(np.intp).take(ids)).take(ends) / _GRAIN


class _Windows:
    """For some rows, the rows near each one in its block."""

    def __init__(self, pool: Pool, rows: Ints, radius: int) -> None:
        blocks = pool.block[rows]
        self._starts = np.maximum(rows - radius, pool.firsts[blocks])
        self._ends = np.minimum(rows + radius + 1, pool.firsts[blocks + 1])

    def share(self, parts: Table, wholes: Table) -> Table:
        """Both are running totals over the pool's rows."""
        starts, ends = self._starts, self._ends
        return np.asarray((parts.take(ends) - parts.take(starts)) / (wholes.take(ends) - wholes.take(starts) + 1))


class Evidence:
    def __init__(self, pool: Pool, replaced: Mask) -> None:
        self._pool, self._replaced = pool, replaced
        is_own = (pool.voice == Voice.CALL) | (pool.voice == Voice.PROSE)
        is_talk = (is_own & ~pool.is_file) | (pool.voice == Voice.PERSON)  # prose, commands and requests
        self._age, self._is_own = pool.spread(pool.age), pool.spread(is_own)
        self._blocks = _block_features(pool)
        index, is_definition = np.arange(len(pool.rows)), pool.rows["form"] == Form.DEFINITION
        self._definition = np.maximum.accumulate(np.where(is_definition, index, pool.firsts[pool.block]))

        # How much each row's names have lately been talked of. A common name counts for less.
        self._mention_block = block = pool.block[pool.mention_row]
        self._mentions = np.bincount(pool.name_id, None, pool.name_count)
        self._talked_of = _youngest(pool.name_id, pool.age[block], is_talk[block], pool.name_count)
        talk = _fading(self._talked_of, 4) / np.sqrt(np.sqrt(self._mentions))
        self._names, self._stems = totals(pool.rows["names"]), totals(pool.rows["stems"])
        self._talk = _running_sum(talk, pool.name_id, self._names)

        # How much each row's words have in common with what was lately said, written and asked for.
        stems, counts = pool.stems.astype(np.intp), np.diff(self._stems[pool.firsts])
        # Only the stems that occur are numbered, which keeps the tables small.
        frequency = np.bincount(stems)
        present = np.flatnonzero(frequency > 0)
        rarity, frequency[present] = 1 / np.sqrt(frequency[present] + 20), np.arange(len(present))
        stems = frequency.take(stems)
        lately, is_person = _fading(pool.age, 3) ** 2, pool.voice == Voice.PERSON
        is_request = is_person & (pool.age == pool.age[is_person].min(initial=_NEVER))

        def overlap(weights: Table) -> Floats:
            weighted = stems[(weights > 0).repeat(counts)], weights.repeat(counts * (weights > 0))
            sums = _running_sum(np.sqrt(np.bincount(*weighted, len(present))) * rarity, stems, self._stems)
            return sums * float(len(stems) / (sums[-1] + 1e-9))

        self._said, self._written = overlap(lately * (is_talk & is_own)), overlap(lately * is_own)
        self._asked = overlap(is_request)

    def of_lines(self, rows: Ints) -> Columns:
        pool, age, is_own = self._pool, self._age, self._is_own
        ids, count, forms = pool.line_id, pool.line_count, pool.rows["form"]
        is_result = pool.spread(pool.voice == Voice.RESULT)
        own_ids, own_ages = ids[is_own], age[is_own]
        copies, own_copies = np.bincount(ids, None, count), np.bincount(own_ids, None, count)
        is_reused = np.zeros(count, bool)
        is_reused[own_ids[own_ages < greatest(ids, age, count)[own_ids]]] = True
        is_output = pool.spread((pool.voice == Voice.RESULT) & ~pool.is_file)
        found = _fading(_youngest(ids, age, is_output, count), 4)
        is_written = pool.long & (own_copies[ids] > is_own)  # by the model, elsewhere
        marks = np.append(np.flatnonzero(is_written & (copies[ids] < 8) | self._replaced), len(ids))
        mark = marks[marks.searchsorted(rows)]

        near, around = _Windows(pool, rows, _NEAR), _Windows(pool, rows, _AROUND)
        every, long, line = np.arange(len(ids) + 1), totals(pool.long), ids[rows]
        blocks, definition = pool.block[rows], self._definition[rows]
        return {
            **{name: column[blocks] for name, column in self._blocks.items()},
            "length": pool.rows["body"][rows],
            "indent": pool.rows["indent"][rows],
            "copies": copies[line],
            "times written": own_copies[line],
            "written lately": np.bincount(own_ids, _fading(own_ages, 8), count)[line],
            "last written": _youngest(ids, age, is_own, count)[line],
            "last read": _youngest(ids, age, is_result, count)[line],
            "rows to a written line": np.where(mark < pool.firsts[blocks + 1], mark - rows, _NEVER),
            "written near": near.share(totals(is_written), long),
            "reused near": near.share(totals(pool.long & is_reused[ids]), long),
            "imports near": near.share(totals(forms == Form.IMPORT), every),
            "comments around": around.share(totals(forms == Form.COMMENT), every),
            "in output around": around.share(
                _running_sum(np.append(found, 0), np.where(pool.long, ids, count), every), long
            ),
            "names talked of near": near.share(self._talk, self._names),
            "names talked of around": around.share(self._talk, self._names),
            "definition talked of": self._talk[definition + 1] - self._talk[definition],
            "words said near": near.share(self._said, self._stems),
            "words written near": near.share(self._written, self._stems),
            "words asked for around": around.share(self._asked, self._stems),
        }

    def of_names(self, mentions: Ints) -> Columns:
        pool, ids, count = self._pool, self._pool.name_id, self._pool.name_count
        is_own, age = self._is_own[pool.mention_row], pool.age[self._mention_block]
        is_whole = pool.mentions["part"] == Part.WHOLE
        rows, name, found = pool.mention_row[mentions], ids[mentions], pool.mentions.take(mentions)
        near, here, blocks = _Windows(pool, rows, _NEAR_NAME), _Windows(pool, rows, 0), pool.block[rows]
        return {
            **{name: column[blocks] for name, column in self._blocks.items()},
            **{f"has {trait.name.lower()}": found["traits"] & trait.value > 0 for trait in _NAME_TRAITS},
            "length": found["size"],
            "tokens per character": found["tokens"] / found["size"],
            "copies": self._mentions[name],
            "share standing alone": np.bincount(ids, is_whole, count)[name] / self._mentions[name],
            "times written": np.bincount(ids, is_own, count)[name],
            "times written alone": np.bincount(ids, is_own & is_whole, count)[name],
            "written lately": np.bincount(ids, is_own * _fading(age, 8), count)[name],
            "last written": _youngest(ids, age, is_own, count)[name],
            "last talked of": self._talked_of[name],
            "steps known": greatest(ids, age, count)[name] - age[mentions],
            "names in its line": pool.rows["names"][rows],
            "rows since a definition": rows - self._definition[rows],
            "names talked of near": near.share(self._talk, self._names),
            "words said near": here.share(self._said, self._stems),
            "words written near": near.share(self._written, self._stems),
        }


_NAME_TRAITS = (Trait.SLASH, Trait.DOT, Trait.DIGIT, Trait.UNDERSCORE)


def _block_features(pool: Pool) -> Columns:
    steps = pool.transcript.steps[pool.step.min() :]
    tokens, turns = (totals(np.array(each)) for each in zip(*[(s.tokens, s.human) for s in steps], strict=True))
    after = pool.step - pool.step.min() + 1
    # Each pair is a block and a file that its call names.
    numbers: dict[str, int] = {}
    files = [files_of(each.block, each.info) for each in [entry.call_block or entry for entry in pool.entries]]
    file = np.array([numbers.setdefault(name, len(numbers)) for each in files for name in each], np.intp)
    block = np.arange(len(files)).repeat(list(map(len, files)))
    is_call = pool.voice == Voice.CALL

    def last(which: Mask) -> Table:
        ages = _youngest(file, pool.age[block], which[block], len(numbers))
        return -greatest(block, -ages[file], len(files), -_NEVER)

    return {
        "voice": pool.voice,
        "act": np.minimum(pool.act, 6),
        "in a file": pool.is_file,
        "age": pool.age,
        "distance": tokens[-1] - tokens[after],
        "user turns since": turns[-1] - turns[after],
        "block size": np.array([split.tokens for split in pool.splits]),
        "file last touched": last(is_call),
        "file last read": last(is_call & pool.does(*READS)),
        "file last changed": last(pool.changes),
        "file changes": greatest(block, np.bincount(file, pool.changes[block])[file], len(files), 0),
    }


def _youngest(ids: Ints, ages: Ints, which: Mask, count: int) -> Table:
    return -greatest(ids.compress(which), -ages.compress(which), count, -_NEVER)
