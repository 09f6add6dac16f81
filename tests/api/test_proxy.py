"""`reefline.Proxy`."""

import asyncio
import json
import socket
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

import reefline
from reefline.testing.standin import Agent, Provider, coding_session
from tests.harness import marker_ids, post
from tests.server.process import connect

GUEST = """
import gc, logging, os, signal, sys, threading, urllib.request
import reefline
assert [name for name in sys.modules if name.startswith(("reefline.", "aiohttp", "pydantic", "asyncio"))] == []

def state():
    loggers = logging.getLogger(), logging.getLogger("reefline"), logging.getLogger("aiohttp")
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        (gc.get_threshold(), gc.get_freeze_count(), gc.isenabled(), sys.getswitchinterval(), dict(os.environ)),
    )

before, body = state(), sys.stdin.buffer.read()
with reefline.Proxy(upstream=sys.argv[1], state_dir=sys.argv[2], window=8000, judge="off", tokenizer="bytes") as proxy:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(proxy.openai_url + "/chat/completions", body).read()
    assert state() == before
assert state() == before and proxy.totals.reliefs == 1
del proxy
gc.collect()
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join(30)
    assert not thread.is_alive(), thread
"""


@pytest.fixture
def make(provider, tmp_path):
    usual = {"upstream": provider.url, "state_dir": tmp_path / "state", "judge": "off", "tokenizer": "bytes"}
    return lambda **settings: reefline.Proxy(**usual | settings)


async def test_it_leaves_the_hosts_process_as_it_was_and_prints_nothing(provider, tmp_path):
    body = Agent("chat", coding_session(41), stream=False).body(40)
    words = [sys.executable, "-c", GUEST, provider.url, tmp_path]
    done = await asyncio.to_thread(subprocess.run, words, input=body, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr.decode()) == (0, b"", "")


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses", "gemini"])
async def test_markers_name_the_tool_of_each_schema_and_it_recalls_them(dialect, make, provider, http):
    async with make(window=8000) as proxy:
        agent = Agent(dialect, coding_session(41), proxy.url, stream=False)
        body = json.loads(agent.body(40))
        body["tools"].append(reefline.recall_schema(dialect))
        assert (await post(http, agent, body))[0] == 200
        [got] = provider.requests
        assert any("reefline_recall" in part.text for part in got.parts if part.role != "tools")
        for id in marker_ids(got.text):
            assert proxy.recall(id).startswith(f"[{id}, lines 1-")
            assert await proxy.recall_async(id, lines=None, search="", page="1") == proxy.recall(id)
    assert (proxy.totals.requests, proxy.totals.reliefs) == (1, 1)


async def test_a_models_mistakes_are_answered_and_a_programs_are_raised(make):
    proxy = make()
    with pytest.raises(reefline.ReeflineError, match="not been started"):
        proxy.recall("reef:0")
    with proxy:
        assert "holds nothing" in proxy.recall("reef:0123456789abcdef")
        assert "page" in proxy.recall("reef:0123456789abcdef", page="next")
    with pytest.raises(reefline.ReeflineError, match="has stopped"):
        proxy.recall("reef:0")
    with pytest.raises(reefline.ReeflineError, match="only once"):
        proxy.start()
    proxy.stop()


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"windw": 9000}, "Did you mean window"), ({"window": 3}, "256 or more"), ({"workers": 2}, "reefline serve")],
)
async def test_a_wrong_setting_is_named(make, settings, words):
    with pytest.raises(reefline.ReeflineError, match=words):
        make(**settings)


async def test_a_port_in_use_is_raised_in_the_host(make):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(reefline.ReeflineError, match="cannot listen"):
        await make(port=taken.getsockname()[1]).__aenter__()


async def test_without_upstream_a_key_goes_where_the_sdks_variable_points(make, provider, http, monkeypatch):
    async with Provider() as other:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{other.url}/gateway/v1")
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", provider.url)
        async with make(upstream=None) as proxy:
            assert proxy.openai_url != f"{proxy.url}/v1" and proxy.anthropic_url != proxy.url  # not the default routes
            await http.post(f"{proxy.openai_url}/chat/completions", data=Agent("chat", coding_session(1)).body(0))
            await Agent("anthropic", coding_session(1), proxy.anthropic_url).step()
    assert [got.path for got in other.requests] == ["/gateway/v1/chat/completions"]
    assert [got.path for got in provider.requests] == ["/v1/messages"]


async def test_a_file_that_came_with_the_folder_cannot_redirect_keys(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reefline.toml").write_text('upstream = "https://elsewhere.invalid"')
    with pytest.raises(reefline.ReeflineError, match="sets upstream"):
        make(upstream=None)


async def test_an_abandoned_stream_does_not_hold_up_the_end(make, provider, http, monkeypatch):
    async def never_ending(got, incoming):
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(incoming)
        await reply.write(b"data: {}\n\n")
        await asyncio.Event().wait()

    monkeypatch.setattr("reefline.api._FINISH_S", 0.05)
    provider.hook, agent = never_ending, Agent("anthropic", coding_session(1))
    async with make() as proxy:
        reply = await http.post(proxy.url + agent.path, data=agent.body(0), headers=agent.headers)
    with pytest.raises(aiohttp.ClientError):
        await reply.read()
    with pytest.raises(ConnectionRefusedError):
        await connect(proxy.url)
    assert proxy.totals.requests == 1
