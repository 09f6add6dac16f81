"""What Reefline keeps, as one interface. Every method raises `StoreError`, and nothing else, when the store fails."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from reefline.record import Record


class Claim(NamedTuple):
    """Says that histories whose first `depth` messages chain to `key` take the plan `plan`."""

    depth: int
    key: bytes
    generation: int
    plan: str


class Archived(NamedTuple):
    id: str
    kind: str  # result, media or chapter
    title: str
    text: str  # exact, lone surrogates included
    caller: str = ""


class Store(Protocol):
    async def claims(self, family: str, shallowest: int, deepest: int) -> list[Claim]:
        """A family's claims with a depth in that closed range: deepest first, then highest generation first.

        Every request calls this, and it must see what other processes have committed.
        """

    async def claim(self, family: str, claim: Claim) -> str:
        """Add a claim durably, unless one has its depth, key and generation. Return the plan of the one that stands."""

    async def missing(self, ids: Sequence[str]) -> list[str]:
        """Which of these originals the archive lacks. Those that it has are safe from pruning for a while."""

    async def put_plan(self, id: str, data: bytes, cites: Sequence[str], originals: Sequence[Archived]) -> None:
        """Store a plan, the ids that it cites and the originals that were missing, durably."""

    async def plan(self, id: str) -> bytes | None: ...

    async def original(self, id: str) -> Archived | None: ...

    async def get(self, name: str) -> bytes | None:
        """A small named value, unless it has expired."""

    async def put(self, name: str, value: bytes, ttl_s: float | None = None) -> None: ...

    async def increment(self, name: str, ttl_s: float) -> int:
        """Add one to a counter, atomically across processes, and return the new value."""

    async def append(self, records: Sequence[Record]) -> None:
        """Add to the journal. This also keeps the plans that the records name alive."""

    async def last_seen(self, conversation: str) -> float | None:
        """The time of the conversation's newest record."""

    async def prune(self, max_age_s: float, max_bytes: int) -> None:
        """Drop plans unused for that long, then originals by age and total size, but none that a plan cites."""

    async def close(self) -> None: ...
