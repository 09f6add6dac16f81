import asyncio
import random
import time

from reefline.formats.record import Edit, Usage
from reefline.store import Query
from reefline.store.rollups import total
from tests.store.fixtures import record

DAY = 86_400
START = 1_700_000_000


def history(seed, count):
    """Records that are appended out of time order, many of them at the same moment."""
    rng = random.Random(seed)
    return [
        record(
            time=START + rng.randrange(400) * 700.25,
            conversation=f"c{rng.randrange(12)}",
            model=rng.choice("mn"),
            caller=rng.choice(["", "ann"]),
            outcome=rng.choices(["untouched", "relieved", "refused"], [200, 1, 1])[0],
            tokens_in=rng.randrange(1000),
        )
        for _ in range(count)
    ]


def summed(periods, cohort="all"):
    return total(line for period in periods for line in period.lines if line.cohort == cohort)


async def test_a_record_comes_back_whole_by_id_or_unique_prefix(store):
    full = record(id="abc1", usage=Usage(9, 3, 2, 1), edits=[Edit("reef:1", "excerpt", "Read", 3, 90, 10)])
    await store.journal.append([full, record(id="abd"), record(id="abd2")])
    await store.journal.append([])
    assert await store.journal.record("abc1") == await store.journal.record("abc") == full
    assert (await store.journal.record("abd")).id == "abd"
    assert [await store.journal.record(id) for id in ("ab", "", "x", "%", "\ud800")] == [None] * 5


async def test_a_batch_that_is_sent_again_is_not_doubled(store):
    records = [record(time=n) for n in (1, 2, 3)]
    await store.journal.append(records[:2])
    await store.journal.append(records)
    await store.journal.append(records)
    assert await store.journal.newest(Query(), 9) == records
    assert summed(await store.journal.periods(0, DAY))["requests"] == 3


async def test_a_lone_surrogate_in_a_name_does_not_lose_the_batch(store):
    await store.journal.append([record(model="m\ud800", conversation="c\udfff"), record(model="n")])
    assert [each.model for each in await store.journal.newest(Query(), 9)] == ["m?", "n"]


async def test_latest_and_last_seen_go_by_time_of_arrival(store):
    assert (await store.journal.latest(), await store.journal.last_seen("c1")) == (None, None)
    records = [
        record(time=30, conversation="c2"),
        record(time=20, outcome="refused"),
        record(time=9, outcome="relieved"),
    ]
    await store.journal.append(records)
    assert await store.journal.latest() == records[0]
    assert await store.journal.latest(("relieved", "refused")) == records[1]
    assert await store.journal.latest(("failed",)) is None
    assert await store.journal.last_seen("c1") == 20


async def test_queries_give_what_a_plain_filter_gives(store):
    records, rng = history(1, 2300), random.Random(2)
    await store.journal.append(records)
    records.sort(key=lambda each: each.time)
    for query in [Query()] + [
        Query(
            *sorted(rng.choice(records).time for _ in range(2)),
            conversation=rng.choice([None, None, "c3"]),
            model=rng.choice([None, "m"]),
            caller=rng.choice([None, "", "ann"]),
            outcomes=rng.choice([(), ("untouched",), ("relieved", "refused")]),
        )
        for _ in range(15)
    ]:
        expected = [each for each in records if query.matches(each)]
        assert [each async for page in store.journal.records(query) for each in page] == expected
        assert [each.time for each in await store.journal.newest(query, 7)] == [each.time for each in expected[-7:]]


async def test_a_follower_sees_each_record_once_even_one_that_arrived_earlier(store):
    await store.journal.append([record(time=50)])
    cursor = await store.journal.end()
    assert await store.journal.after(cursor) == ([], cursor)
    slow = record(time=10)
    await store.journal.append([slow])
    found, cursor = await store.journal.after(cursor)
    assert found == [slow]
    assert await store.journal.after(cursor) == ([], cursor)


async def test_totals_count_each_record_once_for_any_range_while_instances_race(settings, opened):
    records, rng = history(3, 1800), random.Random(4)
    stores = [opened(settings) for _ in range(3)]

    async def feed(store, share):
        for start in range(0, len(share), 70):
            await store.journal.append(share[start : start + 70])
            await store.journal.periods(0, 1)

    await asyncio.gather(*(feed(store, records[n::3]) for n, store in enumerate(stores)))
    for _ in range(25):
        since, until = sorted(rng.choice(records).time + rng.choice([0, 0.1, -100, DAY]) for _ in range(2))
        inside = [each for each in records if since <= each.time < until]
        tally = summed(await stores[0].journal.periods(since, until))
        assert tally.get("requests", 0) == len(inside)
        assert tally.get("tokens_in", 0) == sum(each.tokens_in for each in inside if each.outcome != "refused")
    periods = await stores[1].journal.periods(0, float("inf"))
    relieved = {(each.caller, each.conversation) for each in records if each.outcome == "relieved"}
    assert summed(periods, "relieved")["conversations"] == len(relieved)
    assert summed(periods, "unrelieved")["conversations"] == 24 - len(relieved)
    assert summed(periods, "relieved")["requests"] == sum((r.caller, r.conversation) in relieved for r in records)


async def test_conversations_are_listed_newest_first_and_apart_for_each_caller(store):
    await store.journal.append([record(time=n + 1, conversation=f"c{n}", model="mn"[n == 0]) for n in range(5)])
    await store.journal.append([record(time=9, conversation="c1", caller="ann", tokens_in=7)])

    async def listed(limit, **wanted):
        return [(each.caller, each.id) for each in await store.journal.conversations(Query(**wanted), limit)]

    assert await listed(2) == [("ann", "c1"), ("", "c4")]
    assert await listed(9, caller="ann") == [("ann", "c1")]
    assert await listed(1, model="n") == [("", "c0")]
    assert await listed(9, since=2, until=4) == [("", "c2"), ("", "c1")]


async def test_pruning_drops_old_records_and_keeps_their_daily_totals(store):
    old, new = [record(time=time.time() - 40 * DAY, conversation="old") for _ in range(1100)], record()
    await store.journal.append([*old, new])
    await store.prune(30 * DAY, 1)
    assert await store.journal.newest(Query(), 9) == (await store.journal.after(0))[0] == [new]
    assert (await store.journal.record(old[0].id), await store.journal.last_seen("old")) == (None, None)
    assert [each.id for each in await store.journal.conversations(Query(), 9)] == ["c1"]
    assert summed(await store.journal.periods(0, float("inf")))["requests"] == 1101


async def test_pruning_bounds_the_number_of_records(store, monkeypatch):
    monkeypatch.setattr(f"{type(store.journal).__module__}.MAX_RECORDS", 3)
    records = [record(time=time.time() + n) for n in range(8)]
    await store.journal.append(records)
    await store.prune(DAY, 1)
    assert await store.journal.newest(Query(), 9) == records[-3:]
