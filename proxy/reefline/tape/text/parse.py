"""Reads a text tape into the entries that a compressed one holds."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from reefline.tape import lines
from reefline.tape.bodies import Parts
from reefline.tape.lines import BodyTable, Exchange, Figures, Headers, Recording, Reply, pack
from reefline.tape.replies import is_stream
from reefline.tape.text.layout import GUTTER, LINE_ENDS, End, Numbers, Part, Stream

_REPEAT = re.compile(r"parts (\d+)-(\d+) of the body (\d+) back")
_RECORDING = re.compile(rb"(?m)^(?=recording )")


def sections(text: bytes) -> Iterator[tuple[Recording, bytes]]:
    """The recordings of a tape that has been read before, each as `render` gives it."""
    for section in _RECORDING.split(text.replace(b"\r\n", b"\n"))[1:]:
        yield _decode(section.partition(b"\n")[0].removeprefix(b"recording"), Recording), b"\n%s\n" % section.rstrip()


class Parser:
    """Takes the lines after the first. Raises `ValueError` or `LookupError` at one that is wrong."""

    def __init__(self, wanted: Callable[[Recording], bool]) -> None:
        self._wanted, self._skipping = wanted, False
        self._draft: _Draft | None = None
        self._begin()

    @property
    def unfinished(self) -> bool:
        return self._draft is not None

    def take(self, raw: bytes) -> Iterable[lines.Entry]:
        if not raw.strip() or (self._skipping and not raw.startswith(b"recording ")):
            return ()
        line = raw.decode()
        keyword, rest = line[:GUTTER].strip(), line[GUTTER:]
        if self._draft and keyword == "end":
            return self._finish(self._draft, _decode(rest, End))
        if self._draft:
            self._draft.take(keyword, rest, self._bodies)
        elif line.startswith("recording "):
            self._begin()
            self._skipping = not self._wanted(recording := _decode(line.removeprefix("recording"), Recording))
            return () if self._skipping else [recording]
        elif keyword == "request":
            self._draft = _Draft(*rest.strip().split(" ", 1), headers=self._headers)
        elif keyword == "inherits":
            return [_decode(rest, lines.Inherited)]
        elif keyword == "numbers":
            return self._with_numbers(*_decode(rest, tuple[list[Numbers], list[tuple[int, int]]]))
        else:
            raise ValueError(f"a line cannot begin with {line[:GUTTER]!r} here")
        return ()

    def _begin(self) -> None:
        self._table, self._exchanges, self._headers = BodyTable(), list[Exchange](), Headers()
        self._bodies: list[list[Part]] = []

    def _finish(self, draft: "_Draft", end: End) -> list[lines.Entry]:
        draft.close_body(self._bodies)
        bodies = {number: self._table.add(_parts(parts)) for number, parts in draft.bodies.items() if parts}
        received = bodies.get(0, lines.Body())
        replies = {number: reply.finished() for number, reply in draft.replies.items()}
        attempts = [
            lines.Attempt(draft.headers, bodies.get(n, received), replies.get(n), end.errors.get(n, ""))
            for n in range(1, end.attempts + 1)
        ]
        exchange = Exchange(
            number=len(self._exchanges),
            time=0,
            ms=end.ms,
            method=draft.method,
            route=end.route,
            route_window=end.route_window,
            target=draft.target,
            caller=end.caller,
            headers=draft.headers,
            body=received,
            attempts=attempts,
            reply=replies.get(0),
        )
        self._exchanges.append(exchange)
        self._draft, self._headers = None, draft.headers
        return [*self._table.drain(), exchange]

    def _with_numbers(self, numbers: list[Numbers], counts: list[tuple[int, int]]) -> Iterator[lines.Entry]:
        """If an exchange has been added or removed by hand, they no longer fit, and a replay does without them."""
        yield lines.Counts(counts)
        for exchange, own in zip(self._exchanges, numbers, strict=True) if len(numbers) == len(self._exchanges) else ():
            exchange.unit, exchange.seen = own.unit, own.seen
            yield from [msgspec.convert(own.figures | {"number": exchange.number}, Figures)] if own.figures else ()


class _ReplyDraft:
    def __init__(self, status_line: str) -> None:
        status, _, self._reason = status_line.strip().partition(" ")
        self._status, self.headers, self.stream = int(status), Headers(), Stream()
        self.body: list[bytes] = []

    def finished(self) -> Reply:
        body = b"".join(self.body)
        chunks = self.stream.chunks or [(0, len(body))]
        reply = Reply(self._status, self._reason or None, self.headers, pack(body), chunks, self.stream.ending)
        if reply.ending == "complete" and not (is_stream(reply) or reply.header("content-length")):
            reply.headers.append(("Content-Length", str(len(body))))
        return reply


class _Draft:
    """An exchange whose lines are still coming. Bodies and replies are by attempt, and 0 is the client's."""

    def __init__(self, method: str, target: str = "/", *, headers: Headers) -> None:
        self.method, self.target, self.headers = method, target, headers
        self.bodies: dict[int, list[Part]] = {0: []}
        self.replies: dict[int, _ReplyDraft] = {}
        self._attempt, self._keyword = 0, ""
        self._reply: _ReplyDraft | None = None
        self._data: list[bytes] = []

    def take(self, keyword: str, rest: str, earlier: list[list[Part]]) -> None:
        if not keyword and self._data:
            self._data.append(_unmarked(rest))
            return
        self._close_part()
        if keyword in ("field", "message"):
            self._keyword, self._data = keyword, [_unmarked(rest)]
        elif keyword == "repeat" and (found := _REPEAT.fullmatch(rest.strip())):
            first, last, back = map(int, found.groups())
            if not (back and 0 < first <= last <= len(earlier[-back])):
                raise LookupError
            self.bodies[self._attempt] += earlier[-back][first - 1 : last]
        elif keyword == "forward":
            self.close_body(earlier)
            self._attempt = int(rest)
            self.bodies[self._attempt] = []
        elif keyword in ("reply", "refusal"):
            self._reply = self.replies[self._attempt if keyword == "refusal" else 0] = _ReplyDraft(rest)
        elif keyword == "headers":
            (self._reply or self).headers = _decode(rest, Headers)
        elif keyword == "stream" and self._reply:
            self._reply.stream = _decode(rest, Stream)
        elif keyword == "body" and self._reply:
            self._reply.body = self._data = [_unmarked(rest)]
        else:
            raise ValueError(f"a line cannot begin with {keyword or rest[:1]!r} here")

    def close_body(self, earlier: list[list[Part]]) -> None:
        self._close_part()
        earlier += [parts] if (parts := self.bodies[self._attempt]) else []

    def _close_part(self) -> None:
        if self._keyword:
            self.bodies[self._attempt].append(Part(self._keyword, b"".join(self._data)))
        self._keyword, self._data = "", []


def _unmarked(line: str) -> bytes:
    sign, text = line[:1], line[1:]
    if sign in LINE_ENDS:
        return (text.rstrip(" \t") + LINE_ENDS[sign]).encode()
    if sign not in ('"', "="):
        raise ValueError(f'one of > | / " = must stand in column {GUTTER + 1}')
    return base64.b64decode(text.strip(), validate=True) if sign == "=" else str(_decode(line, str)).encode()


def _parts(flat: list[Part]) -> Parts:
    """The messages stand together, between the fields."""
    keywords, data = zip(*flat, strict=True)
    start = keywords.index("message") if "message" in keywords else len(flat)
    end = start + keywords.count("message")
    return Parts(list(data[:start]), list(data[start:end]), list(data[end:]))


def _decode(text: str | bytes, kind: Any) -> Any:
    return msgspec.json.decode(text, type=kind)
