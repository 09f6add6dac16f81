"""A store that fails under a running proxy: requests go on, the log says why, and it heals by itself."""

import asyncio
import sqlite3
from contextlib import closing

import psutil
import pytest

from reefline.store.sqlite import database
from reefline.testing.standin import Agent, coding_session
from tests.harness import journal, marker_ids
from tests.server.process import assert_recallable, linux, posix, until
from tests.store.redis_server import RedisServer

WINDOW = 8000
PASSWORD = "the-password-of-the-store"


@pytest.fixture
def agent():
    return Agent("chat", coding_session(120, seed=5), stream=False)


async def relieve(agent, provider):
    """Play until a request is smaller than the one before."""
    await agent.step()
    while not (await agent.step()).error and provider.requests[-1].tokens >= provider.requests[-2].tokens:
        pass
    assert marker_ids(provider.requests[-1].text)


async def assert_goes_on_under_its_last_plan(agent, provider, turns=20):
    before = provider.requests[-1].json["messages"]
    assert not (await agent.play(agent.turn + turns, every=5))[-1].error
    assert provider.requests[-1].json["messages"][: len(before)] == before
    assert provider.requests[-1].tokens > WINDOW * 0.8, "so a relief was due"


async def assert_heals(agent, provider, served, cause):
    assert not (await agent.step()).error
    assert provider.requests[-1].tokens < WINDOW * 0.8
    records = await served.journal()
    assert len(records) == len(provider.requests), "the records waited in memory"
    assert any(record.outcome == "failed" and cause in record.reason for record in records)
    assert cause in served.output and "Traceback" not in served.output
    async with served.store() as store:
        await assert_recallable(store, provider.requests)


@linux
async def test_a_full_disk(serve, provider, agent):
    served = await serve(window=WINDOW)
    agent.url, process = served.url, psutil.Process(served.process.pid)
    await relieve(agent, provider)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    await assert_goes_on_under_its_last_plan(agent, provider)
    await until(lambda: "journal cannot be written" in served.output)
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    await assert_heals(agent, provider, served, "state.db")


@posix
async def test_redis_goes_away_and_comes_back(serve, provider, agent, tmp_path):
    with RedisServer(tmp_path, password=PASSWORD) as redis:
        served = await serve(window=WINDOW, store=redis.url)
        agent.url = served.url
        await relieve(agent, provider)
        await until(lambda: "relieved" in served.output)
        redis.stop()
        await assert_goes_on_under_its_last_plan(agent, provider)
        await asyncio.to_thread(redis.start)
        await assert_heals(agent, provider, served, f"the store at 127.0.0.1:{redis.port}")
    assert PASSWORD not in served.output


async def test_a_locked_database(proxy, provider, agent, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0.05)
    server = await proxy(window=WINDOW)
    agent.url = server.url
    await relieve(agent, provider)
    await server.pipeline.drain()
    with closing(sqlite3.connect(tmp_path / "state" / "state.db", timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        await assert_goes_on_under_its_last_plan(agent, provider)
        assert "locked" in (await journal(server))[-1].reason
    while (await journal(server))[-1].outcome == "failed":
        await agent.fork(agent.turn).step()
    assert provider.requests[-1].tokens < WINDOW * 0.8


READ_ONLY = """
import os, pathlib
def refuse(*arguments, **options):
    raise OSError(30, "Read-only file system")
pathlib.Path.mkdir = refuse  # file modes would not stop root
"""


@posix
@pytest.mark.parametrize("fault", ["damaged", "a file", "read-only"])
async def test_a_state_folder_that_cannot_be_used(serve, provider, agent, tmp_path, fault):
    state, rubbish = tmp_path / "state", b"rubbish " * 1000
    spoiled = {"damaged": [state / "state.db", state / "journal.db"], "a file": [state], "read-only": []}[fault]
    for path in spoiled:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(rubbish)
    served = await serve(window=WINDOW, prelude=READ_ONLY if fault == "read-only" else "")
    agent.url = served.url
    assert not (await agent.play(40, every=10))[-1].error
    assert provider.requests[-1].body == agent.body(39), "nothing is cut that could not be recalled"
    assert await served.stop() == 0
    assert str(state) in served.output and "Traceback" not in served.output
    assert all(path.read_bytes() == rubbish for path in spoiled)
