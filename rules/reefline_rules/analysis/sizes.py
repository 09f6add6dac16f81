"""How many tokens a piece of text takes, without a tokenizer, and other plain measures of text."""

import string
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint8]
"""A text with one byte for each character. ASCII stands for itself, and the other characters share the upper half."""

_SLICE = 1 << 18  # so that no single call keeps other threads waiting
_CLASSES = {
    "n": b"\n",
    "a": string.ascii_lowercase.encode(),
    "A": string.ascii_uppercase.encode(),
    "0": string.digits.encode(),
    " ": b" \t\r",
    "u": bytes(range(0x80, 0xC0)),  # two bytes in UTF-8, as in Cyrillic
    "U": bytes(range(0xC0, 0x100)),  # more, as in Chinese
    ".": bytes(range(0x80)),
}
# Hundredths of a token of o200k for each run of character classes, by least squares on agents' transcripts.
_TOKENS = {
    "a": 79,
    "A": 24,
    "0": 110,
    " ": 1,
    "n": 67,
    ".": 98,
    "u": 22,
    "U": 123,
    "aa": -74,
    " 0": 79,
    "00": -85,
    "  ": 92,
    "..": -79,
    ".n": -66,
    "...": -14,
    "   ": -94,
    "..n": -24,
    "UUU": -65,
    "aAa": -36,
    "0an": 340,
    "a.a": -42,
    "0a.": 137,
}
_CLASS_OF = np.array([[code in each for each in _CLASSES.values()].index(True) for code in range(256)], np.uint16)
_TOKENS_AFTER = np.array(
    [sum(_TOKENS.get("".join(run[cut:]), 0) for cut in range(3)) for run in product(_CLASSES, repeat=3)], np.int32
)
_SHORT = 200  # characters; estimates of such texts are remembered


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def slices(text: str) -> list[str]:
    if len(text) <= _SLICE:
        return [text]
    return [text[start : start + _SLICE] for start in range(0, len(text), _SLICE)]


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else sum(len(utf8(part)) for part in slices(text))


def codes_of(text: str) -> Codes:
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    codes, wide = points.astype(np.uint8), np.flatnonzero(points > 0x7F)
    codes[wide] = points[wide] % 61 + np.where(points[wide] < 0x800, 0x80, 0xC0)
    return codes


def token_hundredths(codes: Codes) -> NDArray[np.int32]:
    """What each character adds to the text's tokens."""
    classes = _CLASS_OF.take(codes)
    runs = classes.copy()
    runs[1:] |= classes[:-1] << 3
    runs[2:] |= classes[:-2] << 6
    return _TOKENS_AFTER.take(runs)


def estimate(text: str) -> float:
    """Good for shares of a block, whose true size is known, and for Reefline's own wording."""
    return _estimate_short(text) if len(text) <= _SHORT else sum(map(_estimate, slices(text)))


def _estimate(text: str) -> float:
    return max(len(text) / 64, int(token_hundredths(codes_of(text)).sum()) / 100)


_estimate_short = lru_cache(maxsize=1 << 12)(_estimate)


def clip(text: str, most: int) -> str:
    """The start of a text on one line, for a label."""
    line = " ".join(text[: most * 4].split())
    return line if len(line) <= most and len(text) <= most * 4 else line[: most - 1] + "…"
