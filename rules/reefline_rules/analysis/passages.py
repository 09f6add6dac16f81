"""A block as passages, which an excerpt keeps or omits: its lines, and the pieces of any enormous line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from reefline_rules.analysis.lines import ERROR, LINE, NAME, PIECE, Form, Sign, Tables, own_number, read_texts, seam
from reefline_rules.analysis.sizes import estimate
from reefline_rules.analysis.spans import Table
from reefline_rules.analysis.tools import call_texts
from reefline_rules.analysis.wrapping import unwrap
from reefline_rules.conversation import Block, Kind

SHORTEST_LINE = 20  # shorter lines are too common to stand for anything
# Of an enormous text, only the ends and a few slabs with errors are read closely.
_CLOSE_READ, _SLAB, _ERROR_SLABS = 400_000, 32_000, 8
_SAMPLE = 2000  # characters of a slab that is not read, from which its tokens are estimated


class SplitText(Struct, frozen=True, gc=False):
    tables: Tables
    """The passages, followed for a call by the lines of its other arguments."""
    count: int
    """Of the passages."""
    tokens: float
    """The estimate of the whole block, by which its passages are scaled to its true size."""
    line_count: int
    numbers: tuple[int, int] | None
    """The first and last of its own line numbers, if most lines have one."""
    text: str
    """The text that the tables describe, where it is not the block's own: unescaped arguments, or unwrapped output."""
    spellings: dict[int, str] = field(default_factory=dict)
    """How the names that were ever worth listing are spelled, by their number in its table."""

    @property
    def table(self) -> Table:
        return np.frombuffer(self.tables.lines, LINE)

    @property
    def lines(self) -> frozenset[int]:
        """The keys of its longer lines."""
        table = self.table
        return frozenset(table["key"][table["body"] >= SHORTEST_LINE].tolist())

    @property
    def names(self) -> frozenset[int]:
        """The keys of its names. A line that is one name and no more has the same key."""
        return frozenset(np.frombuffer(self.tables.names, NAME)["key"].tolist())


class _Slab(NamedTuple):
    text: str
    start: int
    end: int
    closely: bool


def read(block: Block, end: int) -> SplitText:
    return read_many([(block, end)])[0]


def read_many(blocks: Sequence[tuple[Block, int]]) -> list[SplitText]:
    """Split each call's unescaped arguments, and each other block's text up to the end that is given with it."""
    texts = [_texts(block, end) for block, end in blocks]
    slabs = [[list(_slabs(text)) for text in each] for each in texts]
    close = [slab.text[slab.start : slab.end] for each in slabs for part in each for slab in part if slab.closely]
    tables = iter(read_texts(close))
    return [
        _split(block, end, parts, [_joined([next(tables) if s.closely else _unread(s) for s in part]) for part in each])
        for (block, end), parts, each in zip(blocks, texts, slabs, strict=True)
    ]


def _texts(block: Block, end: int) -> tuple[str, ...]:
    if block.kind is Kind.CALL:
        new, old, rest = call_texts(block)
        return new, old, rest and f" {rest}"  # or a path would run on from the text before it
    return (unwrap(block.text[:end]) if block.kind is Kind.RESULT else block.text[:end],)


def _slabs(text: str) -> Iterator[_Slab]:
    start, end, errors = 0, len(text), 0
    while start < end:
        reach = min(end, start + _SLAB)
        stop = end if reach == end else text.rfind("\n", start + _SLAB // 2, reach) + 1 or seam(text, reach - PIECE)
        closely = start < _CLOSE_READ or stop > end - _CLOSE_READ
        if not closely and errors < _ERROR_SLABS and ERROR.search(text, start, stop):
            closely, errors = True, errors + 1
        yield _Slab(text, start, stop, closely)
        start = stop


def _unread(slab: _Slab) -> Tables:
    text, start, end, _ = slab
    line = np.zeros(1, LINE)
    line["size"], line["newlines"], line["form"] = end - start, text.count("\n", start, end), Form.UNREAD
    line["tokens"] = estimate(text[start : start + _SAMPLE]) * (end - start) / _SAMPLE
    return Tables(line.tobytes())


def _joined(parts: Sequence[Tables]) -> Tables:
    return parts[0] if len(parts) == 1 else Tables(*map(b"".join, zip(*parts, strict=True)))


def _split(block: Block, end: int, texts: tuple[str, ...], parts: list[Tables]) -> SplitText:
    text, table = texts[0], np.frombuffer(parts[0].lines, LINE)
    line_count = int(table["newlines"].sum()) + (not text.endswith("\n"))
    if block.kind is Kind.CALL:
        tables = _joined(parts)
        tables = tables._replace(lines=_signed(tables, [len(part.lines) // LINE.itemsize for part in parts], text))
        return SplitText(tables, len(table), estimate(block.text), line_count, None, "".join(texts))
    numbers, numbered = None, table["numbered"].nonzero()[0]
    if len(numbered) * 2 > line_count:
        first, last = (own_number(text, int(table["size"][:index].sum())) for index in numbered[[0, -1]])
        numbers = first, last
    tokens = float(table["tokens"].sum(dtype=float))
    if len(text) < min(end, len(block.text)):
        return SplitText(parts[0], len(table), estimate(block.text), line_count, numbers, text)
    return SplitText(parts[0], len(table), tokens + estimate(block.text[end:]), line_count, numbers, "")


def _signed(tables: Tables, counts: list[int], text: str) -> bytes:
    """A call's lines, with those marked that it takes out of a file."""
    table, (new, old, _) = np.frombuffer(tables.lines, LINE).copy(), counts
    signs = table["sign"]
    is_patch = "*** Begin Patch" in text[:PIECE] or "\n@@" in text[:_SAMPLE]
    signs[new:] = Sign.ASIDE
    if old or is_patch:
        taken = signs == Sign.MINUS if is_patch else np.zeros(len(table), bool)
        taken[new : new + old] = True
        stays = set(table["key"][:new][~taken[:new]].tolist())
        signs[taken] = [Sign.ASIDE if key in stays else Sign.REPLACED for key in table["key"][taken].tolist()]
    return table.tobytes()
