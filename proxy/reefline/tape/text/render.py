"""Writes a recording as text."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from reefline._util.redact import MASK
from reefline.tape import lines
from reefline.tape.bodies import Parts
from reefline.tape.lines import Exchange, Figures, Headers, Recording, Reply, pack, unpack
from reefline.tape.replies import decompressed, is_stream
from reefline.tape.text.layout import GUTTER, LINE_ENDS, End, Numbers, Part, Stream

_LONG_LINE, _PARAGRAPH = 100, 240
_AFTER_ESCAPED_NEWLINE = re.compile(r"(?<=\\n)")
_AT_A_FIELD = re.compile(r'(?=, ?\{)|(?=, ?"(?:content|text|description|arguments|input|output|choices|usage)\w*":)')
_AT_A_SENTENCE = re.compile(r"(?<=[.!?])(?= )|(?<=。)")
_WORTH_A_REPEAT = 60  # bytes
_IMPLIED = ("type", "number")
_OF_NO_USE = re.compile(r"(?i)x-stainless-.*|accept(-\w+)?|date")


class Section(NamedTuple):
    """A recording, with exchanges that may come from several."""

    recording: Recording
    counts: dict[int, int]
    inherited: Sequence[lines.Inherited]
    exchanges: Sequence[tuple[Exchange, Figures | None, Callable[[lines.Body], Parts]]]


def render(section: Section, timed: bool) -> bytes:
    """Only a `timed` section can be replayed at its recorded pace."""
    written = [_json_line("recording", replace(section.recording, time=0))]
    written += [_json_line("inherits", each) for each in section.inherited]
    bodies, last_headers, numbers = _Bodies(), Headers(), list[Numbers]()
    for exchange, figures, parts_of in section.exchanges:
        written += ["", f"{'request':<{GUTTER}} {exchange.method} {exchange.target}"]
        headers = [each for each in _useful(exchange.headers) if each[1] != MASK]
        written += [_json_line("headers", headers)] if headers != last_headers else []
        written += bodies.render(parts_of(exchange.body))
        for number, attempt in enumerate(exchange.attempts, 1):
            # The last reply differs from the client's only by usage that Reefline asked for, unless it is a refusal.
            is_relayed = number == len(exchange.attempts) and figures and figures.outcome != "refused"
            refusal = None if is_relayed else attempt.reply
            if attempt.body != exchange.body or refusal:
                written.append(_json_line("forward", number))
                written += bodies.render(parts_of(attempt.body)) if attempt.body != exchange.body else ()
                written += _reply_lines("refusal", refusal, timed) if refusal else ()
        written += _reply_lines("reply", exchange.reply, timed) if exchange.reply else ()
        errors = {number: each.error for number, each in enumerate(exchange.attempts, 1) if each.error}
        told = {name: value for name, value in (msgspec.to_builtins(figures) or {}).items() if name not in _IMPLIED}
        where = exchange.route, exchange.route_window, exchange.caller
        written.append(_json_line("end", End(*where, len(exchange.attempts), errors, exchange.ms * timed)))
        numbers.append(Numbers(exchange.unit, exchange.seen, told))
        last_headers = headers
    written += ["", _json_line("numbers", (numbers, sorted(section.counts.items())))] if numbers else []
    return "\n".join(["", *written, ""]).encode()


def _useful(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if not _OF_NO_USE.fullmatch(name)]


def _json_line(keyword: str, value: object) -> str:
    return f"{keyword:<{GUTTER}} {json.dumps(msgspec.to_builtins(value), separators=(',', ':'))}"


def _reply_lines(keyword: str, reply: Reply, timed: bool) -> Iterator[str]:
    reply = decompressed(reply)
    body = unpack(reply.body)
    yield f"{keyword:<{GUTTER}} {reply.status} {reply.reason or ''}".rstrip()
    length = ("content-length", str(len(body)))  # it is worked out again, so that a body can be edited
    yield _json_line("headers", [each for each in _useful(reply.headers) if (each[0].lower(), each[1]) != length])
    if (stream := Stream(reply.ending, reply.chunks if timed else [])) != Stream():
        yield _json_line("stream", stream)
    yield from _data_lines("body", body, wrap=not is_stream(reply))


def _data_lines(keyword: str, data: bytes, wrap: bool = True) -> Iterator[str]:
    text = pack(data)
    marked = _marked(text, wrap) if isinstance(text, str) else [f"={base64.b64encode(data).decode()}"]
    for n, line in enumerate(marked):
        yield f"{'' if n else keyword:<{GUTTER}}{line}"


def _marked(text: str, wrap: bool) -> Iterator[str]:
    """Each line after a sign of what ends it. Text that an editor or a terminal might change is a JSON string."""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        sign = "/" if line.endswith("\r\n") else "|" if line.endswith("\n") else ">"
        short = [line.removesuffix(LINE_ENDS[sign])]
        if wrap:
            short = [part for each in _AFTER_ESCAPED_NEWLINE.split(short[0]) for part in _wrapped(each) if part] or [""]
        for end, part in zip([*">" * (len(short) - 1), sign], short, strict=True):
            yield end + part if part.isprintable() and not part.endswith(" ") else json.dumps(part + LINE_ENDS[end])


def _wrapped(line: str) -> list[str]:
    fields = _AT_A_FIELD.split(line) if len(line) > _LONG_LINE else [line]
    return [part for each in fields for part in (_AT_A_SENTENCE.split(each) if len(each) > _PARAGRAPH else [each])]


class _Bodies:
    """The requests' bodies so far, received and forwarded."""

    def __init__(self) -> None:
        self._bodies: list[list[Part]] = []
        self._latest: dict[Part, tuple[int, int]] = {}

    def render(self, body: Parts) -> Iterator[str]:
        kinds = zip(("field", "message", "field"), body, strict=True)
        parts, n = [Part(keyword, data) for keyword, pieces in kinds for data in pieces], 0
        while n < len(parts):
            source, start = self._latest.get(parts[n], (None, 0))
            earlier, count = self._bodies[source] if source is not None else [], 0
            while (
                start + count < len(earlier) and n + count < len(parts) and earlier[start + count] == parts[n + count]
            ):
                count += 1
            if source is not None and sum(len(part.data) for part in parts[n : n + count]) > _WORTH_A_REPEAT:
                back = len(self._bodies) - source
                yield f"{'repeat':<{GUTTER}} parts {start + 1}-{start + count} of the body {back} back"
                n += count
            else:
                yield from _data_lines(*parts[n])
                n += 1
        self._latest |= {part: (len(self._bodies), position) for position, part in enumerate(parts)}
        self._bodies += [parts] if parts else []
