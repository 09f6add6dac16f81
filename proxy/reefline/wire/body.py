"""A request body as a chain of messages. What it shares with a body seen before is compared, not read again."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

from reefline._util.lru import Lru
from reefline.wire.dialects import Dialect
from reefline.wire.json_spans import TOO_DEEP, OverLimit, Span, Unreadable, check_size, elements, loads, members
from reefline.wire.messages import INLINE_BYTES, MessageCache, WireMessage
from reefline_rules.conversation import Message, Role

MAX_MESSAGES = 200_000
_MEMORY_BYTES = 128 << 20
_MOST_KEPT = 200  # a request is compared with each of them
_WORTH_COMPARING = 4096
_PROBE_BYTES = 96


class Link(NamedTuple):
    """A message's place in the body, and running values over the history up to and including it."""

    start: int
    end: int
    chain: bytes
    """Stands for what the messages say. Plans are stored under it."""
    exact: bytes
    """Stands for their bytes."""
    thoughts: int
    leading: bool
    """Whether there has been nothing but system text."""


@dataclass(slots=True, eq=False)
class RequestBody:
    dialect: Dialect
    caller: str
    data: bytes
    fields: dict[str, Span]
    preamble: dict[str, WireMessage]
    """The system text and the tool definitions, by field."""
    entries: list[WireMessage]
    links: list[Link]
    wrapped: bool = False
    conversation: str = ""
    """The journal's label, by which a handoff finds this history."""

    def value(self, *paths: str) -> Any:
        """The first of these fields that is set. A dot leads into an object."""
        for path in paths:
            name, _, inner = path.partition(".")
            if span := self.fields.get(name):
                found = loads(self.data[span.start : span.end])
                if found := (found.get(inner) if isinstance(found, dict) else None) if inner else found:
                    return found
        return None

    def raw(self, index: int) -> bytes:
        return self.data[self.links[index].start : self.links[index].end]

    def messages(self) -> list[Message]:
        return [entry.message for entry in self.entries]

    def opening(self) -> int:
        """How many messages come before the model's first."""
        return self._count_to_model(self.entries)

    def answered(self) -> int:
        """How many messages there are up to and including the model's last."""
        return len(self.entries) - self._count_to_model(reversed(self.entries))

    def _count_to_model(self, entries: Iterable[WireMessage]) -> int:
        return next((n for n, entry in enumerate(entries) if entry.message.role is Role.MODEL), len(self.entries))


class _Remembered(NamedTuple):
    probe: bytes
    probe_at: int
    history: RequestBody


