"""Several processes on one state folder, or on one Redis."""

import asyncio

import pytest

from reefline.testing.standin import Agent, coding_session
from tests.harness import marker_ids
from tests.server.process import assert_recallable, posix
from tests.store.redis_server import RedisServer

TOKEN = "a-token-for-the-whole-team"
WINDOW = 12_000


@pytest.fixture(params=["folder", "redis"])
async def fleet(request, serve, tmp_path):
    """Starts two instances. With Redis they share no folder."""

    async def start(**options):
        own = [{"store": redis.url, "state_dir": tmp_path / name} if redis else {} for name in "ab"]
        return await asyncio.gather(*(serve(**options | each) for each in own))

    if request.param == "folder":
        redis = None
        yield start
    else:
        with RedisServer(tmp_path, durable=False) as redis:
            yield start


@posix
async def test_racing_instances_send_the_same_bytes_and_recall_each_others_originals(fleet, provider, http):
    provider.window, provider.thinking = WINDOW, False
    instances = await fleet(window=WINDOW, access_token=TOKEN)
    turns = coding_session(60, seed=3)
    agents = [Agent("anthropic", turns, f"{instance.url}/t/{TOKEN}") for instance in instances * 2]
    for turn in range(len(turns)):
        exchanges = await asyncio.gather(*(agent.step() for agent in agents))
        assert [exchange.error for exchange in exchanges] == [""] * 4
        assert len({got.body for got in provider.requests[-4:]}) == 1, f"turn {turn}"
    ids = {id for got in provider.requests for id in marker_ids(got.text)}
    assert ids
    for id in ids:
        answers = []
        for agent in agents[:2]:
            async with http.get(f"{agent.url}/_reefline/recall", params={"id": id}) as reply:
                assert reply.status == 200
                answers.append(await reply.json())
        assert answers[0] == answers[1]
    await instances[0].stop()
    records = await instances[1].journal()
    reliefs = {(record.messages, record.plan) for record in records if record.outcome == "relieved"}
    assert len(records) == 4 * len(turns)
    assert len(reliefs) == len(dict(reliefs)) > 1


async def test_a_conversation_that_hops_between_instances_keeps_its_prefix(fleet, provider):
    """No window is set: one instance learns it from a refusal, and the other never meets one."""
    provider.window = WINDOW
    instances = await fleet()
    agent = Agent("chat", coding_session(70, seed=4), model="a-model-in-no-catalogue")
    for turn in range(70):
        agent.url = instances[turn % 2].url
        assert not (await agent.step()).error
    accepted = [got for got in provider.requests if not got.refusal]
    messages = [got.json["messages"] for got in accepted]
    rewritten = [n for n in range(1, 70) if messages[n][: len(messages[n - 1])] != messages[n - 1]]
    assert rewritten and all(accepted[n].tokens < accepted[n - 1].tokens for n in rewritten)
    assert (provider.invalid, provider.overflows) == (0, 1)
    async with instances[0].store() as store:
        assert await assert_recallable(store, accepted)
