"""The journal's queries and totals, written once over the few operations that each store provides."""

import asyncio
import json
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec

from reefline.errors import StoreError
from reefline.formats.record import Record
from reefline.store.base import Query
from reefline.store.rollups import SLOT, Conversation, Period, Rollups, Slot, cover, partial_period, slots

PAGE = 1000
MAX_RECORDS = 2_000_000
ROLL_UP_EVERY = 500  # records; readers roll up the rest themselves
TOUCH_EVERY_S = 60.0
INDEXED = ("conversation", "outcome", "model", "caller")
CONVERSATIONS = "conversations"
PRUNED = (CONVERSATIONS, str(SLOT))  # the rollups of days and hours are small, and stay
FAR = 2.0**33  # later than any record, in seconds

T = TypeVar("T")
Touch = Callable[[Sequence[str]], Awaitable[None]]
"""Marks plans as used, so that pruning spares them."""
Index = tuple[str, str] | None
"""One of `INDEXED` and its value, or the whole journal."""


class Position(NamedTuple):
    """A record's place in time order. `serial` numbers records as they were appended."""

    micros: int
    serial: int


class Rollup(NamedTuple):
    """Totals for one period or conversation, indexed by time and by caller."""

    kind: str
    name: str
    owner: str
    time: float
    data: bytes


def micros(seconds: float) -> int:
    return int(min(max(seconds, 0), FAR) * 1e6)


def decoded(kind: type[T], blobs: Iterable[bytes]) -> list[T]:
    """One damaged entry must not hide the others, so it is left out."""
    decoder, values = msgspec.json.Decoder(kind), []
    for blob in blobs:
        try:
            values.append(decoder.decode(blob))
        except ValueError:
            continue
    return values


def _encoded(record: Record) -> tuple[Record, bytes]:
    try:
        return record, msgspec.json.encode(record)
    except UnicodeEncodeError:  # a lone surrogate in a name, which becomes a question mark
        data = json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")
        return msgspec.convert(json.loads(data), Record), data


