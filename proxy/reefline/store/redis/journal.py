"""The journal in Valkey or Redis.

`records` is a hash by serial. Each index is a sorted set whose members spell a position in fixed-width hex, so that
their order as text is their order in time. Each kind of rollup is a hash, with sorted sets by time.
"""

import time
from collections.abc import Sequence

from reefline.formats.record import Record
from reefline.store.journal_base import (
    INDEXED,
    MAX_RECORDS,
    PAGE,
    PRUNED,
    Index,
    Journal,
    Position,
    Rollup,
    Touch,
    decoded,
    micros,
)
from reefline.store.redis.connection import PREFIX as P
from reefline.store.redis.connection import Command, Link

_INSERT = f"""
for i = 1, #ARGV, {len(INDEXED) + 4} do
    local data, id, time = unpack(ARGV, i, i + 2)
    local identity = id .. ' ' .. time
    if redis.call('ZLEXCOUNT', P .. 'ids', '[' .. identity, '(' .. identity .. 'g') == 0 then
        local serial = string.format('%012x', redis.call('INCR', P .. 'serial'))
        redis.call('HSET', P .. 'records', serial, data)
        redis.call('ZADD', P .. 'ids', 0, identity .. serial)
        for index = i + 3, i + {len(INDEXED) + 3} do redis.call('ZADD', ARGV[index], 0, time .. serial) end
    end
end
return redis.call('GET', P .. 'serial')
"""
_SAVE_ROLLUPS = """
if (redis.call('GET', P .. 'settled') or '0') ~= ARGV[1] then return end
redis.call('SET', P .. 'settled', ARGV[2])
for i = 3, #ARGV, 5 do
    local shelf, name, owner, time, data = unpack(ARGV, i, i + 4)
    redis.call('HSET', P .. 'sheets:' .. shelf, name, data)
    for _, order in ipairs({shelf, shelf .. ':' .. owner}) do
        redis.call('ZADD', P .. 'shelf:' .. order, time, name)
        redis.call('SADD', P .. 'shelves', order)
    end
end
"""
_DROP_ROLLUPS = """
local names = redis.call('ZRANGEBYSCORE', P .. 'shelf:' .. ARGV[1], '-inf', '(' .. ARGV[2], 'LIMIT', 0, 500)
for _, name in ipairs(names) do
    redis.call('ZREM', P .. 'shelf:' .. ARGV[1], name)
    redis.call('HDEL', P .. 'sheets:' .. ARGV[1], name)
end
return #names
"""


def _key(index: Index) -> str:
    return P + "index" + (":".join(("", *index)) if index else "")


def _indexes(record: Record) -> list[str]:
    return [_key(None), *(_key((name, getattr(record, name))) for name in INDEXED)]


def _member(position: Position) -> str:
    return f"{position.micros:014x}{position.serial:012x}"


class RedisJournal(Journal):
    def __init__(self, link: Link, touch: Touch) -> None:
        super().__init__(touch)
        self._link = link

    async def _insert(self, rows: Sequence[tuple[Record, bytes]]) -> int:
        values: list[str | bytes] = []
        for record, data in rows:
            values += data, record.id, f"{micros(record.time):014x}", *_indexes(record)
        return int(await self._link.script(_INSERT, *values))

    async def _number(self, name: str) -> int:
        return int(await self._link.call("GET", P + name) or 0)

    async def _fetch(self, serials: Sequence[int]) -> dict[int, bytes]:
        names = (f"{serial:012x}" for serial in serials)
        found = await self._link.call("HMGET", P + "records", *names) if serials else []
        return {serial: data for serial, data in zip(serials, found, strict=True) if data}

    async def end(self) -> int:
        return await self._number("serial")

    async def _appended(self, cursor: int) -> list[tuple[int, bytes]]:
        end = await self.end()
        for start in range(cursor + 1, end + 1, PAGE):  # pruning leaves gaps
            if found := await self._fetch(range(start, min(start + PAGE, end + 1))):
                return list(found.items())
        return []

    async def _starting(self, prefix: str) -> list[bytes]:
        members = await self._link.call("ZRANGEBYLEX", P + "ids", f"[{prefix}", f"({prefix}\U0010ffff", "LIMIT", 0, 2)
        return list((await self._fetch([int(member[-12:], 16) for member in members])).values())

    async def _between(
        self, index: Index, low: Position, high: Position, backwards: bool, limit: int
    ) -> list[tuple[Position, bytes]]:
        verb, bounds = ("ZREVRANGEBYLEX", (high, low)) if backwards else ("ZRANGEBYLEX", (low, high))
        members = await self._link.call(verb, _key(index), *(f"({_member(end)}" for end in bounds), "LIMIT", 0, limit)
        positions = [Position(int(member[:14], 16), int(member[14:], 16)) for member in members]
        found = await self._fetch([position.serial for position in positions])
        return [(position, found.get(position.serial, b"")) for position in positions]

    async def _rolled_up(self) -> int:
        return await self._number("settled")

    async def _rollups(self, keys: Sequence[tuple[str, str]]) -> list[bytes]:
        by_kind: dict[str, list[str]] = {}
        for kind, name in keys:
            by_kind.setdefault(kind, []).append(name)
        found = await self._link.batch([("HMGET", f"{P}sheets:{kind}", *names) for kind, names in by_kind.items()])
        return [data for part in found for data in part if data]

    async def _rollups_between(
        self, kind: str, owner: str | None, since: float, until: float, part: range
    ) -> list[bytes]:
        key = f"{P}shelf:{kind}" + ("" if owner is None else f":{owner}")
        names = await self._link.call("ZREVRANGEBYSCORE", key, f"({until}", since, "LIMIT", part.start, len(part))
        return await self._rollups([(kind, name.decode()) for name in names])

    async def _save_rollups(self, rollups: Sequence[Rollup], rolled_up: int, through: int) -> None:
        await self._link.script(_SAVE_ROLLUPS, rolled_up, through, *(value for rollup in rollups for value in rollup))

    async def prune(self, max_age_s: float, max_bytes: int) -> None:
        cutoff = time.time() - max_age_s
        await self._roll_up()
        rolled_up = await self._rolled_up()
        surplus = await self._link.call("HLEN", P + "records") - MAX_RECORDS
        low = Position(0, 0)
        while rows := await self._between(None, low, Position(micros(float("inf")), 0), False, PAGE):
            old = [row for rank, row in enumerate(rows) if rank < surplus or row[0].micros < micros(cutoff)]
            await self._link.batch([each for row in old if row[0].serial <= rolled_up for each in _removal(*row)])
            if len(old) < len(rows):
                break
            low, surplus = rows[-1][0], surplus - len(rows)
        for order in await self._link.call("SMEMBERS", P + "shelves"):
            while order.decode().partition(":")[0] in PRUNED and await self._link.script(_DROP_ROLLUPS, order, cutoff):
                pass

    async def close(self) -> None:
        await self._link.close()


def _removal(position: Position, data: bytes) -> list[Command]:
    name = f"{position.serial:012x}"
    commands: list[Command] = [("HDEL", P + "records", name), ("ZREM", _key(None), _member(position))]
    for record in decoded(Record, [data]):
        commands.append(("ZREM", P + "ids", f"{record.id} {_member(position)}"))
        commands += [("ZREM", key, _member(position)) for key in _indexes(record)[1:]]
    return commands
