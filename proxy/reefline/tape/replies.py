"""Reads and rewrites the texts of a recorded reply, whole even where a stream spreads them over many events."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from reefline.tape.bodies import DATA_FIELDS, NOT_JSON
from reefline.tape.edits import Edit, spliced_across
from reefline.tape.lines import Reply, pack, unpack
from reefline.wire import json_spans
from reefline.wire.framing import Framing, ServerSentEvents, framing_of

Path = tuple[str, ...]
# The fields in which a stream delivers a text a few characters at a time, and those that say which text it is.
_FRAGMENT_FIELDS = frozenset(
    (
        *("text", "content", "delta", "thinking", "reasoning", "reasoning_content", "refusal"),
        *("partial_json", "arguments", "input", "response"),
    )
)
_INDEX_FIELDS = ("index", "output_index", "content_index", "summary_index", "contentBlockIndex", "thought")


@dataclass(slots=True)
class Text:
    """One text of a reply, and where its fragments stand."""

    path: Path
    places: list[tuple[int, Any, Any]] = field(default_factory=list)
    """The event's position, and the object or list and the key within it."""

    def fragments(self) -> list[str]:
        return [str(holder[key]) for _, holder, key in self.places]


def is_stream(reply: Reply) -> bool:
    return _framing(reply) is not None


def is_binary(reply: Reply) -> bool:
    return "amazon.eventstream" in reply.header("content-type")


def events_of(reply: Reply) -> list[Any]:
    """A reply that is no stream is one event. What is not JSON comes as text."""
    return list(map(_parsed, _payloads(reply)))


def texts_in(events: list[Any]) -> list[Text]:
    """The events of a JSON array are a stream too, as Gemini sends it without `alt=sse`."""
    texts: dict[object, Text] = {}
    for n, event in enumerate(events):
        is_one_of_many = len(events) > 1 or isinstance(event, list)
        in_pieces = is_one_of_many and (not isinstance(event, dict) or "delta" in str(event.get("type", "delta")))
        for holder, key, path, indexes in _strings(events, n, (), ()):
            is_fragment = in_pieces and key in _FRAGMENT_FIELDS and not DATA_FIELDS.intersection(path[:-1])
            texts.setdefault((path, indexes) if is_fragment else len(texts), Text(path)).places.append((n, holder, key))
    return list(texts.values())


def edited(reply: Reply, edit: Callable[[str, Path], list[Edit]]) -> Reply:
    """Events in which nothing changes keep their bytes."""
    spelled = _payloads(reply)
    events, changed = list(map(_parsed, spelled)), set()
    are_text = [isinstance(event, str) for event in events]
    for text in texts_in(events):
        fragments = text.fragments()
        if edits := edit("".join(fragments), text.path):
            for (n, holder, key), old, new in zip(
                text.places, fragments, spliced_across(fragments, edits), strict=True
            ):
                if new != old:
                    holder[key] = int(new) if isinstance(holder[key], int) and new.isdecimal() else new
                    changed.add(n)
    for n in changed:
        spelled[n] = events[n].encode(errors="surrogateescape") if are_text[n] else json_spans.dumps(events[n])
    new_payloads = iter(spelled)
    return with_body(reply, _rewritten(reply, lambda _: next(new_payloads))) if changed else reply


def with_body(reply: Reply, body: bytes) -> Reply:
    """The reply with another body, which is not compressed. Its chunks keep their times and their proportions."""
    return reply if body == reply.readable() else _with_plain_body(reply, body)


def decompressed(reply: Reply) -> Reply:
    return reply if (body := reply.readable()) == unpack(reply.body) else _with_plain_body(reply, body)


def _with_plain_body(reply: Reply, body: bytes) -> Reply:
    headers = [each for each in reply.headers if each[0].lower() not in ("content-encoding", "content-length")]
    if reply.header("content-length") and reply.ending == "complete":
        headers.append(("Content-Length", str(len(body))))
    before = len(unpack(reply.body)) or 1
    *chunks, (last_ms, _) = [(ms, size * len(body) // before) for ms, size in reply.chunks] or [(0, 0)]
    chunks.append((last_ms, len(body) - sum(size for _, size in chunks)))
    return replace(reply, headers=headers, body=pack(body), chunks=chunks)


def _framing(reply: Reply) -> Framing | None:
    content_type = reply.header("content-type")
    if not content_type and reply.readable().startswith((b"event:", b"data:")):
        return ServerSentEvents()
    return framing_of(content_type)


def _rewritten(reply: Reply, change: Callable[[bytes], bytes]) -> bytes:
    return framing.rewrite(reply.readable(), change) if (framing := _framing(reply)) else change(reply.readable())


def _payloads(reply: Reply) -> list[bytes]:
    """None at all if the stream's frames cannot be read."""
    payloads: list[bytes] = []

    def keep(payload: bytes) -> bytes:
        payloads.append(payload)
        return payload

    try:
        _rewritten(reply, keep)
    except json_spans.Unreadable:
        return []
    return payloads


def _parsed(payload: bytes) -> Any:
    with suppress(*NOT_JSON):
        if isinstance(value := json_spans.loads(payload), dict | list):
            return value
    return payload.decode(errors="surrogateescape")


def _strings(holder: Any, key: Any, path: Path, indexes: Path) -> Iterator[tuple[Any, Any, Path, Path]]:
    """Every string below `holder[key]`, and the whole numbers among a call's arguments."""
    value = holder[key]
    if isinstance(value, str) or (type(value) is int and DATA_FIELDS.intersection(path[1:])):
        yield holder, key, path, indexes
    elif isinstance(value, dict):
        indexes += tuple(str(value[name]) for name in _INDEX_FIELDS if value.get(name))
        for name in value:
            yield from _strings(value, name, (*path, name), indexes)
    elif isinstance(value, list):
        for n in range(len(value)):
            yield from _strings(value, n, path, indexes)
