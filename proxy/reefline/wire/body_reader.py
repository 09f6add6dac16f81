"""Reads request bodies. What one shares with a body seen before is recognised by a quick hash, and not read again."""

import asyncio
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from cachetools import FIFOCache
from xxhash import xxh3_128

from reefline.wire.body import Link, RequestBody, RunningTallies
from reefline.wire.dialects import Dialect
from reefline.wire.dialects.base import ServerHistory
from reefline.wire.json_spans import TOO_DEEP, OverLimit, Span, Unreadable, check_size, elements, members
from reefline.wire.messages import INLINE_BYTES, MessageCache

MAX_MESSAGES = 200_000
TEXT_BYTES = 48 << 20
"""How much text is kept. Beyond it, the conversations that have waited longest keep only their hashes and counts."""
_MOST_BODIES = 1000  # a request is compared with each of them
_MOST_LINKS = 250_000
_WORTH_COMPARING = 4096
_PROBE_BYTES = 96
_REWRITTEN = 4  # clients move their cache marks over this many of the newest messages
_SEED = secrets.randbits(64)


class HeldHistory(Unreadable):
    def __init__(self, held: ServerHistory, body: RequestBody) -> None:
        super().__init__("held-history")
        self.held, self.body = held, body


@dataclass(slots=True, eq=False)
class _Remembered:
    probe: bytes
    probe_at: int
    body: RequestBody
    """Without its bytes."""


class _Texts(FIFOCache[_Remembered, int]):
    def popitem(self) -> tuple[_Remembered, int]:
        remembered, size = super().popitem()
        body = remembered.body
        remembered.body = replace(body, entries=[entry.without_text() for entry in body.entries])
        return remembered, size


class BodyReader:
    def __init__(self, cache: MessageCache) -> None:
        self._cache = cache
        self._recent = FIFOCache[_Remembered, int](_MOST_LINKS, getsizeof=int)
        self._texts = _Texts(TEXT_BYTES, getsizeof=int)

    async def read(self, dialect: Dialect, caller: str, data: bytes) -> RequestBody:
        """Raises `Unreadable` or `OverLimit`."""
        nearest, shared, hasher = self._nearest(dialect, caller, data)
        base = nearest.body if nearest else None
        try:
            if len(data) - (base.links[shared - 1].end if base else 0) > 4 * INLINE_BYTES:
                body = await asyncio.to_thread(self._read, dialect, caller, data, base, shared, hasher)
            else:
                body = self._read(dialect, caller, data, base, shared, hasher)
        except RecursionError:
            raise OverLimit(TOO_DEEP) from None
        if nearest:
            for new, old in zip(body.entries[shared:], nearest.body.entries[shared:], strict=False):
                new.share_count(old)  # if only a cache mark has moved
            self._recent.pop(nearest, None)
            self._texts.pop(nearest, None)
        if not body.wrapped and (len(data) >= _WORTH_COMPARING or body.last_model_end()):
            self._remember(body)
        return body

    def with_text(self, bytes_hash: bytes) -> RequestBody | None:
        """The body whose last link has this hash, if all its text is still in memory. It lacks its bytes."""
        bodies = (remembered.body for remembered in self._texts)
        return next((body for body in bodies if body.links[-1].bytes_hash == bytes_hash and not body.unloaded()), None)

    def _remember(self, body: RequestBody) -> None:
        """The probe lies late enough to tell conversations apart, and before the cache marks that clients move."""
        link = body.links[max(0, len(body.links) - _REWRITTEN)]
        at = max(link.start, (link.start + link.end - _PROBE_BYTES) // 2)
        remembered = _Remembered(body.data[at : min(at + _PROBE_BYTES, link.end)], at, replace(body, data=b""))
        self._recent[remembered] = max(len(body.links), _MOST_LINKS // _MOST_BODIES)
        first = min(body.unloaded(), len(body.links) - 1)
        text = body.links[-1].end - body.links[first].start + 600 * (len(body.links) - first)
        self._texts[remembered] = min(max(text, TEXT_BYTES // _MOST_BODIES), TEXT_BYTES * 3 // 4)

    def _nearest(self, dialect: Dialect, caller: str, data: bytes) -> tuple[_Remembered | None, int, xxh3_128]:
        """A body that this one carries on, how many of its messages stand unchanged, and the hash up to there."""
        for remembered in reversed(list(self._recent)) if len(data) >= _WORTH_COMPARING else ():
            base, at = remembered.body, remembered.probe_at
            if data.startswith(remembered.probe, at) and base.dialect is dialect and base.caller == caller:
                shared, hasher = _shared_links(base.links, data)
                if shared and base.links[shared - 1].end > at:
                    return remembered, shared, hasher
        return None, 0, xxh3_128(seed=_SEED)

    def _read(
        self, dialect: Dialect, caller: str, data: bytes, base: RequestBody | None, shared: int, hasher: xxh3_128
    ) -> RequestBody:
        spans: Iterable[Span]
        if base:
            fields, spans = _split_rest(data, base, shared)
            body = RequestBody(
                dialect, caller, self._cache, data, fields, {}, base.entries[:shared], base.links[:shared]
            )
            body.tallies = RunningTallies(base.tallies.counter, base.tallies.up_to[:shared])
        else:
            check_size(data)
            fields = members(data)
            if wrapper := dialect.wrapper_field and fields.get(dialect.wrapper_field):
                fields = members(data, wrapper)
            body = RequestBody(dialect, caller, self._cache, data, fields, wrapped=bool(wrapper))
            spans = elements(data, fields[dialect.history_field]) if dialect.history_field in fields else ()
        if held := dialect.server_history(body):
            raise HeldHistory(held, body)
        self._read_messages(body, list(islice(spans, MAX_MESSAGES + 1)), hasher)
        for name in (*dialect.system_fields, *dialect.tool_fields):
            if span := fields.get(name):
                same = base and span.end < base.links[shared - 1].end and base.preamble[name]
                raw = memoryview(data)[span.start : span.end]
                body.preamble[name] = same or self._cache.preamble(raw, name in dialect.tool_fields)
        return body

    def _read_messages(self, body: RequestBody, spans: list[Span], hasher: xxh3_128) -> None:
        if len(body.links) + len(spans) > MAX_MESSAGES:
            raise OverLimit(f"the body holds more than {MAX_MESSAGES:,} messages")
        if not (body.links or spans):
            raise Unreadable("no-history")
        view, seed = memoryview(body.data), f"{body.dialect.name}\0{body.caller}".encode()
        link = body.links[-1] if body.links else Link(0, 0, 0, seed, seed, seed)
        for span in spans:
            entry = self._cache.message(body.dialect, view[span.start : span.end])
            hasher.update(view[link.end : span.end])
            link = link.extended(entry, len(body.links), span, hasher.intdigest())
            body.entries.append(entry)
            body.links.append(link)


def _shared_links(links: list[Link], data: bytes) -> tuple[int, xxh3_128]:
    """Bisects, hashing each stretch of bytes at most about twice."""
    view, low, high, hashed_to, hasher = memoryview(data), 0, len(links), 0, xxh3_128(seed=_SEED)
    while low < high:
        middle = (low + high + 1) // 2
        link, further = links[middle - 1], hasher.copy()
        further.update(view[hashed_to : link.end])
        if further.intdigest() == link.prefix_check:
            low, hashed_to, hasher = middle, link.end, further
        else:
            high = middle - 1
    return low, hasher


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
