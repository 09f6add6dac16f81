"""`serve --workers`."""

import asyncio
import json
import os
import re
import signal

import aiohttp
import psutil
import pytest

from reefline.judge import runtimes
from reefline.server import instances
from reefline.testing.standin import Agent, coding_session
from tests.harness import post
from tests.server.process import assert_recallable, connect, hold_streams, posix, until

pytestmark = posix

WINDOW = 12_000


@pytest.fixture
async def fresh():
    """A client that opens a new connection for each request."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        yield session


async def ask(folder, page):
    [instance] = instances.running(folder / "state")
    return await asyncio.to_thread(instance.ask, page, "GET", 30)


async def status_when(folder, condition):
    async with asyncio.timeout(60):
        while not ((status := await ask(folder, "status")) and condition(status)):
            await asyncio.sleep(0.02)
    return status


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_workers_act_as_one_proxy(serve, provider, fresh, command, tmp_path):
    provider.window, provider.thinking = WINDOW, False
    served = await serve(workers=2, window=WINDOW)
    agent = Agent("anthropic", coding_session(50, seed=3), served.url)
    for turn in range(50):
        for _ in range(2):  # once on each worker
            assert (await post(fresh, agent, agent.body(turn)))[0] == 200
        assert provider.requests[-1].body == provider.requests[-2].body
    other = Agent("chat", coding_session(4, seed=4), served.url, model="other")
    await post(fresh, other, other.body(3))

    status = await status_when(tmp_path, lambda status: status["totals"]["requests"] == 101)
    assert status["pid"] == served.process.pid and status["totals"]["reliefs"] > 0
    assert set(status["workers"]) == {child.pid for child in psutil.Process(served.process.pid).children()}
    token = {"X-Reefline-Token": re.search(r"#token=(\S+)", served.output)[1]}
    for _ in range(2):
        async with fresh.get(f"{served.url}/_reefline/status", headers=token) as reply:
            assert len((await reply.json())["windows"]) == 2
    for _ in range(2):
        async with fresh.get(f"{served.url}/_reefline/metrics") as reply:
            counts = re.findall(r"^reefline_requests_total\S+ (\S+)", await reply.text(), re.MULTILINE)
        assert sum(map(float, counts)) == 101
    for tokens in ("700", "800"):  # only one worker has seen this conversation
        code, output, errors = await command("handoff", "--json", "--tokens", tokens)
        assert (code, errors, json.loads(output)["cap"]) == (0, "", int(tokens))
    assert "2 of 2 running" in (await command("status"))[1]

    assert len(await served.journal()) == 101
    async with served.store() as store:
        assert await assert_recallable(store, provider.requests)
    assert provider.invalid == provider.overflows == 0 and instances.running(tmp_path / "state") == []


async def test_a_session_stays_on_one_worker_and_others_are_dealt_in_turn(serve, provider, fresh):
    served, upstream_ports = await serve(workers=2, window=WINDOW), []

    async def note_the_worker(got, incoming):  # each worker keeps one connection to the provider
        upstream_ports.append(incoming.transport.get_extra_info("peername")[1])

    provider.hook, agent = note_the_worker, Agent("chat", coding_session(1), served.url, stream=False)
    for session in "aaabba--":
        await post(fresh, agent, agent.body(0), {} if session == "-" else {"X-Claude-Code-Session-Id": session})
    assert [int(port != upstream_ports[0]) for port in upstream_ports] == [0, 0, 0, 1, 1, 0, 0, 1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM] if os.name == "posix" else [])
async def test_a_worker_that_ends_is_replaced_and_its_counts_stay(serve, fresh, tmp_path, number):
    served = await serve(workers=2, window=WINDOW)
    agent = Agent("chat", coding_session(1), served.url)
    for _ in range(4):
        await post(fresh, agent, agent.body(0))
    first = (await status_when(tmp_path, lambda status: status["totals"]["requests"] == 4))["workers"]
    for pid in first:
        os.kill(pid, number)
    await until(lambda: served.output.count("starting another") == 2)
    assert (await post(fresh, agent, agent.body(0)))[0] == 200  # it waits for a worker
    status = await status_when(tmp_path, lambda now: len(now["workers"]) == 2 and now["totals"]["requests"] == 5)
    assert not set(first) & set(status["workers"])


async def test_sigterm_lets_each_workers_streams_finish_and_flushes(serve, provider):
    served, go_on = await serve(workers=2, window=WINDOW), hold_streams(provider)
    streams = [asyncio.create_task(Agent("anthropic", coding_session(1), served.url).step()) for _ in range(2)]
    await until(lambda: len(provider.requests) == 2)
    family = [parent := psutil.Process(served.process.pid), *parent.children()]
    for process in family:  # as systemd does
        process.terminate()
    await until(lambda: served.output.count("1 request(s) under way") == 2 and not parent.net_connections("tcp"))
    with pytest.raises(ConnectionRefusedError):
        await connect(served.url)
    go_on.set()
    assert [exchange.events[-1]["type"] for exchange in await asyncio.gather(*streams)] == ["last", "last"]
    assert await served.ended() == 0 and all(map(has_ended, family))
    async with served.store() as store:
        assert [record.status for record in (await store.journal.after(0))[0]] == [200, 200]


async def test_no_worker_outlives_a_killed_supervisor(serve, provider, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    served, _ = await serve(workers=2, window=WINDOW, environment={"TMPDIR": str(scratch)}), hold_streams(provider)
    stream = asyncio.create_task(Agent("anthropic", coding_session(1), served.url).step())
    await until(lambda: provider.requests)
    workers = psutil.Process(served.process.pid).children()
    await served.kill()
    await until(lambda: all(map(has_ended, workers)))
    with pytest.raises(aiohttp.ClientError):
        await stream
    async with served.store() as store:
        assert len((await store.journal.after(0))[0]) == 1
    assert instances.running(tmp_path / "state") == [] and list(scratch.iterdir()) == []


@pytest.mark.skipif(not runtimes.installed(), reason="no Laya runtime is installed")
async def test_workers_share_one_laya_child_which_ends_with_the_supervisor(serve, tmp_path):
    from tests.judge.checkpoint import build

    build(tmp_path / "laya")
    served = await serve(workers=2, judge="laya", judge_model=tmp_path / "laya")
    for _ in range(2):
        await status_when(tmp_path, lambda status: status["judge"]["state"] == "ready")
    family = psutil.Process(served.process.pid).children(recursive=True)
    assert sorted("judge" in process.cmdline()[-1] for process in family) == [False, False, True]
    await served.kill()
    await until(lambda: all(map(has_ended, family)))


@pytest.mark.parametrize(
    ("options", "words"), [({"record": "a.tape"}, "--workers 1"), ({"ca_file": "no.pem"}, "no.pem")]
)
async def test_what_workers_cannot_do_is_one_clear_error(serve, options, words):
    served = await serve(workers=2, **options)
    assert await served.ended() == 2
    assert words in served.output and served.output.count("\n") == 1
