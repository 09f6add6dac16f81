"""The shared store, in Valkey or Redis. Whatever two instances could race on is one script or one transaction."""

import json
import time
from collections.abc import Sequence

from reefline.store.archive import GRACE_S, Holding, expendable, pack, unpack
from reefline.store.base import Archived, PlanBinding, Store
from reefline.store.redis.connection import PREFIX as P
from reefline.store.redis.connection import Command, Link
from reefline.store.redis.journal import RedisJournal

# A family's claims are a sorted set by depth, of "depth generation key plan". A plan lists its claims, to go with it.
_CLAIM = """
local family, depth, place, plan, now = unpack(ARGV)
for _, member in ipairs(redis.call('ZRANGEBYSCORE', P .. 'claims:' .. family, depth, depth)) do
    if string.sub(member, 1, #place) == place then plan = string.sub(member, #place + 1) end
end
redis.call('ZADD', P .. 'claims:' .. family, depth, place .. plan)
redis.call('HSET', P .. 'claimed:' .. plan, place .. plan, family)
redis.call('ZADD', P .. 'plans', 'XX', now, plan)
return plan
"""
_MISSING = """
local missing = {}
for i = 1, #ARGV do
    if redis.call('EXISTS', P .. 'original:' .. ARGV[i]) == 0 then table.insert(missing, ARGV[i]) end
end
return missing
"""
_SWAP = """
if (redis.call('GET', ARGV[1]) or nil) ~= ARGV[3] then return 0 end
redis.call('SET', ARGV[1], ARGV[2])
return 1
"""
_INCREMENT = """
local value = redis.call('INCR', ARGV[1])
if value == 1 then redis.call('PEXPIRE', ARGV[1], ARGV[2]) end
return value
"""
_DROP_PLANS = """
local plans = redis.call('ZRANGEBYSCORE', P .. 'plans', '-inf', '(' .. ARGV[1], 'LIMIT', 0, 100)
for _, plan in ipairs(plans) do
    local claims = redis.call('HGETALL', P .. 'claimed:' .. plan)
    for i = 1, #claims, 2 do redis.call('ZREM', P .. 'claims:' .. claims[i + 1], claims[i]) end
    redis.call('DEL', P .. 'plan:' .. plan, P .. 'cites:' .. plan, P .. 'claimed:' .. plan)
    redis.call('ZREM', P .. 'plans', plan)
end
return #plans
"""
_DROP_ORIGINALS = """
for i = 2, #ARGV do
    if tonumber(redis.call('ZSCORE', P .. 'originals', ARGV[i]) or 0) < tonumber(ARGV[1]) then
        redis.call('DEL', P .. 'original:' .. ARGV[i])
        redis.call('ZREM', P .. 'originals', ARGV[i])
        redis.call('HDEL', P .. 'sizes', ARGV[i])
    end
end
"""
_FIELDS = ("kind", "title", "text", "caller")


def _milliseconds(seconds: float) -> int:
    return max(int(seconds * 1000), 1)


def _use(key: str, ids: Sequence[str]) -> list[Command]:
    now = time.time()
    return [("ZADD", P + key, "XX", *(value for id in ids for value in (now, id)))] if ids else []


def open_redis(url: str) -> Store:
    state = RedisState(link := Link(url))
    journal = RedisJournal(link, state.touch)
    return Store(state, state, state, journal, (state, journal))


