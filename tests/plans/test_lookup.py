"""Whom a plan binds, and what happens when the store or the memory loses something."""

import asyncio
import json
import shutil
import sqlite3

import pytest

from reefline.formats.plan import StoredPlan
from reefline.settings.model import Policy
from reefline.testing.standin import Agent, Turn, coding_session
from tests.harness import journal, marker_ids, post

TURNS = coding_session(64)
RECALL = {"type": "function", "function": {"name": "reefline_recall", "parameters": {}}}


def outcomes(records):
    return [record.outcome for record in records]


async def test_a_plan_binds_only_its_model_and_each_model_keeps_its_own(provider, proxy):
    provider.pages = {
        "/v1/models": {"data": [{"id": id, "max_model_len": int(id)} for id in ("9000", "14000", "99000")]}
    }
    server = await proxy()
    for model in ("9000", "14000", "99000") * 2:
        await Agent("chat", TURNS, server.url, model=model).fork(60).step()
    small, middle, large, *again = (got.body for got in provider.requests)
    assert len(small) < len(middle) < len(large) and again == [small, middle, large]
    assert large == Agent("chat", TURNS, model="99000").body(60)


async def test_thinking_that_another_models_plan_invalidated_is_dealt_with(provider, proxy):
    server = await proxy(models={"claude-opus-5-5": Policy(window=12_000)})
    agent = Agent("anthropic", TURNS, server.url, model="claude-opus-5-5")
    await agent.play(60)
    agent.envelope["model"] = "claude-opus-5-6"
    assert [exchange.error for exchange in await agent.play()] == [""] * 4
    assert not marker_ids(provider.requests[-1].text) and provider.invalid == 1


async def test_a_request_without_the_recall_tool_is_never_told_of_it_and_disturbs_nothing(provider, proxy, http):
    agent = Agent("chat", TURNS, (await proxy(window=12_000)).url)
    for turn, tools in ((60, [RECALL]), (61, []), (62, [RECALL])):
        await post(http, agent, json.loads(agent.body(turn)) | {"tools": tools})
    first, side, later = (got.json["messages"] for got in provider.requests)
    assert "reefline_recall" in json.dumps(first) and "reefline_recall" not in json.dumps(side)
    assert later[: len(first)] == first


@pytest.mark.parametrize("loss", ["folder", "originals", "originals, and a restart"])
async def test_what_the_store_lost_is_stored_again_before_its_marker_is_sent(provider, proxy, tmp_path, loss):
    server = await proxy(window=12_000)
    agent = Agent("chat", TURNS, server.url).fork(60)
    await agent.step()
    await server.pipeline.drain()
    if loss == "folder":
        shutil.rmtree(tmp_path / "state")
    else:
        with sqlite3.connect(tmp_path / "state/state.db") as db:
            db.execute("DELETE FROM original_data")
    agent.url = (await proxy(window=12_000)).url if "restart" in loss else agent.url
    await agent.step()
    before, after = provider.requests
    assert after.json["messages"][: len(before.json["messages"])] == before.json["messages"]
    assert marker_ids(after.text) and all([await server.store.archive.original(id) for id in marker_ids(after.text)])


async def test_an_original_that_is_pruned_while_its_plan_is_being_stored_is_stored_again(provider, proxy, tmp_path):
    server = await proxy(window=12_000)
    agent = Agent("chat", coding_session(120), server.url)
    await agent.fork(60).step()
    put_plan, pruned = server.store.plans.put_plan, []

    async def prune_first(*arguments):
        with sqlite3.connect(tmp_path / "state/state.db") as db:
            pruned.extend([] if pruned else db.execute("DELETE FROM original_data RETURNING id").fetchall())
        await put_plan(*arguments)

    server.store.plans.put_plan = prune_first
    await agent.fork(110).step()
    cites = StoredPlan.decode(await server.store.plans.plan((await journal(server))[-1].plan)).cites
    assert {id for (id,) in pruned} & set(cites) and await server.store.archive.missing(cites) == []


@pytest.mark.parametrize("clock", ["<now>2027-01-04T10:{:02}:07Z</now>", "It is Monday, January 4, 10:{:02} PM."])
async def test_a_clock_in_the_first_message_costs_no_plan(provider, proxy, http, clock):
    server = await proxy(window=20_000)
    agent = Agent("chat", TURNS, server.url)
    for turn in range(54, 60):
        body = json.loads(agent.body(turn))
        body["messages"][1]["content"] += clock.format(turn)
        await post(http, agent, body)
        assert clock.format(turn) in provider.requests[-1].text
    records = await journal(server)
    assert outcomes(records) == ["relieved"] + ["planned"] * 5 and len({each.conversation for each in records}) == 1


async def test_sub_agents_that_share_a_prefix_share_one_plan(provider, proxy):
    server = await proxy(window=12_000)
    agent = Agent("chat", TURNS, server.url)
    await asyncio.gather(*(agent.fork(60, [Turn("Done.", user=f"Check part {n}.")]).step() for n in range(12)))
    assert len({record.plan for record in await journal(server)}) == 1
    assert {got.text.rpartition("Check part ")[2] for got in provider.requests} == {f"{n}." for n in range(12)}


async def test_conversations_that_do_not_fit_in_memory_get_the_same_bytes(provider, proxy, monkeypatch, tmp_path):
    monkeypatch.setattr("reefline.plans.lookup.Plans.salt", lambda *_: "00" * 16)
    for room in (1 << 26, 30_000):
        monkeypatch.setattr("reefline.wire.body_reader.TEXT_BYTES", room)
        server = await proxy(window=12_000, state_dir=str(tmp_path / str(room)))
        agents = [Agent("anthropic", coding_session(50, seed), server.url) for seed in range(3)]
        for _ in range(50):
            for agent in agents:
                await agent.step()
        assert not any(record.fault for record in await journal(server))
    assert [got.body for got in provider.requests[:150]] == [got.body for got in provider.requests[150:]]
