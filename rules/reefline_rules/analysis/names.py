"""Names: the paths, identifiers and ids that a model cannot guess, and so must be able to see."""

import re
import string
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reefline_rules.analysis.spans import Ints, Spans, pairs, runs_of

SHORTEST_NAME, _LONGEST_NAME = 6, 240
_WORD = re.compile(r"\\\w*|(\w[\w./-]{4,240}\w)", re.ASCII)
_NOT_PLAIN_LANGUAGE = re.compile(r"[\d._/]|[a-z][A-Z]")


class Trait(IntEnum):
    """What a name is made of, as bits."""

    DIGIT = 1
    SLASH = 2
    DOT = 4
    UNDERSCORE = 8
    HUMP = 16  # a capital after a small letter
    UPPER = 32
    LOWER = 64
    NOT_HEX = 128


class Part(IntEnum):
    """A name shows the names in it: a path shows its file, and `a.b_c` shows `b_c`."""

    WHOLE = 0
    FILE = 1
    IDENTIFIER = 2


_MEMBERS = {
    Trait.DIGIT: string.digits,
    Trait.SLASH: "/",
    Trait.DOT: ".",
    Trait.UNDERSCORE: "_",
    Trait.UPPER: string.ascii_uppercase,
    Trait.LOWER: string.ascii_lowercase,
    Trait.NOT_HEX: string.ascii_lowercase[6:] + string.ascii_uppercase[6:],
}
_TRAITS = np.array([sum(t for t, members in _MEMBERS.items() if chr(c) in members) for c in range(256)], np.uint8)
_LETTER = Trait.UPPER | Trait.LOWER
_IN_IDENTIFIER = _LETTER | Trait.DIGIT | Trait.UNDERSCORE
_TELLING = Trait.DIGIT | Trait.SLASH | Trait.DOT | Trait.UNDERSCORE | Trait.HUMP
_ESCAPED = np.array([chr(code) in "nrtux" for code in range(256)])
_STEM = 5  # letters of a word that count

# A path keeps its root or its leading dot, and a package its scope.
_ROOT = re.compile(r"(?:(?<![\w<:/.)\]}*])(?:~|\.\.)?/\.?|(?<![\w.)\]?!])[.@])\Z")
_HIDDEN_FILE = re.compile(r"[a-z][a-z\d_-]*[./]")
# Words that look like names, and name nothing that an agent could use.
_CRUMB = re.compile(
    r"\d+\.\d+(?:e-?\d+)?[A-Za-z]{0,3}(?:-[\d.]+)?"  # a measurement
    r"|(?:[a-z]{1,2}-)?\d{1,5}(?:(?:/\d{1,2}){2}|[-/]\d{1,5}|[a-zA-Z]{1,3})"  # a range, a ratio or a size
    r"|\d[\d.]*m[\d.]+s"  # a duration
    r"|\d{4}-\d\d-\d\dT\d*|\d\d[Z.-][\d.Z-]*\d{6}[\dZ-]*"  # part of a timestamp
    r"|[\da-f]{6}|[\w./-]*\.[a-z]{1,4}-\d+(?:-.*)?|\d+-[a-zA-Z].*"  # a short hash, or a search's line number stuck on
    r"|(?:[a-z\d-]+\.){1,2}(?:com|org|net|edu|gov)"  # a site
    r"|(?=.{48})(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[A-Za-z\d/]+"  # encoded data
    r"|chunk_id|wall_time_seconds|exit_code|duration_seconds|original_token_count|session_id|output_(?:head|tail)"
)
_ALTERNATIVES = re.compile(r"[A-Za-z-]+(?:/[A-Za-z-]+){1,4}")  # such as and/or, unless it starts as a path does
_FOLDER = re.compile(
    r"(?:src|lib|libs|app|apps|bin|cmd|pkg|internal|docs?|tests?|scripts?|packages|examples?|config|public|assets|"
    r"dist|build|tools|crates|origin|upstream|refs|feature|feat|fix|chore|release)/"
)
_PASSING_ID = re.compile(r"""(?:chunk|trace|span|request|call|tool[ _]use)[ _-]?id\\?["']?[:=] ?\\?["']?\Z""", re.I)


class Found(NamedTuple):
    """Names in the order of the text, each before its parts."""

    starts: Ints
    ends: Ints
    traits: NDArray[np.uint8]
    parts: Ints