class BodyReader:
    def __init__(self, entries: MessageCache) -> None:
        self._entries = entries
        self._recent: Lru[RequestBody, _Remembered] = Lru(_MEMORY_BYTES, _MOST_KEPT)

    async def read(self, dialect: Dialect, caller: str, data: bytes) -> RequestBody:
        """Raises `Unreadable` or `OverLimit`."""
        base, shared = self._nearest(dialect, caller, data)
        unseen = len(data) - (base.links[shared - 1].end if base else 0)
        try:
            if unseen > 4 * INLINE_BYTES:
                history = await asyncio.to_thread(self._read, dialect, caller, data, base, shared)
            else:
                history = self._read(dialect, caller, data, base, shared)
        except RecursionError:
            raise OverLimit(TOO_DEEP) from None
        if base:
            self._recent.drop(base)
        if not history.wrapped and (len(data) >= _WORTH_COMPARING or history.answered()):
            self._remember(history)
        return history

    def recent(self) -> list[RequestBody]:
        return [remembered.history for remembered in self._recent.newest_first()]

    def _remember(self, history: RequestBody) -> None:
        """The probe lies late enough to tell conversations apart, and before the cache marks that clients move."""
        link = history.links[max(0, min(len(history.links) * 3 // 4, len(history.links) - 4))]
        at = max(link.start, (link.start + link.end - _PROBE_BYTES) // 2)
        remembered = _Remembered(history.data[at : min(at + _PROBE_BYTES, link.end)], at, history)
        self._recent.put(history, remembered, 2 * len(history.data) + 1800 * len(history.links))

    def _nearest(self, dialect: Dialect, caller: str, data: bytes) -> tuple[RequestBody | None, int]:
        """A remembered history that this body carries on, and how many of its messages stand unchanged."""
        if len(data) >= _WORTH_COMPARING:
            for probe, at, base in self._recent.newest_first():
                if data.startswith(probe, at) and base.dialect is dialect and base.caller == caller:
                    shared = _shared_links(base, data)
                    if shared and base.links[shared - 1].end > at:
                        return base, shared
        return None, 0

    def _read(self, dialect: Dialect, caller: str, data: bytes, base: RequestBody | None, shared: int) -> RequestBody:
        if base:
            fields, spans = _split_rest(data, base, shared)
            history = RequestBody(dialect, caller, data, fields, {}, base.entries[:shared], base.links[:shared])
        else:
            check_size(data)
            fields = members(data)
            if wrapper := dialect.wrapper_field and fields.get(dialect.wrapper_field):
                fields = members(data, wrapper)
            if dialect.history_field not in fields:
                raise Unreadable("no-history")
            spans = elements(data, fields[dialect.history_field])
            history = RequestBody(dialect, caller, data, fields, {}, [], [], wrapped=bool(wrapper))
        if history.value(*dialect.server_history_fields):
            raise Unreadable("held-history")
        self._read_messages(history, list(islice(spans, MAX_MESSAGES + 1)))
        self._read_preamble(history, base)
        return history

    def _read_messages(self, history: RequestBody, spans: list[Span]) -> None:
        if len(history.links) + len(spans) > MAX_MESSAGES:
            raise OverLimit(f"the body holds more than {MAX_MESSAGES:,} messages")
        if not (history.links or spans):
            raise Unreadable("no-history")
        view, seed = memoryview(history.data), f"{history.dialect.name}\0{history.caller}".encode()
        link = history.links[-1] if history.links else Link(0, 0, seed, seed, 0, True)
        for start, end in spans:
            entry = self._entries.message(history.dialect, view[start:end])
            if entry.held:
                raise Unreadable("held-history")
            # Clients rewrite their system text (the date, the branch), and plans never touch it.
            leading = link.leading and entry.message.role is Role.SYSTEM
            chain = sha256(link.chain + (b"" if leading else entry.identity)).digest()
            exact = sha256(link.exact + entry.digest).digest()
            link = Link(start, end, chain, exact, link.thoughts + entry.thoughts, leading)
            history.entries.append(entry)
            history.links.append(link)

    def _read_preamble(self, history: RequestBody, base: RequestBody | None) -> None:
        for name in (*history.dialect.system_fields, *history.dialect.tool_fields):
            if not (span := history.fields.get(name)):
                continue
            if base and (old := base.fields.get(name)) and _same(base.data, old, history.data, span):
                history.preamble[name] = base.preamble[name]
            else:
                history.preamble[name] = self._entries.preamble(memoryview(history.data)[span.start : span.end])


def _same(old: bytes, old_span: Span, new: bytes, span: Span) -> bool:
    before = memoryview(old)[old_span.start : old_span.end]
    return len(before) == span.end - span.start and new.startswith(before, span.start)


def _shared_links(base: RequestBody, data: bytes) -> int:
    """Bisects, comparing each stretch of bytes at most about twice."""
    old, low, high, equal_to = memoryview(base.data), 0, len(base.links), 0
    while low < high:
        middle = (low + high + 1) // 2
        end = base.links[middle - 1].end
        if data.startswith(old[equal_to:end], equal_to):
            low, equal_to = middle, end
        else:
            high = middle - 1
    return low


def _split_rest(data: bytes, base: RequestBody, shared: int) -> tuple[dict[str, Span], Iterable[Span]]:
    """The body's fields and its further messages, found by putting a stub in the place of the shared part."""
    name, cut = base.dialect.history_field, base.links[shared - 1].end
    stub = b'{"%s":[{}' % name.encode()
    rest, shift = stub + memoryview(data)[cut:], cut - len(stub)
    check_size(rest)
    later = members(rest)
    fields = {field: span for field, span in base.fields.items() if span.end < cut}
    if fields.keys() & later.keys():
        raise Unreadable("duplicate-keys")
    fields |= {field: Span(start + shift, end + shift) for field, (start, end) in later.items()}
    fields[name] = Span(base.fields[name].start, fields[name].end)
    return fields, (Span(start + shift, end + shift) for start, end in islice(elements(rest, later[name]), 1, None))
