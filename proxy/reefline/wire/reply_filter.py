"""Takes the usage that Reefline asked for out of a Chat stream, since clients fail on an event with no choices."""

import json
from contextlib import suppress

from reefline.transport.types import Head
from reefline.wire.compression import is_plain
from reefline.wire.framing import LONGEST_EVENT, ServerSentEvents, sse_data, sse_frames


class UsageFilter:
    """Anything but an uncompressed event stream goes through as it is."""

    def __init__(self, head: Head) -> None:
        headers = head.headers.copy()
        readable = "event-stream" in headers.get("Content-Type", "") and is_plain(headers.get("Content-Encoding", ""))
        self._stream = ServerSentEvents() if readable else None
        if readable:
            headers.popall("Content-Length", None)
        self.head = head._replace(headers=headers)
        """What to give the client in the place of the reply's own."""

    def feed(self, chunk: bytes) -> bytes:
        if not self._stream:
            return chunk
        whole = self._stream.take(chunk)
        if len(self._stream.unfinished) > LONGEST_EVENT:
            whole += self._stream.take(b"")
        if b'"prompt_tokens"' not in whole:
            return whole
        return b"".join(frame for frame in sse_frames(whole) if not any(map(_is_only_usage, sse_data(frame))))

    def end(self) -> bytes:
        return self.feed(b"")


def _is_only_usage(data: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        match json.loads(data):
            case {"usage": dict()} as event:
                return not (event.get("choices") or event.get("error"))
    return False
