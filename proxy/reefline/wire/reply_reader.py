"""Reads along as a reply goes by: for a refusal at its start, and for the provider's figures."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from reefline.formats.record import Usage
from reefline.transport.types import Head
from reefline.wire.compression import Inflater, is_plain
from reefline.wire.dialects import Dialect
from reefline.wire.json_spans import Json, Unreadable
from reefline.wire.overflow import Overflow, read_overflow

_LONGEST_EVENT = 32 << 20
_MOST_HELD = 1 << 20
_NEVER_SIZE = (401, 403, 404, 429)
_ERROR = re.compile(rb'"error"\s*+(?::\s*+[{"]|[,}])')
_NOTABLE = re.compile(rb'"(?:usage|usageMetadata|error)"\s*+:\s*+[{"]')
_FIELD = re.compile(rb"^(data|error):(.*)", re.MULTILINE)
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class ReplyReader:
    def __init__(self, dialect: Dialect, head: Head) -> None:
        self._dialect, self._status = dialect, head.status
        self._is_stream = head.status == 200 and "event-stream" in head.headers.get("Content-Type", "")
        self._buffer = bytearray()
        self._events: list[bytes] = []  # the first that is notable, and the last two
        self._fed = 0
        self._inflater: Inflater | None = None
        self._blind = False
        self.undecided = head.status == 200 or (head.status >= 400 and head.status not in _NEVER_SIZE)
        """Whether this may yet turn out to be a refusal, with nothing so far that a client could use."""
        if not is_plain(encoding := head.headers.get("Content-Encoding", "")):
            try:
                self._inflater = Inflater(encoding)
            except Unreadable:
                self._give_up()

    def feed(self, chunk: bytes) -> None:
        try:
            for piece in self._inflater.feed(chunk) if self._inflater else (chunk,):
                if self._blind:
                    return
                self._take(piece)
        except Unreadable:
            self._give_up()

    def end(self) -> None:
        if self._is_stream:
            self._take(b"\n")
        self.undecided = False

    def complaint(self) -> bytes:
        """The error that the reply is, or that its stream has come to."""
        if self._status >= 400:
            return bytes(self._buffer)
        return next((event for event in self._notable() if _ERROR.search(event)), b"")

    def overflow(self) -> Overflow | None:
        complaint = self.complaint()
        return read_overflow(self._status, complaint) if complaint or self._status >= 400 else None

    def figures(self) -> tuple[Usage | None, int]:
        """The reported usage, and how many thinking blocks the provider says that it dropped."""
        usage, dropped = Usage(), 0
        for event in self._parsed() if self._status == 200 else ():
            with suppress(*_MISSHAPEN):
                self._dialect.usage(event, usage)
                dropped += self._dialect.thinking_dropped(event)
        return usage if usage.input else None, dropped

    def _take(self, piece: bytes) -> None:
        self._fed += len(piece)
        if self._is_stream and (lines := piece.rfind(b"\n") + 1):
            self._scan(bytes(self._buffer) + piece[:lines] if self._buffer else piece[:lines])
            self._buffer[:] = piece[lines:]
        else:
            self._buffer += piece
        if self.undecided and self._status == 200 and not self._is_stream:
            # Some gateways send spaces to keep the line open, and then an error under their 200.
            self.undecided = len(self._buffer.strip()) < 16 or bool(_ERROR.search(self._buffer))
        if self._fed > _MOST_HELD:
            self.undecided = False
        if len(self._buffer) > _LONGEST_EVENT:
            self._give_up()

    def _scan(self, lines: bytes) -> None:
        if not (self.undecided or _NOTABLE.search(lines)):
            return
        for field, data in _FIELD.findall(lines):
            event = data if field == b"data" else b'{"error":%s}' % data
            if self.undecided and self._is_opening(event):
                if _NOTABLE.search(event):
                    self._keep(event)
                continue
            if _NOTABLE.search(event) or (self.undecided and _ERROR.search(event)):
                self._keep(event)
            self.undecided = False

    def _keep(self, event: bytes) -> None:
        self._events.append(event)
        del self._events[1:-2]

    def _is_opening(self, event: bytes) -> bool:
        try:
            return not _ERROR.search(event) and self._dialect.is_opening(json.loads(event))
        except _MISSHAPEN:
            return False

    def _notable(self) -> list[bytes]:
        return self._events if self._is_stream else [bytes(self._buffer)]

    def _parsed(self) -> Iterator[Json]:
        for event in self._notable():
            with suppress(*_MISSHAPEN):
                parsed: Any = json.loads(event)
                yield from parsed if isinstance(parsed, list) else [parsed]

    def _give_up(self) -> None:
        self._blind, self.undecided = True, False
        self._buffer.clear()
