"""Cuts a request's body at its fields and messages, so that whatever is resent is handled once."""

from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from reefline.transport.types import Request
from reefline.wire.compression import inflate, is_plain
from reefline.wire.dialects import DIALECTS
from reefline.wire.json_spans import OverLimit, Unreadable, check_size, elements, members

HISTORY_FIELDS = tuple(dict.fromkeys(dialect.history_field for dialect in DIALECTS.values()))
# Below these the names are a tool's own, and mean nothing to a provider.
DATA_FIELDS = frozenset(
    ("input", "args", "arguments", "response", "json", "parameters", "input_schema", "schema", "parametersJsonSchema")
)
NOT_JSON = (Unreadable, OverLimit, RecursionError)
_MOST_INFLATED = 1 << 30


class Parts(NamedTuple):
    """They join up to the body. Each message but the first begins with the comma before it."""

    before: list[bytes]
    messages: list[bytes]
    after: list[bytes]

    def join(self) -> bytes:
        return b"".join([*self.before, *self.messages, *self.after])


def split(data: bytes) -> Parts:
    """Anything but a JSON object is one piece."""
    with suppress(*NOT_JSON):
        check_size(data)
        fields = members(data)
        ends = [span.end for span in fields.values()]
        history = next((fields[name] for name in HISTORY_FIELDS if name in fields), None)
        if history and data.startswith(b"[", history.start) and (spans := list(elements(data, history))):
            start, end = spans[0].start, spans[-1].end
            return Parts(
                _cut(data, [0, *(at for at in ends if at < start), start]),
                _cut(data, [start, *(span.end for span in spans)]),
                _cut(data, [end, *(at for at in ends if at > history.end), len(data)]),
            )
        return Parts(_cut(data, [0, *ends, len(data)]), [], [])
    return Parts([data] if data else [], [], [])


def readable(data: bytes, encoding: str, limit: int = _MOST_INFLATED) -> bytes:
    """The data decompressed, or the very same if that cannot be done."""
    with suppress(Unreadable, OverLimit):
        return data if is_plain(encoding) else inflate(data, encoding, limit)
    return data


def plain(request: Request, limit: int) -> Request:
    body = readable(request.body, request.headers.get("Content-Encoding", ""), limit)
    if body is request.body:
        return request
    headers = request.headers.copy()
    headers.popall("Content-Encoding")
    return request._replace(body=body, headers=headers)


def _cut(data: bytes, places: list[int]) -> list[bytes]:
    return [data[start:end] for start, end in pairwise(places)]
