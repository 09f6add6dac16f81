"""What Reefline keeps, by job. Every method raises `StoreError`, and nothing else, when the store fails."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from reefline.formats.record import Record
from reefline.store.rollups import Conversation, Period


class PlanBinding(NamedTuple):
    """Says that histories whose first `depth` messages chain to `key` take the plan `plan`."""

    depth: int
    key: bytes
    revision: int
    """Counts the plans that one history has had, such as one for each refusal."""
    plan: str


class Archived(NamedTuple):
    id: str
    kind: str  # result, media or chapter
    title: str
    text: str  # exact, lone surrogates included
    caller: str = ""


class Query(NamedTuple):
    """Which records are wanted. The time range includes its start and excludes its end."""

    since: float = 0.0
    until: float = math.inf
    conversation: str | None = None
    model: str | None = None
    caller: str | None = None
    outcomes: Sequence[str] = ()

    def matches(self, record: Record) -> bool:
        return (
            self.since <= record.time < self.until
            and self.conversation in (None, record.conversation)
            and self.model in (None, record.model)
            and self.caller in (None, record.caller)
            and (not self.outcomes or record.outcome in self.outcomes)
        )


class PlanStore(Protocol):
    async def bindings(self, family: str, shallowest: int, deepest: int) -> list[PlanBinding]:
        """A family's bindings with a depth in that closed range: deepest first, then highest revision first.

        Every request calls this, and it must see what other processes have committed.
        """

    async def bind(self, family: str, claim: PlanBinding) -> str:
        """Add a binding durably, unless one has its depth, key and revision. Return the winner's plan."""

    async def put_plan(self, id: str, data: bytes, cites: Sequence[str], originals: Sequence[Archived]) -> None:
        """Store a plan, the ids that it cites and the missing originals. A later `bind` makes them durable."""

    async def plan(self, id: str) -> bytes | None: ...


class Archive(Protocol):
    async def missing(self, ids: Sequence[str]) -> list[str]:
        """Which of these originals the archive lacks. Pruning may take the others until a stored plan cites them."""

    async def holds(self, ids: Sequence[str]) -> bool:
        """Whether it has all of these different originals. Every request under a plan asks, so this only reads."""

    async def original(self, id: str) -> Archived | None: ...


class Values(Protocol):
    async def get(self, name: str) -> bytes | None:
        """A small named value, unless it has expired."""

    async def put(self, name: str, value: bytes, ttl_s: float | None = None) -> None: ...

    async def swap(self, name: str, expected: bytes | None, value: bytes) -> bool:
        """Put a value that never expires, atomically across processes, if `get` would still give `expected`."""

    async def increment(self, name: str, ttl_s: float) -> int:
        """Add one to a counter, atomically across processes, and return the new value."""


class JournalStore(Protocol):
    async def append(self, records: Sequence[Record]) -> None:
        """Add to the journal; a batch sent again is not doubled. This keeps the plans that the records name alive."""

    async def last_seen(self, conversation: str) -> float | None:
        """The time of the conversation's newest record."""

    async def record(self, id: str) -> Record | None:
        """The record with this id, or the only one whose id starts with it."""

    async def latest(self, outcomes: Sequence[str] = ()) -> Record | None:
        """The newest record with one of these outcomes, or with any."""

    async def newest(self, query: Query, limit: int) -> list[Record]:
        """The newest records that match, oldest first."""

    def records(self, query: Query) -> AsyncIterator[list[Record]]:
        """Every record that matches, oldest first, a page at a time."""

    async def end(self) -> int:
        """A cursor that stands after everything appended so far."""

    async def after(self, cursor: int) -> tuple[list[Record], int]:
        """A page of what was appended after a cursor, in that order, and the next cursor."""

    async def periods(self, since: float, until: float) -> list[Period]:
        """Totals that together cover exactly this time range."""

    async def conversations(self, query: Query, limit: int) -> list[Conversation]:
        """Totals of the conversations that were last active in the range, newest first, by caller and model."""


class Upkeep(Protocol):
    async def prune(self, max_age_s: float, max_bytes: int) -> None:
        """Drop plans unused for that long, then originals by age and total size, but none that a plan cites.

        Records of that age go too.
        """

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Store:
    plans: PlanStore
    archive: Archive
    values: Values
    journal: JournalStore
    upkeep: tuple[Upkeep, ...]

    async def prune(self, max_age_s: float, max_bytes: int) -> None:
        for part in self.upkeep:
            await part.prune(max_age_s, max_bytes)

    async def close(self) -> None:
        for part in self.upkeep:
            await part.close()
