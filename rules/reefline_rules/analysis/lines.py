"""Texts as tables of their lines, names and words. Many texts are read in one pass, with arrays."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from reefline_rules.analysis.names import find_names, find_stems, traits_of
from reefline_rules.analysis.spans import LONGEST_TEXT, Ints, Spans, Table


class Form(IntEnum):
    PLAIN = 0
    COMMENT = 1
    IMPORT = 2
    DEFINITION = 3
    ERROR = 4
    PIECE = 5  # part of an enormous line
    UNREAD = 6  # many lines from the middle of an enormous text


class Sign(IntEnum):
    NONE = 0
    PLUS = 1
    MINUS = 2
    ASIDE = 3  # in a call's other arguments: its paths, and the old text that an edit leaves as it is
    REPLACED = 4  # taken out of a file by this very call


# A line's body is what remains without its number, sign and indentation. By its key the line is known elsewhere.
LINE = np.dtype(
    [
        *[("key", "u4"), ("tokens", "f4"), ("size", "u2"), ("newlines", "u2"), ("body", "u2"), ("names", "u2")],
        *[("stems", "u1"), ("indent", "u1"), ("form", "u1"), ("sign", "u1"), ("gutter", "u1"), ("numbered", "?")],
    ],
    align=True,
)
NAME = np.dtype(
    [("key", "u4"), ("offset", "u2"), ("size", "u1"), ("tokens", "u1"), ("traits", "u1"), ("part", "u1")], align=True
)
STEM = np.dtype("u2")

_OPENING = re.compile(
    r"(?: {0,8}+(?:Line |L)?(\d{1,7}+)(?:[→\t:|-]|\. |\.$)"
    r"|[\w/@-]{0,200}+(?:\.[\w./@-]{1,200}?[:-]|:)\d{1,7}+[:-])?"
    r"((?:[+-](?![+-]{2}))?[ \t]*+(?:[+-] ++|\d{1,3}\. )?)"
    r"(?:(//|#(?![#i])|/?\*(?!\*\*))"
    r'|(import |from \S+ import |#include |use |"[\w.]+/[\w./-]+"$)'
    r"|((?:(?:export|default|pub|pub\(crate\)|public|private|protected|static|abstract|async|final) )*+"
    r"(?:def|class|func|fn|function|interface|struct|enum|trait|impl|type|module|namespace) [\w(*]"
    r"|export const |#{2,3} \w|diff --git |\*\*\* \w+ File: ))?",
    re.MULTILINE,
)
_NUMBER, _INDENT = 1, 2  # groups; the later ones are in the order of `Form`
ERROR = re.compile(
    r"Traceback \(most|E(?:(?:rror|xception)(?:: |$)|RROR)|FA(?:IL|TAL)|CRITICAL|panic(?:: |ked at)|npm ERR!|not ok \d"
    r"|fa(?:tal: |iled(?<=\d failed))|error(?:\[\w+\]| TS\d+)?: |Segmentation fault|✗|✕|✖|エラー|失敗|错误",
    re.MULTILINE,
)
_SEAMS = ("\\n", "},", "。", ". ", "],", ", ", ",", "、", " ")  # where to break an enormous line, best first
_JOINERS = "\u200d"
_LONGEST_LINE, PIECE = 800, 320
_SIGNS = np.zeros(256, np.uint8)
_SIGNS[ord("+")], _SIGNS[ord("-")] = Sign.PLUS, Sign.MINUS


class Tables(NamedTuple):
    """The bytes of arrays of `LINE`, `NAME` and `STEM`. They hold no positions, so those of two texts can be joined."""

    lines: bytes = b""
    names: bytes = b""
    stems: bytes = b""


def read_texts(texts: Sequence[str]) -> list[Tables]:
    """Each text must be well short of `LONGEST_TEXT`."""
    return [tables for batch in _batches(texts) for tables in _read(batch)]


def own_number(text: str, start: int) -> int:
    """The number that a tool put before the line at `start`."""
    return int(cast(re.Match[str], _OPENING.match(text, start))[_NUMBER])


def seam(text: str, start: int) -> int:
    """Where a piece of an enormous line ends: never inside a character, a cluster or an escape."""
    end = start + PIECE
    for each in _SEAMS:
        if (found := text.rfind(each, start + PIECE // 3, end)) >= 0:
            end = found + len(each)
            break
    else:
        while end > start + PIECE // 2 and (escape := text.rfind("\\", end - 6, end)) >= 0:
            end = escape
    while end > start + PIECE // 4 and _clings(text, end):
        end -= 1
    return end


def _clings(text: str, at: int) -> bool:
    character = text[at]
    follows = unicodedata.category(character) in ("Mn", "Mc", "Me", "Sk") or "\udc00" <= character <= "\udfff"
    return follows or character in _JOINERS or text[at - 1] in _JOINERS


def _batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    first, size = 0, 2
    for index, text in enumerate(texts):
        if size + len(text) + 1 > LONGEST_TEXT:
            yield texts[first:index]
            first, size = index, 2
        size += len(text) + 1
    yield texts[first:]


def _read(texts: Sequence[str]) -> list[Tables]:
    ended = [text if text[-1:] in "\n" else text + "\n" for text in texts]
    if not any(ended):
        return [Tables()] * len(texts)
    spans = Spans("".join(["\n", *ended]))
    bounds, pieces = _bounds(spans)
    lines, firsts = _lines(spans, bounds, pieces), bounds.searchsorted(list(accumulate(map(len, ended), initial=1)))
    unended = firsts[1:][[len(text) < len(longer) for text, longer in zip(texts, ended, strict=True)]] - 1
    lines["size"][unended] -= 1
    lines["newlines"][unended] = 0

    traits = traits_of(spans)
    found, (places, stems) = find_names(spans, traits), find_stems(spans, traits)
    name_bounds, stem_bounds = found.starts.searchsorted(bounds), places.searchsorted(bounds)
    lines["names"], lines["stems"] = name_bounds[1:] - name_bounds[:-1], stem_bounds[1:] - stem_bounds[:-1]
    names = np.zeros(len(found.starts), NAME)
    names["key"], names["size"] = spans.keys(found.starts, found.ends), found.ends - found.starts
    names["offset"] = found.starts - bounds[:-1].repeat(lines["names"])
    names["tokens"] = np.clip(spans.tokens(found.starts, found.ends) + 0.9, 1, 255)
    names["traits"], names["part"] = found.traits, found.parts
    parted = _parted(lines, firsts), _parted(names, name_bounds[firsts]), _parted(stems, stem_bounds[firsts])
    return list(map(Tables, *parted))


def _parted(table: Table, bounds: Ints) -> list[bytes]:
    data = table.tobytes()
    return [data[start:end] for start, end in pairwise((bounds * table.itemsize).tolist())]


def _bounds(spans: Spans) -> tuple[Ints, list[int]]:
    """Where each line or piece starts, and last where the text ends; and the starts of the pieces alone."""
    bounds, pieces = np.flatnonzero(spans.codes == ord("\n")) + 1, []
    for index in np.flatnonzero(bounds[1:] - bounds[:-1] > _LONGEST_LINE).tolist():
        start, end = bounds[index : index + 2].tolist()
        pieces.append(start)
        while end - start > PIECE + 1:
            pieces.append(start := seam(spans.text, start))
    return np.union1d(bounds, pieces) if pieces else bounds, pieces


def _lines(spans: Spans, bounds: Ints, pieces: list[int]) -> Table:
    codes, starts, ends, count = spans.codes, bounds[:-1], bounds[1:], len(bounds) - 1
    opened = cast(list[re.Match[str]], list(map(_OPENING.match, repeat(spans.text), starts.tolist(), ends.tolist())))
    indents = np.fromiter(chain.from_iterable(map(re.Match.span, opened, repeat(_INDENT))), np.intp, 2 * count)
    margins, bodies = indents[::2], indents[1::2]
    body_ends = ends.copy()
    for _ in range(4):  # a newline, a carriage return and some spaces
        body_ends -= (codes[body_ends - 1] <= ord(" ")) & (body_ends > bodies)
    lines = np.zeros(count, LINE)
    lines["key"], lines["body"] = spans.keys(bodies, body_ends.clip(bodies)), body_ends - bodies
    lines["tokens"] = np.maximum(spans.tokens(starts, ends), 0.5)
    lines["gutter"] = np.clip(spans.tokens(starts, margins) * 10, 0, 255)
    lines["size"], lines["newlines"] = ends - starts, codes[ends - 1] == ord("\n")
    lines["numbered"] = np.fromiter(map(re.Match.start, opened, repeat(_NUMBER)), np.intp, count) >= 0
    first = codes[np.minimum(margins, len(codes) - 1)]
    lines["sign"] = _SIGNS[first] * (margins == starts) * (bodies > margins)
    # In tabs or pairs of spaces, so that one more space from a patch or a line number makes no difference.
    width = bodies - margins
    lines["indent"] = np.minimum(np.where(codes[bodies - 1] == ord("\t"), width - (first != ord("\t")), width // 2), 99)
    forms = np.fromiter(map(attrgetter("lastindex"), opened), np.intp, count) - _INDENT
    forms[starts.searchsorted(pieces)] = Form.PIECE
    errors = starts.searchsorted(list(map(re.Match.start, ERROR.finditer(spans.text))), "right") - 1
    forms[errors[forms[errors] != Form.DEFINITION]] = Form.ERROR
    lines["form"] = forms
    return lines
