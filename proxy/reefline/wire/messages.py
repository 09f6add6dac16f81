"""One wire message, read and counted once however often it is resent.

Messages are shared between requests. Threads may read them, but only the event loop writes their counts.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from reefline.wire.dialects import Dialect
from reefline.wire.dialects.slots import opaque
from reefline.wire.identity import ParsedMessage, parse_message
from reefline.wire.json_spans import loads
from reefline.wire.media import MediaRule, rule_for
from reefline.wire.tokens import Tokenizer
from reefline.wire.tool_signs import NO_TOOLS, ToolSigns, signs_in
from reefline_rules.conversation import Block, Kind, Message, Role

INLINE_BYTES = 96_000
"""More text than this is parsed and counted off the event loop."""
_FRAMING_TOKENS = 4
_SAID = attrgetter(*(name for name in Block.__struct_fields__ if name != "tokens"))
NO_TEXT = {role: Message(role, ()) for role in Role}


class Tally(Struct, frozen=True, gc=False):
    text: int = 0
    """In the tokenizer's unit."""
    media: int = 0
    """In the provider's tokens."""
    guessed: int = 0
    """The part of `media` that no rule could tell exactly."""

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.text + other.text, self.media + other.media, self.guessed + other.guessed)

    def minus(self, other: "Tally") -> "Tally":
        return Tally(self.text - other.text, self.media - other.media, self.guessed - other.guessed)


class Counter(NamedTuple):
    """How one model's requests are counted."""

    tokenizer: Tokenizer
    media: MediaRule

    @property
    def name(self) -> str:
        return f"{self.tokenizer.unit} {self.media.name}"


class WireMessage:
    __slots__ = (
        *("__weakref__", "counted_by", "counting", "digest", "identity", "images", "loaded", "longest", "media"),
        *("message", "restarts", "size", "tally", "thinking_count", "tools"),
    )

    def __init__(self, digest: bytes, size: int, parsed: ParsedMessage, tools: ToolSigns) -> None:
        self.digest, self.size, self.tools, self.loaded = digest, size, tools, True
        self.message, self.identity, self.restarts = parsed.message, parsed.identity, parsed.restarts
        self.media = parsed.media or None
        self.thinking_count = self.images = self.longest = 0
        for block in parsed.message.blocks:
            if block.kind is Kind.MEDIA:
                self.images += not block.document
            else:
                self.thinking_count += block.kind is Kind.THINKING
                self.longest = max(self.longest, len(block.text))
        self.tally, self.counted_by = Tally(), ""
        self.counting: asyncio.Future[None] | None = None

    @property
    def tokens(self) -> int:
        return self.tally.text + self.tally.media

    def without_text(self) -> "WireMessage":
        """A copy that keeps the figures, for a conversation whose text does not fit in memory."""
        if not self.loaded:
            return self
        light = copy(self)
        light.message, light.loaded = NO_TEXT[self.message.role], False
        return light

    def share_count(self, other: "WireMessage") -> None:
        """Take over the count of the same blocks in another spelling, and with it all that the planner knows."""
        is_alike = (
            other.counted_by and not self.counted_by and (self.identity, self.media) == (other.identity, other.media)
        )
        if is_alike and list(map(_SAID, self.message.blocks)) == list(map(_SAID, other.message.blocks)):
            self.counted_by, self.message, self.tally = other.counted_by, other.message, other.tally

    def needs(self, counter: Counter) -> bool:
        return self.counted_by != (counter.name if self.media else counter.tokenizer.unit)


