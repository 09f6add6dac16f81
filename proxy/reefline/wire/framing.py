"""Splits a streamed reply into its events, however the network has cut it into chunks."""

import base64
import json
import logging
import re
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from reefline.wire.json_spans import Unreadable, dumps

log = logging.getLogger("reefline")

LONGEST_EVENT = 32 << 20
_BLANK_LINE = re.compile(rb"(\n\r?\n|\r\r)")
_EVENT_END = re.compile(rb"\n\r?\n|\r\r|\}\r?\n(?=data: ?[{\[]|event:)")
_DATA_LINE = re.compile(rb"(?<![^\r\n])(data: ?)[^\r\n]*(\r\n?|\n|)")
_AWS_PRELUDE = 12

Change = Callable[[bytes], bytes]


def sse_frames(stream: bytes) -> Iterator[bytes]:
    """Each server-sent event as it came, with the blank line that ends it. Together they give the stream back."""
    pieces = [*_BLANK_LINE.split(stream), b""]
    return filter(None, map(bytes.__add__, pieces[::2], pieces[1::2]))


def sse_data(stream: bytes) -> Iterator[bytes]:
    """The data of each server-sent event that has any.

    llama.cpp's `error:` field becomes an error object. Some servers write an error with no field at all, and some leave
    out the blank line, which shows where one JSON object follows another.
    """
    lines: list[bytes] = []
    for line in (*stream.removeprefix(b"\xef\xbb\xbf").splitlines(), b""):
        if line.startswith(b"data:"):
            data = line[5:].removeprefix(b" ")
            if lines and lines[-1].endswith(b"}") and data.startswith((b"{", b"[")):
                yield b"\n".join(lines)
                lines = []
            lines.append(data)
        elif line.startswith(b"error:"):
            yield b'{"error":%s}' % line[6:]
        elif line.startswith(b'{"'):
            yield line
        elif lines and not line:
            yield b"\n".join(lines)
            lines = []


class Framing(ABC):
    """Reads one stream."""

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def take(self, chunk: bytes) -> bytes:
        """The whole events that this chunk completes, as they came. An empty chunk ends the stream."""
        held, searched = self.unfinished, len(self.unfinished)
        held += chunk
        whole = bytes(held[: self._last_end(searched) if chunk else None])
        del held[: len(whole)]
        return whole

    def events(self, chunk: bytes, wanted: re.Pattern[bytes] | None = None) -> Iterator[bytes]:
        """The JSON of the events that this chunk completes. They may be skipped if none holds what is wanted.

        Raises `Unreadable`.
        """
        whole = self.take(chunk)
        return self._events(whole) if not wanted or wanted.search(whole) else iter(())

    @abstractmethod
    def rewrite(self, stream: bytes, change: Change) -> bytes:
        """A whole stream with each event's payload changed. What `change` leaves alone keeps its bytes."""

    @abstractmethod
    def _last_end(self, searched: int) -> int:
        """Where the last whole event in `unfinished` ends. None ends in the part that has been searched."""

    @abstractmethod
    def _events(self, whole: bytes) -> Iterator[bytes]: ...


class ServerSentEvents(Framing):
    def take(self, chunk: bytes) -> bytes:
        return chunk if not self.unfinished and chunk.endswith((b"\n\n", b"\n\r\n")) else super().take(chunk)

    def rewrite(self, stream: bytes, change: Change) -> bytes:
        return b"".join(self._rewrite_frame(frame, change) for frame in sse_frames(stream))

    def _rewrite_frame(self, frame: bytes, change: Change) -> bytes:
        if not (lines := list(_DATA_LINE.finditer(frame))):
            return frame
        old = b"\n".join(frame[line.end(1) : line.start(2)] for line in lines)
        if (new := change(old)) == old:
            return frame
        field, newline = lines[0][1], lines[0][2] or b"\n"
        return frame[: lines[0].end(1)] + (newline + field).join(new.split(b"\n")) + frame[lines[-1].start(2) :]

    def _last_end(self, searched: int) -> int:
        return max((end.end() for end in _EVENT_END.finditer(self.unfinished, max(searched - 12, 0))), default=0)

    def _events(self, whole: bytes) -> Iterator[bytes]:
        return sse_data(whole)


