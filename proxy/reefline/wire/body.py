"""A request body as a chain of messages."""

import asyncio
import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import islice, takewhile
from operator import attrgetter
from typing import Any

from msgspec import Struct

from reefline.wire.dialects import Dialect
from reefline.wire.edits import value_at
from reefline.wire.json_spans import Span
from reefline.wire.messages import NO_TEXT, Counter, MessageCache, Tally, WireMessage, count
from reefline.wire.tool_signs import NO_TOOLS, ToolSigns
from reefline_rules.conversation import Kind, Message, Role

_DAYS = "Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun"
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_CLOCK = re.compile(
    r"(?<!\d)(?:\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}|\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:\s?[AaPp][Mm])?)"
    rf"|\b(?:(?:{_DAYS})(?:day)?\b|(?:{_MONTHS})[a-z]{{0,6}} \d\d?\b)"
)
_CLOCK_SIGN = re.compile(r"[:/-](?<=\d.)\d")  # many times quicker to look for
_CLOCK_REACH = 4000  # characters at each end of a text, where clients put their clocks


class Link(Struct, frozen=True, gc=False):
    """A message's place in the body, and running values over the history up to and including it."""

    start: int
    end: int
    prefix_check: int
    """A quick hash of the body up to `end`."""
    content_hash: bytes
    """Stands for what the messages say, whatever their spelling."""
    clockless_hash: bytes
    """The same, but for dates and times before the model's first turn, which some clients rewrite on every call."""
    bytes_hash: bytes
    thinking_count: int = 0
    media: int = 0
    live_from: int = 0
    """The provider ignores the messages before this index."""
    tools: ToolSigns = NO_TOOLS
    steps: int = 0
    role: Role = Role.SYSTEM
    reached: Role = Role.SYSTEM
    """SYSTEM while there has been nothing else, then CLIENT until the model's first turn, then MODEL."""

    def extended(self, entry: WireMessage, index: int, span: Span, prefix_check: int) -> "Link":
        role = entry.message.role
        reached = self.reached if self.reached is Role.MODEL or role is Role.SYSTEM else role
        # Clients rewrite their leading system text (the date, the branch), and plans never touch it.
        identity = b"" if reached is Role.SYSTEM else entry.identity
        clockless = _without_clocks(entry) if reached is Role.CLIENT else identity
        content_hash = sha256(self.content_hash + identity).digest()
        alike = clockless is identity and self.clockless_hash is self.content_hash
        return Link(
            *span,
            prefix_check,
            content_hash,
            content_hash if alike else sha256(self.clockless_hash + clockless).digest(),
            sha256(self.bytes_hash + entry.digest).digest(),
            self.thinking_count + entry.thinking_count,
            self.media + len(entry.media or ()),
            index if entry.restarts else self.live_from,
            self.tools.plus(entry.tools),
            self.steps + (role is Role.MODEL and self.role is not Role.MODEL),
            role,
            reached,
        )


def _without_clocks(entry: WireMessage) -> bytes:
    digest, clocks = sha256(), 0
    for block in entry.message.blocks:
        text = block.text
        parts = [text] if len(text) <= 2 * _CLOCK_REACH else [text[:_CLOCK_REACH], text[-_CLOCK_REACH:]]
        for part in parts:
            part, found = (
                _CLOCK.subn("\0", part) if block.kind is not Kind.MEDIA and _CLOCK_SIGN.search(part) else (part, 0)
            )
            digest.update(part.encode(errors="surrogatepass"))
            clocks += found
        digest.update(text[_CLOCK_REACH:-_CLOCK_REACH].encode(errors="surrogatepass") + b"\1")
    return digest.digest() if clocks else entry.identity


@dataclass(slots=True, eq=False)
class RunningTallies:
    counter: str = ""
    up_to: list[Tally] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class RequestBody:
    dialect: Dialect
    caller: str
    cache: MessageCache
    data: bytes
    fields: dict[str, Span]
    preamble: dict[str, WireMessage] = field(default_factory=dict)
    """The system text and the tool definitions, by field."""
    entries: list[WireMessage] = field(default_factory=list)
    """The first of them may lack their text until `load` is called."""
    links: list[Link] = field(default_factory=list)
    tallies: RunningTallies = field(default_factory=RunningTallies)
    wrapped: bool = False

    def value(self, *paths: str) -> Any:
        return value_at(self, *paths)

    def raw(self, index: int) -> bytes:
        return self.data[self.links[index].start : self.links[index].end]

    def tools(self) -> ToolSigns:
        signs = self.links[-1].tools
        for entry in self.preamble.values():
            signs = signs.plus(entry.tools)
        return signs

    def system(self) -> list[WireMessage]:
        """The system text, where it stands outside the messages."""
        return [self.preamble[name] for name in self.dialect.system_fields if name in self.preamble]

    def first_model_index(self) -> int:
        return bisect(self.links, 0, key=attrgetter("steps"))

    def last_model_end(self) -> int:
        """How many messages there are up to and including the model's last."""
        end = len(self.links) if self.links[-1].steps else 0
        while end and self.links[end - 1].role is not Role.MODEL:
            end -= 1
        return end

    def opening(self) -> Link:
        """The link of the last message before the model's first."""
        return self.links[max(self.first_model_index() - 1, 0)]

    def unloaded(self) -> int:
        """How many messages, from the first, lack their text."""
        return bisect(self.entries, False, key=attrgetter("loaded"))

    def messages(self) -> list[Message]:
        """As the provider reads them: those that it ignores are empty."""
        self._put(self._parse(self.unloaded()))
        ignored = self.links[-1].live_from
        return [NO_TEXT[Role.SYSTEM]] * ignored + [entry.message for entry in self.entries[ignored:]]

    def newest_first(self) -> Iterator[Message]:
        """The messages that the provider reads, as far back as their text is at hand."""
        entries = islice(reversed(self.entries), len(self.entries) - self.links[-1].live_from)
        return (entry.message for entry in takewhile(attrgetter("loaded"), entries))

    async def load(self, counter: Counter) -> None:
        """Give every message its text and its count."""
        if missing := self.unloaded():
            loaded = await asyncio.to_thread(self._parse, missing)
            await count(loaded, counter)
            self._put(loaded)
        await self.count(counter)

    async def count(self, counter: Counter) -> None:
        """Bring the running tallies up to the last message."""
        tallies = self.tallies
        if tallies.counter != counter.name:
            tallies.counter, tallies.up_to = counter.name, []
        if len(tallies.up_to) == len(self.entries):
            return await count(self.preamble.values(), counter)
        if any(entry.needs(counter) for entry in self.entries[len(tallies.up_to) : self.unloaded()]):
            return await self.load(counter)
        await count([*self.preamble.values(), *self.entries[len(tallies.up_to) :]], counter)
        tally = tallies.up_to[-1] if tallies.up_to else Tally()
        for entry in self.entries[len(tallies.up_to) :]:
            tallies.up_to.append(tally := entry.tally if entry.restarts else tally.plus(entry.tally))
        return None

    def _parse(self, messages: int) -> list[WireMessage]:
        return [self.cache.message(self.dialect, self.raw(index)) for index in range(messages)]

    def _put(self, loaded: list[WireMessage]) -> None:
        self.entries[: len(loaded)] = loaded
