"""A text as passages: the short runs of whole lines that an excerpt keeps or omits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from reefline_rules.analysis.names import names_in, shape
from reefline_rules.analysis.sizes import estimate
from reefline_rules.analysis.tools import call_texts
from reefline_rules.conversation import Block, Kind

# What tools put before a line of a file: its number, a search's path and number, or a patch's sign.
_PREFIX = re.compile(r" {0,8}(?:Line |L)?(\d{1,7})(?:[→\t:|-]|\. |\.$)|[\w./@-]{1,300}?[:-]\d{1,7}[:-]|[+-](?![+-])")
_DEFINITION = re.compile(
    r"(?:(?:export|default|pub|pub\(crate\)|public|private|protected|static|abstract|async|final) )*"
    r"(?:def|class|func|fn|function|interface|struct|enum|trait|impl|type|module|namespace) [\w(*]"
    r"|export const |#{2,3} \w|diff --git |\*\*\* \w+ File: "
)
_ERROR = re.compile(
    r"Traceback \(most|(?:Error|Exception)(?:: |$)|ERROR|FAIL|FATAL|CRITICAL|panic: |panicked at|fatal: |npm ERR!"
    r"|error(?:\[\w+\]| TS\d+)?: |\d failed|not ok \d|Segmentation fault|[✗✕✖]|エラー|失敗|错误",
    re.MULTILINE,
)
_IMPORT = re.compile(r'^(?:import |from \S+ import |#include |use |"[\w.]+/[\w./-]+"$)', re.MULTILINE)
_COMMENT = re.compile(r"^(?://|#|/?\*)", re.MULTILINE)
_SEAMS = ("\\n", "},", "。", ". ", "],", ", ", ",", "、", " ")  # where to break an enormous line, best first
_JOINERS = "\u200d"

SHORTEST_LINE = 20  # shorter lines are too common to stand for anything
_LONGEST_LINE, _PIECE = 800, 320
_MOST_LINES, _MOST_CHARS, _EDGE_LINES = 8, 320, 2
# Of an enormous text, only the ends and a few slabs with errors are read closely.
_CLOSE_READ, _SLAB, _ERROR_SLABS = 400_000, 32_000, 8


class Form(IntEnum):
    PLAIN = 0
    DEFINITION = 1
    ERROR = 2
    NEAR_ERROR = 3
    FRAGMENT = 4  # part of an enormous line
    UNREAD = 5
    IMPORTS = 6
    COMMENT = 7


class Passage(NamedTuple):
    start: int
    end: int
    line: int
    tokens: float
    form: Form
    lines: tuple[int, ...]
    """Hashes of its longer lines, without prefix or indentation, by which the same line is known elsewhere."""
    names: tuple[str, ...]


class Mention(NamedTuple):
    passage: int
    times: int
    shape: int
    tokens: float


@dataclass(frozen=True, slots=True)
class SplitText:
    passages: tuple[Passage, ...]
    tokens: float
    """The estimate of the whole block, by which its passages are scaled to its true size."""
    line_count: int
    numbers: tuple[int, int] | None
    """The first and last of its own line numbers, if most lines have one."""
    lines: frozenset[int]
    names: dict[str, Mention]
    text: str
    """A call's unescaped text. Other blocks hold their own."""

    @property
    def count(self) -> int:
        return len(self.passages)

    @property
    def weight(self) -> int:
        """Roughly the bytes that this takes in memory."""
        return 700 + 260 * len(self.passages) + 70 * len(self.lines) + 130 * len(self.names) + len(self.text)


def read(block: Block, end: int) -> SplitText:
    """Split a call's unescaped arguments, or another block's text up to `end`."""
    call = block.kind is Kind.CALL
    text, _, rest = call_texts(block) if call else (block.text, "", "")
    end = len(text) if call else end
    splitter = _Splitter(text, is_patch=call and "*** Begin Patch" in text[:_PIECE])
    for start, stop, closely in _regions(text, end):
        splitter.take(start, stop) if closely else splitter.skip(start, stop)
    passages = splitter.passages
    for index, passage in enumerate(passages):
        near = passages[max(0, index - 1) : index + 2]
        if passage.form in (Form.PLAIN, Form.FRAGMENT, Form.COMMENT) and any(
            other.form is Form.ERROR for other in near
        ):
            passages[index] = passage._replace(form=Form.NEAR_ERROR)
    places = dict.fromkeys(names_in(rest[:_SLAB]), -1)
    times = Counter(places.keys())
    for index, passage in enumerate(passages):
        times.update(passage.names)
        for name in passage.names:
            if name not in places or passage.form is Form.DEFINITION:
                places[name] = index
    names = {name: Mention(place, times[name], *_traits(name)) for name, place in places.items()}
    lines = frozenset(line for passage in passages for line in passage.lines)
    numbers = splitter.numbers
    count = splitter.line - text.endswith("\n", 0, end)
    span = (numbers[0], numbers[-1]) if len(numbers) * 2 > count else None
    tokens = estimate(block.text) if call else sum(passage.tokens for passage in passages) + estimate(text[end:])
    return SplitText(tuple(passages), tokens, count, span, lines, names, text if call else "")