class Journal(ABC):
    def __init__(self, touch: Touch) -> None:
        self._touch = touch
        self._touched: set[str] = set()
        self._touched_since = 0.0

    @abstractmethod
    async def _insert(self, rows: Sequence[tuple[Record, bytes]]) -> int:
        """Add the records that are not there yet, atomically, and return the last serial."""

    @abstractmethod
    async def end(self) -> int: ...

    @abstractmethod
    async def _appended(self, cursor: int) -> list[tuple[int, bytes]]:
        """The next page by serial."""

    @abstractmethod
    async def _starting(self, prefix: str) -> list[bytes]:
        """The first two records, by id, whose id has this prefix."""

    @abstractmethod
    async def _between(
        self, index: Index, low: Position, high: Position, backwards: bool, limit: int
    ) -> list[tuple[Position, bytes]]:
        """Records strictly between two positions, from one end."""

    @abstractmethod
    async def _rolled_up(self) -> int:
        """The last record that the rollups include."""

    @abstractmethod
    async def _rollups(self, keys: Sequence[tuple[str, str]]) -> list[bytes]:
        """Those that exist, by kind and name."""

    @abstractmethod
    async def _rollups_between(
        self, kind: str, owner: str | None, since: float, until: float, part: range
    ) -> list[bytes]:
        """A page of the rollups in a half-open time range, newest first."""

    @abstractmethod
    async def _save_rollups(self, rollups: Sequence[Rollup], rolled_up: int, through: int) -> None:
        """Store rollups and move the `rolled_up` mark, atomically, unless another process has moved it."""

    async def append(self, records: Sequence[Record]) -> None:
        if not records:
            return
        now = time.time()
        if not 0 <= now - self._touched_since < TOUCH_EVERY_S:
            self._touched, self._touched_since = set(), now
        # Only a failure to add the records is the caller's: the rest is tried again with later ones.
        if plans := {record.plan for record in records if record.plan} - self._touched:
            with suppress(StoreError):
                await self._touch(list(plans))
                self._touched |= plans
        if await self._insert([_encoded(record) for record in records]) % ROLL_UP_EVERY < len(records):
            with suppress(StoreError):
                await self._roll_up()

    async def after(self, cursor: int) -> tuple[list[Record], int]:
        rows = await self._appended(cursor)
        return decoded(Record, (data for _, data in rows)), rows[-1][0] if rows else cursor

    async def record(self, id: str) -> Record | None:
        found = decoded(Record, await self._starting(id)) if id.isprintable() and id else []
        return found[0] if found and (len(found) == 1 or found[0].id == id) else None

    async def latest(self, outcomes: Sequence[str] = ()) -> Record | None:
        return next(iter(await self.newest(Query(outcomes=outcomes), 1)), None)

    async def last_seen(self, conversation: str) -> float | None:
        return next((record.time for record in await self.newest(Query(conversation=conversation), 1)), None)

    async def newest(self, query: Query, limit: int) -> list[Record]:
        found: list[Record] = []
        # Each outcome has an index of its own, so a rare one is found without reading the rest.
        for outcomes in [[outcome] for outcome in set(query.outcomes)] or [[]]:
            part: list[Record] = []
            async for page in self._scan(query._replace(outcomes=outcomes), backwards=True, size=min(limit, PAGE)):
                part += page
                if len(part) >= limit:
                    break
            found += part
        return sorted(found, key=lambda record: record.time, reverse=True)[:limit][::-1]

    def records(self, query: Query) -> AsyncIterator[list[Record]]:
        return self._scan(query, backwards=False, size=PAGE)

    async def _scan(self, query: Query, backwards: bool, size: int) -> AsyncIterator[list[Record]]:
        outcome = query.outcomes[0] if len(query.outcomes) == 1 else None
        values = zip(INDEXED, (query.conversation, outcome, query.model, query.caller), strict=True)
        index = next(((name, value) for name, value in values if value is not None), None)
        low, high = Position(micros(query.since), 0), Position(micros(query.until) + 1, 0)
        while rows := await self._between(index, low, high, backwards, size):
            yield [record for record in decoded(Record, (data for _, data in rows)) if query.matches(record)]
            if len(rows) < size:
                break
            low, high = (low, rows[-1][0]) if backwards else (rows[-1][0], high)
            size = PAGE

    async def periods(self, since: float, until: float) -> list[Period]:
        await self._roll_up()
        since, until = max(since, 0), min(until, FAR)
        first = min(-(-since // SLOT) * SLOT, until)
        last = max(until // SLOT * SLOT, first)
        found: list[Period] = []
        for span, start, end in cover(int(first), int(last)) if first < last else ():
            found += decoded(Period, await self._rollups_between(str(span), None, start, end, range(MAX_RECORDS)))
        for edge in (Query(since, first), Query(last, until)):
            if records := [record async for page in self.records(edge) for record in page]:
                found.append(partial_period(records, await self._conversations_of(records), edge.since, edge.until))
        return found

    async def _conversations_of(self, records: Sequence[Record]) -> list[Conversation]:
        names = {(CONVERSATIONS, _name(each.caller, each.conversation)) for each in records if each.conversation}
        return decoded(Conversation, await self._rollups(list(names)))

    async def conversations(self, query: Query, limit: int) -> list[Conversation]:
        await self._roll_up()
        if query.conversation is not None and query.caller is not None:
            return decoded(
                Conversation, await self._rollups([(CONVERSATIONS, _name(query.caller, query.conversation))])
            )
        found: list[Conversation] = []
        part = range(limit)
        while len(found) < limit and (
            page := await self._rollups_between(CONVERSATIONS, query.caller, query.since, min(query.until, FAR), part)
        ):
            found += [each for each in decoded(Conversation, page) if _is_listed(each, query)]
            part = range(part.stop, part.stop + PAGE)
        return found[:limit]

    async def _roll_up(self) -> None:
        """Bring the rollups up to the end of the journal. Processes may race: one wins each page."""
        end = await self.end()
        while (rolled_up := await self._rolled_up()) < end:
            records, through = await self.after(rolled_up)
            if through == rolled_up:
                raise StoreError("the journal is damaged: its last records are missing")
            rollups = Rollups(await self._conversations_of(records))
            times = {record.time // SLOT * SLOT for record in records}
            times |= {conversation.first for conversation in rollups.conversations.values()}
            names = {(str(slot.span), str(slot.start)) for moment in times for slot in slots(moment)}
            for period in decoded(Period, await self._rollups(list(names))):
                rollups.periods[Slot(period.span, period.start)] = period
            await self._save_rollups(await asyncio.to_thread(_updated, rollups, records), rolled_up, through)


def _is_listed(conversation: Conversation, query: Query) -> bool:
    """Older stores hold conversations that only ever counted tokens."""
    wanted = query.model in (None, conversation.model) and query.conversation in (None, conversation.id)
    return wanted and any(line.tally.get("requests") for line in conversation.lines)


def _name(caller: str, conversation: str) -> str:
    return f"{caller}/{conversation}"


def _updated(rollups: Rollups, records: Sequence[Record]) -> list[Rollup]:
    rollups.add_records(records)
    encode = msgspec.json.encode
    return [
        *(Rollup(str(each.span), str(each.start), "", each.start, encode(each)) for each in rollups.periods.values()),
        *(
            Rollup(CONVERSATIONS, _name(each.caller, each.id), each.caller, each.last, encode(each))
            for each in rollups.conversations.values()
        ),
    ]
