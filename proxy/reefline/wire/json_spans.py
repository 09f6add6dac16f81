"""JSON as clients really send it: where each value lies in the bytes, and a round trip that respells nothing."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

Json = dict[str, Any]
MAX_VALUES = 4_000_000
MAX_DEPTH = 500
TOO_DEEP = f"the body's JSON is nested more than {MAX_DEPTH} levels deep"


class Unreadable(Exception):
    """The body is not a history that Reefline can work on, so it passes through. The message is the reason."""


class OverLimit(Exception):
    """The request is past one of Reefline's own limits."""


class Span(NamedTuple):
    start: int
    end: int


_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ARRAY = msgspec.json.Decoder(list[Raw])
_KEY = re.compile(rb'\s*+[{,]\s*+"(?:[^"\\]++|\\.)*+"\s*+:\s*+')
_OBJECT_END = re.compile(rb"\s*+\{?\s*+\}\s*+")
_SEPARATOR = re.compile(rb"\s*+[\[,]\s*+")
_SURROGATE = re.compile(rb"\\u[dD](?=[89a-fA-F])")
_CHUNK = 1 << 20


def members(data: bytes, within: Span | None = None) -> dict[str, Span]:
    """Where the values of an object lie, without parsing them."""
    position, end = within or (0, len(data))
    spans = {}
    for name, raw in _scan(_OBJECT, data, position, end).items():
        if not (key := _KEY.match(data, position)):
            break
        position = key.end() + len(raw)
        spans[name] = Span(key.end(), position)
    else:
        if _OBJECT_END.fullmatch(data, position, end):
            return spans
    raise Unreadable("duplicate-keys")


def elements(data: bytes, within: Span) -> Iterator[Span]:
    """Where the elements of an array lie, without parsing them."""
    position = within.start
    for raw in _scan(_ARRAY, data, *within):
        separator = _SEPARATOR.match(data, position)
        assert separator
        position = separator.end() + len(raw)
        yield Span(separator.end(), position)


def _scan(decoder: msgspec.json.Decoder[Any], data: bytes, start: int, end: int) -> Any:
    view = memoryview(data)[start:end]
    try:
        try:
            return decoder.decode(view)
        except msgspec.DecodeError:  # msgspec refuses lone surrogates; a copy without them has the same offsets
            return decoder.decode(_SURROGATE.sub(rb"\\u0", view))
    except ValueError as error:
        raise Unreadable("no-history" if isinstance(error, msgspec.ValidationError) else "not-json") from error


def check_size(data: bytes) -> None:
    """Refuse JSON of so many tiny values that parsing it would take many times its size in memory."""
    if len(data) <= MAX_VALUES:
        return
    values, in_string, carry = 0, False, b""
    for start in range(0, len(data), _CHUNK):
        chunk = (carry + data[start : start + _CHUNK]).replace(b"\\\\", b"").replace(b'\\"', b"")
        carry = b"\\" if chunk.endswith(b"\\") else b""
        pieces = chunk.split(b'"')
        structure = b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        values += sum(map(structure.count, b",[{"))
        if values > MAX_VALUES:
            raise OverLimit(f"the body holds more than {MAX_VALUES:,} JSON values")


def _integer(digits: str) -> int | Raw:
    return int(digits) if len(digits) < 20 and digits != "-0" else Raw(digits.encode())


_EXACT = json.JSONDecoder(parse_float=lambda digits: Raw(digits.encode()), parse_int=_integer)


def loads(data: bytes) -> Any:
    """Parse, keeping fractions and huge integers as they were spelled."""
    try:
        value = _EXACT.decode(data.decode())
    except ValueError as error:
        raise Unreadable("not-json") from error
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (holders := [item for item in level if isinstance(item, dict | list)]):
            return
        level = [child for item in holders for child in (item.values() if isinstance(item, dict) else item)]
    raise OverLimit(TOO_DEEP)


def dumps(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate somewhere below, which only an escape can carry
        if isinstance(value, dict):
            return b"{%s}" % b",".join(dumps(name) + b":" + dumps(child) for name, child in value.items())
        if isinstance(value, list):
            return b"[%s]" % b",".join(map(dumps, value))
        return json.dumps(value).encode()


def splice(data: bytes, edits: list[tuple[Span, bytes]]) -> bytes:
    """Put new bytes in the place of spans that don't overlap."""
    view, position = memoryview(data), 0
    pieces: list[bytes | memoryview] = []
    for span, replacement in sorted(edits):
        pieces += view[position : span.start], replacement
        position = span.end
    return b"".join([*pieces, view[position:]])