def traits_of(spans: Spans) -> NDArray[np.uint8]:
    """Each character's traits. The hump is on the small letter."""
    traits = _TRAITS.take(spans.codes)
    traits[:-1] |= (traits[:-1] >> 2 & traits[1:] >> 1) & Trait.HUMP.value
    return traits


def find_names(spans: Spans, traits: NDArray[np.uint8]) -> Found:
    codes, inside = spans.codes, traits & _IN_IDENTIFIER != 0
    firsts, lasts = runs_of(inside)
    starts, ends = runs_of((traits != 0) | (codes == ord("-")) | (codes == ord("@")))
    first, last = firsts.searchsorted(starts), lasts.searchsorted(ends, "right") - 1
    first, last = first[first <= last], last[first <= last]
    starts, ends = firsts[first], lasts[last]
    halved = (codes[starts - 1] == ord("\\")) & _ESCAPED[codes[starts]]  # it may begin with half an escape
    slashes = np.flatnonzero(codes == ord("/")) + 1
    files = np.append(0, slashes)[slashes.searchsorted(ends)]
    has_file = (files > starts) & (traits[files] & _IN_IDENTIFIER != 0)
    is_part = lasts - firsts >= SHORTEST_NAME
    is_part[first[halved | (first == last)]] = False
    is_part[last[has_file & (firsts[last] == files)]] = False
    groups = [(starts[~halved], ends[~halved]), (files[has_file], ends[has_file]), (firsts[is_part], lasts[is_part])]
    parts = np.repeat(np.arange(len(Part)), [len(each) for each, _ in groups])
    starts, ends = (np.concatenate(side) for side in zip(*groups, strict=True))
    sized = np.flatnonzero((ends - starts >= SHORTEST_NAME) & (ends - starts <= _LONGEST_NAME))
    made_of = np.bitwise_or.reduceat(traits, pairs(starts[sized], ends[sized]))[::2]
    telling = made_of & _TELLING != 0
    order = np.argsort(starts[sized[telling]], kind="stable")
    chosen = sized[telling][order]
    return Found(starts[chosen], ends[chosen], made_of[telling][order], parts[chosen])


def find_stems(spans: Spans, traits: NDArray[np.uint8]) -> tuple[Ints, NDArray[np.uint16]]:
    """Where the words are, those inside identifiers too, and a hash of each one's first letters in lower case."""
    letters = traits & _LETTER != 0
    goes_on = letters[:-1] & letters[1:] & (traits[:-1] & Trait.HUMP.value == 0)
    starts, ends = runs_of(goes_on)
    long = ends - starts >= 3
    starts, ends = starts[long], ends[long]
    eights: NDArray[np.uint64] = np.ndarray(len(letters), "<u8", spans.codes.tobytes() + bytes(8), strides=(1,))
    unused = (64 - 8 * np.minimum(ends - starts + 1, _STEM)).astype(np.uint64)
    stems = (eights[starts] | 0x2020202020202020) << unused >> unused
    return starts, (stems * np.uint64(0x9E3779B97F4A7C15) >> 48).astype(np.uint16)


def spelled(text: str, start: int, end: int, part: int) -> str:
    """The name at `text[start:end]` as a list should give it. Empty if it is only a crumb, such as `and/or`."""
    name, before = text[start:end], text[start - 1 : start]
    if _is_crumb(name) or (not name.isalpha() and _follows_id_label(text[max(0, start - 18) : start])):
        return ""
    if before in "/.@" and part == Part.WHOLE and (root := _ROOT.search(text, max(0, start - 4), start)):
        return root[0] + name if root[0] != "." or _HIDDEN_FILE.match(name) else name
    if before == "." and name[0].isdigit():
        return ""
    if "/" in name and _ALTERNATIVES.fullmatch(name) and not _FOLDER.match(name):
        return f"{name}/" if text[end : end + 1] == "/" else ""
    return name


def _follows_id_label(lead: str) -> bool:
    return "id" in lead[-8:].lower() and bool(_PASSING_ID.search(lead))


@lru_cache(maxsize=1 << 13)
def _is_crumb(name: str) -> bool:
    return bool(_CRUMB.fullmatch(name))


def words_in(text: str) -> list[str]:
    """The names in a short text, as they stand."""
    return [word for word in _WORD.findall(text) if _NOT_PLAIN_LANGUAGE.search(word)]
