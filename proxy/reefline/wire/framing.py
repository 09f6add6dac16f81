"""Splits a streamed reply into its events, however the network has cut it into chunks."""

import re
from collections.abc import Iterator

LONGEST_EVENT = 32 << 20
_BLANK_LINE = re.compile(rb"(\n\r?\n|\r\r)")


def sse_frames(stream: bytes) -> Iterator[bytes]:
    """Each server-sent event as it came, with the blank line that ends it. Together they give the stream back."""
    pieces = [*_BLANK_LINE.split(stream), b""]
    return filter(None, map(bytes.__add__, pieces[::2], pieces[1::2]))


def sse_data(stream: bytes) -> Iterator[bytes]:
    """The data of each server-sent event that has any. llama.cpp's `error:` field becomes an error object."""
    lines: list[bytes] = []
    for line in (*stream.removeprefix(b"\xef\xbb\xbf").splitlines(), b""):
        if line.startswith(b"data:"):
            lines.append(line[5:].removeprefix(b" "))
        elif line.startswith(b"error:"):
            yield b'{"error":%s}' % line[6:]
        elif lines and not line:
            yield b"\n".join(lines)
            lines = []


class ServerSentEvents:
    def __init__(self) -> None:
        self.unfinished = bytearray()

    def take(self, chunk: bytes) -> bytes:
        """The whole events that this chunk completes, as they came. An empty chunk ends the stream."""
        if not self.unfinished and chunk.endswith((b"\n\n", b"\n\r\n")):
            return chunk
        held, start = self.unfinished, max(len(self.unfinished) - 2, 0)
        held += chunk
        ends = (at + len(end) for end in (b"\n\n", b"\n\r\n", b"\r\r") if (at := held.rfind(end, start)) >= 0)
        whole = bytes(held[: max(ends, default=0) if chunk else None])
        del held[: len(whole)]
        return whole

    def events(self, chunk: bytes, wanted: re.Pattern[bytes] | None = None) -> Iterator[bytes]:
        """The JSON of the events that this chunk completes. They may be skipped if none holds what is wanted."""
        whole = self.take(chunk)
        return sse_data(whole) if not wanted or wanted.search(whole) else iter(())
