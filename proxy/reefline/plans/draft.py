"""A request as it would be forwarded: its body, under a plan or none."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from reefline.formats.plan import StoredPlan
from reefline.store.base import PlanBinding
from reefline.wire.body import RequestBody
from reefline.wire.json_spans import Span, splice
from reefline.wire.messages import Counter, Tally, WireMessage, count, tally_of


@dataclass(slots=True)
class Head:
    """What takes the place of the messages that a plan reaches. Once counted, its messages give up their text."""

    reach: int
    data: bytes
    entries: list[WireMessage]
    counted_in: str = ""
    tally: Tally = Tally()  # noqa: RUF009

    async def count(self, counter: Counter) -> None:
        if not self.counted_in:
            await count(self.entries, counter)
            self.counted_in, self.tally = counter.name, tally_of(self.entries)
            self.entries = [entry.without_text() for entry in self.entries]


class Draft(Struct, frozen=True):
    body: RequestBody
    stored: StoredPlan | None = None
    head: Head | None = None
    plan_id: str = ""
    """Empty until the plan and its originals are in the store."""
    binding: PlanBinding | None = None
    """None until later requests are bound to it."""

    @property
    def reach(self) -> int:
        return self.head.reach if self.head else 0

    def entries(self) -> list[WireMessage]:
        return [*(self.head.entries if self.head else ()), *self.body.entries[self.reach :]]

    def size(self) -> int:
        return len(self.body.data) + sum([len(data) - (end - start) for (start, end), data in self._edits()])

    def data(self, further: Sequence[tuple[Span, bytes]] = ()) -> bytes:
        return splice(self.body.data, [*self._edits(), *further])

    def stale_thinking(self) -> int:
        """How many of the body's thinking blocks the plan may have invalidated."""
        before = self.stored.stale_thinking_before if self.stored else 0
        return self.body.links[min(before, len(self.body.links)) - 1].thinking_count if before else 0

    async def tally(self, counter: Counter) -> Tally:
        body, reach = self.body, self.reach
        await body.count(counter)
        tally = body.tallies.up_to[-1]
        if self.head and reach > body.links[-1].live_from:
            await self.head.count(counter)
            tally = tally.minus(body.tallies.up_to[reach - 1]).plus(self.head.tally)
        return tally.plus(tally_of(body.preamble.values()))

    def _edits(self) -> list[tuple[Span, bytes]]:
        head, links = self.head, self.body.links
        return [(Span(links[0].start, links[head.reach - 1].end), head.data)] if head and head.reach else []