class MessageCache:
    """Finds the message for some bytes for as long as any body still uses it."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[tuple[str, bytes], WireMessage] = WeakValueDictionary()

    def message(self, dialect: Dialect, raw: bytes | memoryview) -> WireMessage:
        digest = sha256(raw).digest()
        if (entry := self._known.get((dialect.name, digest))) is None:
            parsed = parse_message(dialect, loads(bytes(raw)))
            tools = NO_TOOLS
            if parsed.message.role is Role.SYSTEM:
                tools = signs_in("\n".join([each.text for each in parsed.message.blocks if each.kind is Kind.OPAQUE]))
            entry = self._known.setdefault((dialect.name, digest), WireMessage(digest, len(raw), parsed, tools))
        return entry

    def preamble(self, raw: bytes | memoryview, is_tools: bool) -> WireMessage:
        """The system text or the tool definitions, where they stand outside the history."""
        digest = sha256(raw).digest()
        if (entry := self._known.get((str(is_tools), digest))) is None:
            text = opaque(loads(bytes(raw))).block.text
            identity = sha256(text.encode(errors="surrogatepass")).digest()
            parsed = ParsedMessage(Message(Role.SYSTEM, (Block(Kind.SYSTEM, text),)), identity, False, {})
            entry = WireMessage(digest, len(raw), parsed, signs_in(text if is_tools else ""))
            self._known[str(is_tools), digest] = entry
        return entry


async def count(entries: Iterable[WireMessage], counter: Counter) -> None:
    """Count those that this counter has not yet measured. Requests that share a large prefix share the work."""
    if not (fresh := [entry for entry in entries if entry.needs(counter) and entry.loaded]):
        return
    if sum([entry.size for entry in fresh]) <= INLINE_BYTES:
        _keep(fresh, _measure(fresh, counter), counter)
        return
    if unclaimed := [entry for entry in fresh if not entry.counting]:
        task = asyncio.create_task(_count_in_thread(unclaimed, counter))
        for entry in unclaimed:
            entry.counting = task
    await asyncio.shield(asyncio.gather(*{entry.counting for entry in fresh if entry.counting}))
    await count(fresh, counter)  # another request may have counted them for another model


async def total(entries: Sequence[WireMessage], tokenizer: Tokenizer, model: str = "") -> int:
    await count(entries, Counter(tokenizer, rule_for(model)))
    return sum([entry.tokens for entry in entries])


def tally_of(entries: Iterable[WireMessage]) -> Tally:
    """Of counted messages. The provider ignores all before one that restarts the history."""
    tally = Tally()
    for entry in entries:
        tally = entry.tally if entry.restarts else tally.plus(entry.tally)
    return tally


async def _count_in_thread(entries: list[WireMessage], counter: Counter) -> None:
    try:
        _keep(entries, await asyncio.to_thread(_measure, entries, counter), counter)
    finally:
        for entry in entries:
            entry.counting = None


def _keep(entries: list[WireMessage], measured: list[tuple[Message, Tally]], counter: Counter) -> None:
    for entry, (message, tally) in zip(entries, measured, strict=True):
        if entry.needs(counter):  # the planner caches by message, so one that is counted already must stay
            entry.message, entry.tally = message, tally
            entry.counted_by = counter.name if entry.media else counter.tokenizer.unit


def _measure(entries: list[WireMessage], counter: Counter) -> list[tuple[Message, Tally]]:
    texts = [
        block.tool + block.text
        for entry in entries
        for index, block in enumerate(entry.message.blocks)
        if not (entry.media and index in entry.media)
    ]
    counts = iter(counter.tokenizer.count_each(texts))
    return [_measured(entry, counts, counter.media) for entry in entries]


def _measured(entry: WireMessage, counts: Iterator[int], rule: MediaRule) -> tuple[Message, Tally]:
    blocks, text, media, guessed = [], 0, 0, 0
    for index, block in enumerate(entry.message.blocks):
        if entry.media and index in entry.media:
            tokens, exact = rule.count(entry.media[index])
            media, guessed = media + tokens, guessed + (0 if exact else tokens)
        else:
            text += (tokens := (next(counts) + _FRAMING_TOKENS) * bool(block.text or block.call_id))
        blocks.append(replace(block, tokens=tokens))
    return Message(entry.message.role, tuple(blocks), entry.message.memo), Tally(text, media, guessed)