class JsonLines(Framing):
    def rewrite(self, stream: bytes, change: Change) -> bytes:
        return re.sub(rb"[^\r\n]+", lambda line: change(line[0]), stream)

    def _last_end(self, searched: int) -> int:
        return self.unfinished.rfind(b"\n", searched) + 1

    def _events(self, whole: bytes) -> Iterator[bytes]:
        return filter(bytes.strip, whole.splitlines())


class AwsEventStream(Framing):
    """Bedrock's binary frames. Each opens with its length and its headers' length, and ends with a checksum."""

    def events(self, chunk: bytes, wanted: re.Pattern[bytes] | None = None) -> Iterator[bytes]:
        return super().events(chunk)  # what is wanted may be in base64

    def rewrite(self, stream: bytes, change: Change) -> bytes:
        pieces, start = [], 0
        for frame in _aws_frames(stream):
            raw, old = stream[start : start + frame.prelude.total_length], _aws_payload(frame)
            start += len(raw)
            if (new := change(old)) != old:
                if _is_chunk(frame):
                    new = dumps(json.loads(frame.payload) | {"bytes": base64.b64encode(new).decode()})
                raw = aws_frame(raw[_AWS_PRELUDE : frame.prelude.headers_end], new)
            pieces.append(raw)
        return b"".join([*pieces, stream[start:]])

    def _last_end(self, searched: int) -> int:
        held, end = self.unfinished, 0
        while (after := end + max(int.from_bytes(held[end : end + 4]), _AWS_PRELUDE)) <= len(held):
            end = after
        return end

    def _events(self, whole: bytes) -> Iterator[bytes]:
        """A chunk is the model's own event. Any other becomes an object with one field, as boto3 gives it."""
        for frame in _aws_frames(whole):
            payload, headers = _aws_payload(frame), frame.headers
            if _is_chunk(frame):
                yield payload
            elif name := headers.get(":event-type"):
                yield b"{%s:%s}" % (dumps(str(name)), payload or b"{}")
            else:
                error = {"type": headers.get(":exception-type") or headers.get(":error-code")}
                yield dumps({"error": error | {"message": payload.decode(errors="replace")}})


def framing_of(content_type: str) -> Framing | None:
    """What splits a reply of this type into events. None if it is not a stream."""
    if "event-stream" in content_type:
        return ServerSentEvents()
    if "ndjson" in content_type:
        return JsonLines()
    return AwsEventStream() if "amazon.eventstream" in content_type else None


def aws_frame(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _AWS_PRELUDE + len(headers) + len(payload) + 4, len(headers))
    frame = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)


def _aws_frames(whole: bytes) -> Iterator[Any]:
    if not (eventstream := _botocore_eventstream()):
        raise Unreadable("no-aws-extra")
    start = 0
    try:
        while start + _AWS_PRELUDE <= len(whole):  # one at a time, since the library copies all that is left of them
            end, buffer = start + int.from_bytes(whole[start : start + 4]), eventstream.EventStreamBuffer()
            buffer.add_data(whole[start : max(end, start + _AWS_PRELUDE)])
            if (frame := next(buffer, None)) is None:
                return
            yield frame
            start = end
    except (eventstream.ParserError, struct.error, LookupError, ValueError) as error:
        raise Unreadable("bad-frame") from error


@cache
def _botocore_eventstream() -> Any:
    try:
        from botocore import eventstream
    except ImportError:
        log.warning("Bedrock's streams pass unread, so their usage is unknown. Install the aws extra to read them")
        return None
    return eventstream


def _is_chunk(frame: Any) -> bool:
    return bool(frame.headers.get(":event-type") == "chunk")


def _aws_payload(frame: Any) -> bytes:
    try:
        return base64.b64decode(json.loads(frame.payload)["bytes"]) if _is_chunk(frame) else bytes(frame.payload)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Unreadable("bad-frame") from error
