"""Reads compressed bodies. What is forwarded or relayed stays as it came."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from reefline.wire.json_spans import OverLimit, Unreadable

_SLICE = 512  # so little input at a time that even a bomb's output comes in pieces of at most 16 MB
_KEPT_UNMEASURED = 16 << 20


def _zstd() -> tuple[Callable[[], Any], type[Exception]]:
    import zstandard

    return zstandard.ZstdDecompressor().decompressobj, zstandard.ZstdError


def _zlib() -> tuple[Callable[[], Any], type[Exception]]:
    return partial(zlib.decompressobj, zlib.MAX_WBITS | 32), zlib.error


ENCODINGS = {"gzip": _zlib, "x-gzip": _zlib, "deflate": _zlib, "zstd": _zstd}


def is_plain(encoding: str) -> bool:
    return encoding.lower() in ("", "identity")


class Inflater:
    def __init__(self, encoding: str) -> None:
        if encoding.lower() not in ENCODINGS:
            raise Unreadable("unknown-encoding")
        self._fresh, self._error = ENCODINGS[encoding.lower()]()
        self._frame = self._fresh()

    def feed(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data), _SLICE):
            piece = data[start : start + _SLICE]
            while piece:
                if self._frame.eof:
                    self._frame = self._fresh()
                try:
                    yield self._frame.decompress(piece)
                except self._error as error:
                    raise Unreadable("bad-encoding") from error
                piece = self._frame.unused_data if self._frame.eof else b""


def inflate(data: bytes, encoding: str, limit: int) -> bytes:
    """A large body is measured before it is kept, so that one past the limit costs little memory."""
    pieces, size = [], 0
    for piece in Inflater(encoding).feed(data):
        if (size := size + len(piece)) > limit:
            raise OverLimit(f"the body decompresses to more than {limit >> 20} MB (max_body_mb)")
        if size <= _KEPT_UNMEASURED:
            pieces.append(piece)
    return b"".join(pieces if size <= _KEPT_UNMEASURED else Inflater(encoding).feed(data))


def readable_offer(accept_encoding: str) -> str:
    """A client's Accept-Encoding, less the encodings in which Reefline could not read a reply's usage."""
    offers = accept_encoding.split(",")
    kept = [offer for offer in offers if offer.partition(";")[0].strip().lower() in (*ENCODINGS, "identity")]
    return ",".join(kept).strip() or "identity"
