"""The lines and names of many blocks as flat arrays, in the order of time."""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np

from reefline_rules.analysis.lines import LINE, NAME, STEM, Sign
from reefline_rules.analysis.passages import SHORTEST_LINE
from reefline_rules.analysis.spans import Floats, Ints, Mask, Table
from reefline_rules.analysis.tools import CHANGES, FILE_ACTS, Act, file_name
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind

_ACTS = {act: number for number, act in enumerate(dict.fromkeys([*FILE_ACTS, Act.SEARCH, Act.SHELL, *Act]))}
_COMPARED = 50  # paths that end in the same file name


class Voice(IntEnum):
    RESULT = 0
    CALL = 1
    PROSE = 2
    PERSON = 3
    OTHER = 4


_VOICES = {Kind.RESULT: Voice.RESULT, Kind.CALL: Voice.CALL, Kind.PROSE: Voice.PROSE}


class Pool:
    """A row is a line of a block, and a mention is a name in a row. Equal lines share an id, as do equal names."""

    def __init__(self, transcript: Transcript, entries: Sequence[PlacedBlock]) -> None:
        self.transcript, self.entries = transcript, entries
        self.splits = transcript.read_all(entries)
        lines, names, stems = zip(*[split.tables for split in self.splits], strict=True)
        self.rows: Table = np.frombuffer(b"".join(lines), LINE)
        self.mentions: Table = np.frombuffer(b"".join(names), NAME)
        self.stems: Table = np.frombuffer(b"".join(stems), STEM)
        self.counts: Ints = np.fromiter(map(len, lines), np.intp, len(lines)) // LINE.itemsize
        self.firsts: Ints = totals(self.counts)
        """Each block's first row, and last the number of rows."""
        self.passage_ends: Ints = self.firsts[:-1] + np.array([split.count for split in self.splits], np.intp)
        self.texts = [split.text or entry.block.text for split, entry in zip(self.splits, entries, strict=True)]
        self.block: Ints = np.arange(len(entries)).repeat(self.counts)
        self.mention_row: Ints = np.arange(len(self.rows)).repeat(self.rows["names"])
        self.long: Mask = self.rows["body"] >= SHORTEST_LINE
        self.is_passage: Mask = self.rows["sign"] < Sign.ASIDE
        self.line_id, self.line_count = _ids(self.rows["key"])
        self.name_id, self.name_count = _ids(self.mentions["key"])
        described = [
            (_VOICES.get(e.block.kind, Voice.OTHER), _ACTS[e.call.act], e.step, e.failed, bool(e.info.human_text))
            for e in entries
        ]
        self.voice, self.act, self.step, self.failed, human = np.array(described, np.intp).T
        self.voice[human > 0] = Voice.PERSON
        self.age: Ints = len(transcript.steps) - 1 - self.step
        """Each block's, in steps."""
        self.changes: Mask = (self.voice == Voice.CALL) & self.does(*CHANGES)
        self.is_file: Mask = self.changes | (self.voice == Voice.RESULT) & self.does(*FILE_ACTS)
        """Whether each block holds a file's text."""

    def does(self, *acts: Act) -> Mask:
        """Whether each block is such a call, or answers one."""
        return np.asarray(np.array([act in acts for act in _ACTS])[self.act])

    def spread(self, values: Sequence[float] | Table) -> Table:
        """For each row, its block's value."""
        return np.asarray(values).repeat(self.counts)

    @cached_property
    def offsets(self) -> Ints:
        """The characters before each row, and last in all."""
        return totals(self.rows["size"])

    @cached_property
    def files(self) -> dict[str, int]:
        """A number from 1 for each path of a call. A path shares its number with the one longer path that it ends."""
        numbers: dict[str, int] = {}
        alike = defaultdict[str, list[str]](list)
        for path in sorted({path for entry in self.entries for path in entry.call.paths}, key=lambda p: (-len(p), p)):
            longer, end = alike[file_name(path)], "/" + path.removeprefix("./")
            same = [each for each in longer[:_COMPARED] if each.endswith(end) or each == f".{end}"]
            numbers[path] = numbers[same[0]] if len(same) == 1 else len(numbers) + 1
            longer += [] if same else [path]
        return numbers


def totals(counts: Table) -> Ints:
    """Running totals, from 0."""
    sums = np.zeros(len(counts) + 1, np.intp)
    sums[1:] = counts
    sums.cumsum(out=sums)
    return sums


def running(values: Table) -> Floats:
    """Running totals of fractions, from 0."""
    sums = np.zeros(len(values) + 1)
    values.cumsum(out=sums[1:])
    return sums


def greatest(ids: Ints, values: Table, count: int, default: float = -1) -> Table:
    """For each id, the greatest of its values."""
    found = np.empty(count, values.dtype)
    found.fill(default)
    np.maximum.at(found, ids, values)
    return found


def _ids(keys: Table) -> tuple[Ints, int]:
    """Numbers from 0 in place of the keys, and how many there are. Sorting values is far quicker than argsort."""
    ordered = keys.astype(np.int64) << 32 | np.arange(len(keys))
    ordered.sort()
    in_order, ids = ordered >> 32, np.zeros(len(keys), np.intp)
    ids[ordered & 0xFFFFFFFF] = ranks = totals(in_order[1:] != in_order[:-1])[: len(keys)]
    return ids, int(ranks[-1]) + 1 if len(keys) else 0