class RedisState:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def bindings(self, family: str, shallowest: int, deepest: int) -> list[PlanBinding]:
        members = await self._link.call("ZRANGEBYSCORE", f"{P}claims:{family}", shallowest, deepest)
        rows = (member.decode().split(" ", 3) for member in members)
        found = [
            PlanBinding(int(depth), bytes.fromhex(key), int(generation), plan) for depth, generation, key, plan in rows
        ]
        return sorted(found, key=lambda claim: (claim.depth, claim.revision), reverse=True)

    async def bind(self, family: str, claim: PlanBinding) -> str:
        place = f"{claim.depth} {claim.revision} {claim.key.hex()} "
        return unpack(await self._link.script(_CLAIM, family, claim.depth, place, claim.plan, time.time()))

    async def missing(self, ids: Sequence[str]) -> list[str]:
        return [unpack(id) for id in await self._link.script(_MISSING, *ids)]

    async def holds(self, ids: Sequence[str]) -> bool:
        return not ids or bool(await self._link.call("EXISTS", *(f"{P}original:{id}" for id in ids)) == len(ids))

    async def put_plan(self, id: str, data: bytes, cites: Sequence[str], originals: Sequence[Archived]) -> None:
        now, commands = time.time(), _use("originals", cites)
        for original in originals:
            commands += [("HSETNX", f"{P}original:{original.id}", name, getattr(original, name)) for name in _FIELDS]
            commands.append(("HSETNX", P + "sizes", original.id, len(pack(original.text))))
            commands.append(("ZADD", P + "originals", now, original.id))
        commands.append(("SET", f"{P}plan:{id}", data, "NX"))
        commands.append(("SET", f"{P}cites:{id}", json.dumps(list(cites)), "NX"))
        await self._link.batch([*commands, ("ZADD", P + "plans", now, id)])

    async def plan(self, id: str) -> bytes | None:
        data: bytes | None = await self._link.call("GET", f"{P}plan:{id}")
        return data

    async def original(self, id: str) -> Archived | None:
        values = await self._link.call("HMGET", f"{P}original:{id}", *_FIELDS)
        return None if None in values else Archived(id, *map(unpack, values))

    async def get(self, name: str) -> bytes | None:
        value: bytes | None = await self._link.call("GET", f"{P}named:{name}")
        return value

    async def put(self, name: str, value: bytes, ttl_s: float | None = None) -> None:
        expiry = () if ttl_s is None else ("PX", _milliseconds(ttl_s))
        await self._link.call("SET", f"{P}named:{name}", value, *expiry)

    async def swap(self, name: str, expected: bytes | None, value: bytes) -> bool:
        wanted = () if expected is None else (expected,)
        return bool(await self._link.script(_SWAP, f"{P}named:{name}", value, *wanted))

    async def increment(self, name: str, ttl_s: float) -> int:
        return int(await self._link.script(_INCREMENT, f"{P}named:{name}", _milliseconds(ttl_s)))

    async def touch(self, plans: Sequence[str]) -> None:
        await self._link.batch(_use("plans", plans))

    async def prune(self, max_age_s: float, max_bytes: int) -> None:
        now = time.time()
        while await self._link.script(_DROP_PLANS, now - max_age_s):
            pass
        ids = expendable(await self._holdings(), await self._cited(), now, max_age_s, max_bytes)
        for start in range(0, len(ids), 200):
            await self._link.script(_DROP_ORIGINALS, now - GRACE_S, *ids[start : start + 200])

    async def _members(self, key: str) -> dict[bytes, float]:
        """A sorted set, read in small parts. A member that stays in it throughout is never missed."""
        members: dict[bytes, float] = {}
        cursor = 0
        while True:
            cursor, part = await self._link.call("ZSCAN", P + key, cursor, "COUNT", 1000)
            members.update(part)
            if not cursor:
                return members

    async def _holdings(self) -> list[Holding]:
        members = list((await self._members("originals")).items())
        holdings = []
        for start in range(0, len(members), 1000):
            part = dict(members[start : start + 1000])
            sizes = await self._link.call("HMGET", P + "sizes", *part)
            holdings += [Holding(part[id], int(size or 0), unpack(id)) for id, size in zip(part, sizes, strict=True)]
        return holdings

    async def _cited(self) -> set[str]:
        keys = [f"{P}cites:{unpack(plan)}" for plan in await self._members("plans")]
        cited: set[str] = set()
        for start in range(0, len(keys), 100):
            for cites in filter(None, await self._link.call("MGET", *keys[start : start + 100])):
                cited.update(json.loads(cites))
        return cited

    async def close(self) -> None:
        await self._link.close()
