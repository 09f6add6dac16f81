"""SIGKILL and SIGTERM."""

import asyncio
import random
import signal

import aiohttp
import pytest

from reefline.server import instances
from reefline.testing.standin import Agent, coding_session
from tests.harness import post
from tests.server.process import assert_recallable, connect, hold_streams, posix, request, until

pytestmark = posix

KILL_AT = """
import os, sqlite3
statements, connect = 0, sqlite3.connect
def count(sql):
    global statements
    if (statements := statements + 1) == int(os.environ["KILL_AT"]):
        os.kill(os.getpid(), 9)
def traced(path, **options):
    connection = connect(path, **options)
    if str(path).endswith("state.db"):
        connection.set_trace_callback(lambda sql: sql.startswith(("INSERT", "COMMIT")) and count(sql))
    return connection
sqlite3.connect = traced
"""


async def test_killed_at_random_points_it_sends_the_same_bytes_and_loses_no_original(serve, provider, http):
    """Most deaths come in the midst of storing a relief, and the rest while the provider has the request."""
    rng, provider.window, provider.thinking = random.Random(8), 8000, False
    agent, sent, deaths = Agent("anthropic", coding_session(90, seed=8)), {}, 0
    fatal = set(rng.sample(range(25, 90), 3))

    async def receive(got, incoming):
        if got.method == "GET":
            return
        assert sent.setdefault(agent.turn, got.body) == got.body, f"turn {agent.turn}"
        if agent.turn in fatal:
            fatal.remove(agent.turn)
            served.process.kill()
            await asyncio.Event().wait()

    provider.hook = receive
    while agent.turn < 90:
        kill_at = rng.randint(1, 25) if deaths < 6 else 0
        served = await serve(window=8000, prelude=KILL_AT, environment={"KILL_AT": str(kill_at)})
        agent.url = served.url
        try:
            assert not (await agent.play())[-1].error
        except aiohttp.ClientError:
            assert await served.ended() == -signal.SIGKILL
            deaths += 1
    assert deaths >= 6 and not fatal
    assert provider.invalid == provider.overflows == 0

    await served.kill()
    served = await serve(window=8000)
    agent.url = served.url
    for agent.turn in range(90):
        assert (await post(http, agent, agent.body(agent.turn)))[0] == 200
    async with served.store() as store:
        assert await assert_recallable(store, provider.requests)


async def test_a_proxy_restarted_after_a_kill_is_listed_once(serve, tmp_path):
    first = await serve()
    port = first.url.rpartition(":")[2]
    await first.kill()
    second = await serve(port=port)
    assert [each.pid for each in instances.running(tmp_path / "state")] == [second.process.pid]


@pytest.fixture
def held(provider):
    return hold_streams(provider)


async def test_sigterm_lets_streams_and_uploads_finish_and_flushes(serve, provider, held, tmp_path):
    served = await serve(window=100_000, record=tmp_path / "session.tape")
    agent = Agent("anthropic", coding_session(5), served.url)
    idle, idle_writer = await connect(served.url)
    uploading, writer = await connect(served.url)
    upload = request(agent.path, "Expect: 100-continue", method="POST", body=agent.body(3))
    writer.write(upload[:-100])
    await uploading.readuntil(b"Continue\r\n\r\n")
    streaming = asyncio.create_task(agent.step())
    await until(lambda: provider.requests)

    served.process.terminate()
    assert await idle.read() == b""
    with pytest.raises(ConnectionRefusedError):
        await connect(served.url)
    writer.write(upload[-100:])
    held.set()
    assert [event["type"] for event in (await streaming).events] == ["first", "last"]
    assert (await uploading.read()).endswith(b'"last"}\n\n\r\n0\r\n\r\n')
    assert await served.ended() == 0
    for each in (writer, idle_writer):
        each.close()

    async with served.store() as store:
        assert [record.status for record in (await store.journal.after(0))[0]] == [200, 200]
    replaying = await serve(window=100_000, replay=tmp_path / "session.tape")
    agent.url = replaying.url
    for turn in (0, 3):
        assert (await agent.fork(turn).step()).events[-1] == {"type": "last"}
    assert len(provider.requests) == 2


async def test_a_second_signal_does_not_wait(serve, provider, held):
    served = await serve(window=100_000)
    streaming = asyncio.create_task(Agent("anthropic", coding_session(1), served.url).step())
    await until(lambda: provider.requests)
    served.process.terminate()
    await until(lambda: "1 request(s) under way" in served.output)
    assert await served.stop() == -signal.SIGTERM
    with pytest.raises(aiohttp.ClientError):
        await streaming