@lru_cache(maxsize=1 << 14)
def _traits(name: str) -> tuple[int, float]:
    """Its shape, and the tokens that it takes in a list."""
    return shape(name), estimate(f" {name}") + 1


def _regions(text: str, end: int) -> Iterator[tuple[int, int, bool]]:
    start, errors = 0, 0
    while start < end:
        reach = min(end, start + _SLAB)
        stop = end if reach == end else text.rfind("\n", start + _SLAB // 2, reach) + 1 or _seam(text, reach - _PIECE)
        closely = start < _CLOSE_READ or stop > end - _CLOSE_READ
        if not closely and errors < _ERROR_SLABS and _ERROR.search(text, start, stop):
            closely, errors = True, errors + 1
        yield start, stop, closely
        start = stop


def _seam(text: str, start: int) -> int:
    """Where a piece of an enormous line ends: never inside a character, a cluster or an escape."""
    end = start + _PIECE
    for seam in _SEAMS:
        if (found := text.rfind(seam, start + _PIECE // 3, end)) >= 0:
            end = found + len(seam)
            break
    else:
        while end > start + _PIECE // 2 and (escape := text.rfind("\\", end - 6, end)) >= 0:
            end = escape
    while end > start + _PIECE // 4 and _clings(text, end):
        end -= 1
    return end


def _clings(text: str, at: int) -> bool:
    character = text[at]
    follows = unicodedata.category(character) in ("Mn", "Mc", "Me", "Sk") or "\udc00" <= character <= "\udfff"
    return follows or character in _JOINERS or text[at - 1] in _JOINERS


class _Splitter:
    """Ends a passage at a blank line or a size. A definition, the opening and the ending stand alone."""

    def __init__(self, text: str, is_patch: bool) -> None:
        self.text, self.is_patch = text, is_patch
        self.passages: list[Passage] = []
        self.numbers: list[int] = []
        self.line = 1
        self._start = 0
        self._bodies: list[str] = []

    def skip(self, start: int, end: int) -> None:
        tokens = estimate(self.text[start : start + 2000]) * (end - start) / 2000
        self.passages.append(Passage(start, end, self.line, tokens, Form.UNREAD, (), ()))
        self.line += self.text.count("\n", start, end)
        self._start = end

    def take(self, start: int, end: int) -> None:
        text = self.text
        while start < end:
            inside = start > 0 and text[start - 1] != "\n"
            reach = _PIECE if inside else _LONGEST_LINE
            stop = text.find("\n", start, min(end, start + reach)) + 1 or (end if end - start <= reach else 0)
            if stop and not inside:
                self._take_line(start, stop, end)
            else:
                stop = stop or _seam(text, start)
                self._close(start)
                self._bodies = text[start:stop].replace("\\t", " ").replace("\\n", "\n").split("\n")
                self._close(stop, Form.FRAGMENT)
            start = stop
        self._close(end)

    def _take_line(self, start: int, stop: int, end: int) -> None:
        line = self.text[start:stop]
        prefix = _PREFIX.match(line)
        body = (line[prefix.end() :] if prefix else line).strip()
        if prefix and prefix[1]:
            self.numbers.append(int(prefix[1]))
        if self.is_patch and line[0] == "-":
            body = ""  # it is no longer in the file
        defines = _DEFINITION.match(body)
        ending = end - start <= _MOST_CHARS // 2 < end - self._start
        if defines or stop - self._start > _MOST_CHARS * 1.5 or (ending and len(self._bodies) > 1):
            self._close(start)
        self._bodies.append(body)
        count = len(self._bodies)
        full = count >= (_MOST_LINES if self.passages else _EDGE_LINES + 1) or stop - self._start >= _MOST_CHARS
        if defines or (end - stop > _MOST_CHARS // 4 and (full or (not body and count > 3))):
            self._close(stop, Form.DEFINITION if defines else Form.PLAIN)

    def _close(self, end: int, form: Form = Form.PLAIN) -> None:
        if end == self._start:
            return
        text, bodies = self.text[self._start : end], "\n".join(self._bodies)
        if form is not Form.DEFINITION and _ERROR.search(bodies):
            form = Form.ERROR
        elif form is Form.PLAIN:
            half = (len(self._bodies) - self._bodies.count("")) / 2
            mostly = ((Form.IMPORTS, _IMPORT), (Form.COMMENT, _COMMENT))
            form = next((kind for kind, pattern in mostly if len(pattern.findall(bodies)) > half), form)
        lines = tuple([hash(body) for body in dict.fromkeys(self._bodies) if len(body) >= SHORTEST_LINE])
        names = tuple(dict.fromkeys(names_in(bodies if "\\" in text or self.is_patch else text)))
        self.passages.append(Passage(self._start, end, self.line, estimate(text), form, lines, names))
        self.line += text.count("\n")
        self._start, self._bodies = end, []
