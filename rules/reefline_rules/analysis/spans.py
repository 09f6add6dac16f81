"""Measures of many spans of one text at once. A span is `text[start:end]`."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reefline_rules.analysis.sizes import codes_of, token_hundredths

Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Table = NDArray[Any]
"""An array of records."""

LONGEST_TEXT = 1 << 16
_BASE, _MIX = 0x9E3779B97F4A7C15, np.uint64(0xD6E8FEB86659FD93)


class Spans:
    """A text of at most `LONGEST_TEXT` characters. It begins and ends with a newline that is in no span of interest."""

    def __init__(self, text: str) -> None:
        self.text, self.codes = text, codes_of(text)
        self._hashes = np.cumsum(self.codes * _powers(_BASE)[: len(text)])
        self._tokens = np.cumsum(token_hundredths(self.codes), dtype=np.int32)

    def keys(self, starts: Ints, ends: Ints) -> NDArray[np.uint32]:
        """A hash of each span's text, the same in any process and at any place in any text."""
        hashes = (self._hashes[ends - 1] - self._hashes[starts - 1]) * _powers(pow(_BASE, -1, 1 << 64))[starts]
        return np.asarray((hashes ^ hashes >> 32) * _MIX >> 32, np.uint32)

    def tokens(self, starts: Ints, ends: Ints) -> Floats:
        return np.maximum((self._tokens[ends - 1] - self._tokens[starts - 1]) / 100, (ends - starts) / 64)


@cache
def _powers(base: int) -> NDArray[np.uint64]:
    return np.full(LONGEST_TEXT, base, np.uint64).cumprod(dtype=np.uint64)


def runs_of(mask: Mask) -> tuple[Ints, Ints]:
    """The starts and ends of the runs of true values. The first and last values must be false."""
    edges = np.flatnonzero(mask[1:] != mask[:-1]) + 1
    return edges[::2], edges[1::2]


def pairs(starts: Ints, ends: Ints) -> Ints:
    """Spans in the form that `ufunc.reduceat` takes. Every second value of its result is a span's."""
    bounds = np.empty(2 * len(starts), np.intp)
    bounds[::2], bounds[1::2] = starts, ends
    return bounds
