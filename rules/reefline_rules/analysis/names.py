"""Names: the paths, identifiers and ids that a model cannot guess, and so must be able to see."""

import re
from functools import lru_cache

# A path keeps its root or its leading dot. What follows a backslash may be half an escape, and is passed over.
_ROOT = r"(?<![\w<:/.)\]}])(?:~|\.\.)?/\.?|(?<![\w.)\]])\.(?=[\w-]{1,40}[./-]\w)"
_WORD = re.compile(rf"\\\w*|((?:{_ROOT})?\w[\w./-]{{4,240}}\w)", re.ASCII)
# The first shape that fits a word is its shape. A word with none is plain language.
_SHAPES = {
    "number": r"^[\d._/-]+$",
    "hash": r"^(?=.*\d)[0-9a-fA-F-]{7,}$",
    "path": r"/.*\.\w{1,5}$",
    "folder": r"/",
    "file": r"\.(?:py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|swift|[ch]|cpp|cu|sh|md|txt|jsonl?|ya?ml|toml|html|css)$",
    "member": r"\.",
    "constant": r"^[A-Z\d]*_[A-Z\d_]*$",
    "snake": r"_",
    "type": r"^[A-Z].*[a-z][A-Z]|^[A-Z]+[a-z][A-Z]",
    "camel": r"[a-z][A-Z]",
    "serial": r"\d",
}
SHAPES = tuple(_SHAPES)
_PATTERNS = tuple(map(re.compile, _SHAPES.values()))
_ANY_SHAPE = re.compile(r"[\d._/]|[a-z][A-Z]")
_SHORTEST = 6


def words_in(text: str) -> list[str]:
    """The names in a text, as they stand."""
    return [word for word in _WORD.findall(text) if _ANY_SHAPE.search(word)]


def names_in(text: str) -> list[str]:
    """The names in a text, with those that they contain."""
    return [name for word in _WORD.findall(text) for name in shown_by(word)]


@lru_cache(maxsize=1 << 14)
def shown_by(word: str) -> tuple[str, ...]:
    """The word, if it is a name, and the names in it: a path shows its file, and `a.b_c` shows `b_c`."""
    if not _ANY_SHAPE.search(word):
        return ()
    last = word.rpartition("/")[2]
    parts = [last] if last != word else word.split(".")
    return tuple(dict.fromkeys([word, *(p for p in parts if len(p) >= _SHORTEST and _ANY_SHAPE.search(p))]))


def shape(name: str) -> int:
    return next(index for index, pattern in enumerate(_PATTERNS) if pattern.search(name))
