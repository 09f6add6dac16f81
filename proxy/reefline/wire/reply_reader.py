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
from reefline.wire.dialects.base import MISSHAPEN
from reefline.wire.framing import LONGEST_EVENT, framing_of
from reefline.wire.json_spans import Json, Unreadable
from reefline.wire.overflow import Overflow, read_overflow, read_refusal
from reefline.wire.overflow.envelope import FINISH_REASONS

_MOST_HELD = 1 << 20
_LONGEST_EMPTY_REPLY = 4096
_ERROR = re.compile(rb'"error"\s*+(?::\s*+[{"]|[,}])')
# Signs that the first thing which a reply says is a refusal, though it is not called an error.
_OTHER_REFUSAL = re.compile(rb'"(?:%s|base_resp|code)"' % "|".join(FINISH_REASONS).encode())
_HOSTED_CALL = re.compile(rb'"content_block"\s*+:\s*+\{[^{}]{0,300}"(?:server|mcp)_tool_use"')
_NOTABLE = re.compile(rb'"(?:(?:usage|usageMetadata|error)"\s*+:\s*+[{"]|(?:server|mcp)_tool_use"|prompt_eval_count")')
_MISSHAPEN = (*MISSHAPEN, ValueError, RecursionError)


class ReplyReader:
    def __init__(self, dialect: Dialect, head: Head) -> None:
        self._dialect, self._status = dialect, head.status
        self._stream = framing_of(head.headers.get("Content-Type", "")) if head.status == 200 else None
        self._buffer = self._stream.unfinished if self._stream else bytearray()
        self._events: list[bytes] = []  # the first that is notable, and the last two
        self._first_said = b""  # the first event that is more than an opening
        self._fed = 0
        self._complaint: bytes | None = None  # as of what has been fed so far
        self._inflater: Inflater | None = None
        self._unreadable = self._saw_hosted_call = False
        self.undecided = head.status == 200 or head.status >= 400
        """Whether this may yet turn out to be a refusal, with nothing so far that a client could use."""
        if not is_plain(encoding := head.headers.get("Content-Encoding", "")):
            try:
                self._inflater = Inflater(encoding)
            except Unreadable:
                self._give_up()

    def feed(self, chunk: bytes) -> None:
        try:
            for piece in self._inflater.feed(chunk) if self._inflater else (chunk,):
                if self._unreadable:
                    return
                if piece:
                    self._take(piece)
        except Unreadable:
            self._give_up()

    def end(self) -> None:
        if self._buffer:
            with suppress(Unreadable):
                self._take(b"")
        self.undecided = False

    def complaint(self) -> bytes:
        """The error that the reply is, or that its stream has come to."""
        if self._complaint is None:
            self._complaint = self._find_complaint()
        return self._complaint

    def _find_complaint(self) -> bytes:
        if self._status >= 400:
            return bytes(self._buffer)
        first = self._first_said if self._stream else self._buffer
        if _may_refuse(first) and read_overflow(self._status, bytes(first)):
            return bytes(first)
        return next((event for event in self._notable() if _ERROR.search(event)), b"")

    def overflow(self) -> Overflow | None:
        """The refusal that this is, if a smaller input would cure it."""
        complaint = self.complaint()
        return read_overflow(self._status, complaint) if complaint or self._status >= 400 else None

    def refusal(self) -> Overflow | None:
        """Like `overflow`, but also a refusal of the requested output, or a 400 that gives no cause."""
        if self._unreadable and self._status == 400:
            return None  # it may well give one
        complaint = self.complaint()
        return read_refusal(self._status, complaint) if complaint or self._status >= 400 else None

    def figures(self) -> tuple[Usage | None, int]:
        """The reported usage, and how many thinking blocks the provider says that it dropped."""
        usage, dropped = Usage(), 0
        for event in self._parsed():
            with suppress(*_MISSHAPEN):
                self._dialect.usage(event, usage)
                dropped += self._dialect.thinking_dropped(event)
        return usage if usage.input else None, dropped

    def summed(self) -> bool:
        """Whether hosted tools have run, so that the usage may add up several passes over the prompt."""
        for event in self._parsed():
            with suppress(*_MISSHAPEN):
                if self._dialect.is_summed(event):
                    return True
        return self._saw_hosted_call

    def _take(self, piece: bytes) -> None:
        self._fed, self._complaint = self._fed + len(piece), None
        if self._stream:
            for event in self._stream.events(piece, None if self.undecided else _NOTABLE):
                self._take_event(event)
        else:
            self._buffer += piece
            if self.undecided and self._status == 200:
                self.undecided = _may_become_refusal(self._buffer.strip())
        if self._fed > _MOST_HELD:
            self.undecided = False
        if len(self._buffer) > LONGEST_EVENT:
            self._give_up()

    def _take_event(self, event: bytes) -> None:
        if _HOSTED_CALL.search(event):
            self._saw_hosted_call = True
        elif _NOTABLE.search(event) or (self.undecided and _ERROR.search(event)):
            self._events.append(event)
            del self._events[1:-2]
        if self.undecided and not self._is_opening(event):
            self._first_said, self.undecided = event, False

    def _is_opening(self, event: bytes) -> bool:
        try:
            return not _ERROR.search(event) and self._dialect.is_opening(json.loads(event))
        except _MISSHAPEN:
            return False

    def _notable(self) -> list[bytes]:
        return self._events if self._stream else [bytes(self._buffer)]

    def _parsed(self) -> Iterator[Json]:
        for event in self._notable() if self._status == 200 else ():
            with suppress(*_MISSHAPEN):
                parsed: Any = json.loads(event)
                yield from parsed if isinstance(parsed, list) else [parsed]

    def _give_up(self) -> None:
        self._unreadable, self.undecided, self._complaint = True, False, None
        self._buffer.clear()


def _may_refuse(first: bytes | bytearray) -> bool:
    return len(first) < _LONGEST_EMPTY_REPLY and bool(_OTHER_REFUSAL.search(first))


def _may_become_refusal(start: bytearray) -> bool:
    """Some gateways send spaces to keep the line open, and then an error or an empty answer under their 200."""
    is_open = len(start) < _LONGEST_EMPTY_REPLY and start.startswith(b"{") and start.count(b"{") > start.count(b"}")
    return len(start) < 16 or is_open or _may_refuse(start) or bool(_ERROR.search(start))
