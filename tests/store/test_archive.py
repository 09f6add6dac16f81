import asyncio

from reefline.store import Archived, PlanBinding
from tests.harness import until
from tests.store.fixtures import record

DAY = 86_400


def original(name, text="text"):
    return Archived(f"reef:{name}", "result", "Read a.py", text)


async def test_claims_come_deepest_first_within_their_family_and_range(store):
    claims = [
        PlanBinding(4, b"\x00a b", 0, "p1"),
        PlanBinding(10, b"b", 2, "p2"),
        PlanBinding(10, b"b", 10, "p3"),
        PlanBinding(12, b"", 0, "p"),
    ]
    for claim in claims:
        assert await store.plans.bind("f", claim) == claim.plan
    await store.plans.bind("other", PlanBinding(5, b"a", 0, "p4"))
    assert await store.plans.bindings("f", 4, 10) == [claims[2], claims[1], claims[0]]
    assert await store.plans.bindings("f", 5, 9) == []


async def test_the_first_of_racing_instances_wins_and_all_see_it(settings, opened):
    stores = [opened(settings) for _ in range(6)]
    assert await asyncio.gather(*(store.plans.bindings("f", 0, 9) for store in stores)) == [[]] * 6
    won = await asyncio.gather(
        *(store.plans.bind("f", PlanBinding(3, b"k", 0, f"p{n}")) for n, store in enumerate(stores))
    )
    assert len(set(won)) == 1
    for store in stores:
        assert await store.plans.bindings("f", 0, 9) == [PlanBinding(3, b"k", 0, won[0])]


async def test_originals_come_back_exactly_from_another_instance(store, settings, opened):
    kept = [
        Archived("reef:a", "result", "t\udc80", "half \ud83d\x00\r\n日本語 \ud83d\ude00 \U0001f600", "ann"),
        Archived("reef:b", "chapter", "", ""),
    ]
    await store.plans.put_plan("p", b"\xff\x00", ["reef:a", "reef:b"], kept)
    other = opened(settings)
    assert [await other.archive.original(each.id) for each in kept] == kept
    assert await other.plans.plan("p") == b"\xff\x00"
    assert await other.archive.missing(["reef:c", "reef:a", "reef:d"]) == ["reef:c", "reef:d"]
    assert (await other.archive.original("reef:c"), await other.plans.plan("q"), await other.archive.missing([])) == (
        None,
        None,
        [],
    )


async def test_an_original_is_never_replaced(store):
    await store.plans.put_plan("p", b"", [], [original("a", "first")])
    await store.plans.put_plan("q", b"", [], [original("a", "second")])
    assert (await store.archive.original("reef:a")).text == "first"


async def test_a_plan_may_cite_more_ids_than_a_statement_takes_values(store):
    ids = [f"reef:{n:x}" for n in range(35_000)]
    await store.plans.put_plan("p", b"", ids, [original(f"{n:x}") for n in range(300)])
    assert await store.archive.missing(ids) == ids[300:]


async def test_named_values_expire(store):
    await store.values.put("long \ud800", b"\x00", 60)
    await store.values.put("forever", b"1")
    await store.values.put("forever", b"2")
    await store.values.put("short", b"3", 0.01)
    assert await store.values.increment("count", 0.01) == 1

    async def expired():
        return await store.values.get("count") is None

    await until(expired)
    assert [await store.values.get(name) for name in ("long \ud800", "forever", "short", "no")] == [
        b"\x00",
        b"2",
        None,
        None,
    ]
    assert await store.values.increment("count", 60) == 1


async def test_a_counter_loses_no_step_between_instances(settings, opened):
    stores = [opened(settings) for _ in range(3)]
    values = await asyncio.gather(*(store.values.increment("n", 60) for store in stores * 20))
    assert sorted(values) == list(range(1, 61))


async def test_pruning_drops_an_unused_plan_with_its_claims_and_originals(store, wait):
    for name in ("idle", "busy"):
        await store.plans.put_plan(name, b"x", [f"reef:{name}", "reef:both"], [original(name), original("both")])
        await store.plans.bind("f", PlanBinding(1, name.encode(), 0, name))
    wait(20 * DAY)
    await store.journal.append([record(plan="busy")])
    wait(20 * DAY)
    await store.prune(30 * DAY, 1)
    assert [claim.plan for claim in await store.plans.bindings("f", 0, 9)] == ["busy"]
    assert (await store.plans.plan("idle"), await store.plans.plan("busy")) == (None, b"x")
    assert await store.archive.missing(["reef:idle", "reef:busy", "reef:both"]) == ["reef:idle"]


async def test_pruning_by_size_takes_the_oldest_uncited_originals_and_no_more(store, wait):
    for name in "abcd":
        await store.plans.put_plan(name, b"", ["reef:a"], [original(name, "x" * 100)])
        wait(DAY)
    await store.prune(30 * DAY, 300)
    assert await store.archive.missing([f"reef:{name}" for name in "abcd"]) == ["reef:b"]


async def test_an_original_that_a_relief_has_just_counted_on_is_not_pruned(store, wait):
    await store.plans.put_plan("old", b"", [], [original("a"), original("b")])
    wait(40 * DAY)
    await store.plans.put_plan("new", b"", ["reef:a"], [])
    await store.prune(30 * DAY, 1)
    assert await store.archive.missing(["reef:a", "reef:b"]) == ["reef:b"]


async def test_a_swap_succeeds_only_on_the_expected_value(store):
    steps = [(b"", b"a"), (None, b"a"), (None, b"b"), (b"a", b"b"), (b"a", b"c")]
    assert [await store.values.swap("name", *step) for step in steps] == [False, True, False, True, False]
    assert await store.values.get("name") == b"b"
