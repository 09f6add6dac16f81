"""Discovery, recovery and refusal, through the real proxy."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from reefline.server.app import serving
from reefline.settings.model import Settings
from reefline.store import Query
from reefline.testing.standin import DIALECTS, Agent, Provider, Turn, coding_session
from tests.sizing.servers import MODEL, SERVERS, ollama

WINDOW = 8000
TURNS = coding_session(45)
EVERY = 2  # playing every other turn halves the time
PASTE = [Turn("Let me see.", user="Why? " + "a long line of a log\n" * 3000)]


@pytest.fixture
def proxy(tmp_path):
    @asynccontextmanager
    async def start(provider, **settings):
        fixed = {"port": 0, "state_dir": str(tmp_path), "tokenizer": "bytes", "judge": "off"}
        async with provider, serving(Settings(upstream=provider.url, **fixed, **settings), quiet=True) as server:
            yield server

    return start


async def journal(server):
    await server.pipeline.drain()
    return await server.store.journal.newest(Query(), 1000)


def errors(exchanges):
    return [exchange.error for exchange in exchanges if exchange.error]


@pytest.mark.parametrize("kind", SERVERS)
async def test_a_discovered_window_is_never_hit(proxy, kind):
    provider = Provider(window=WINDOW, pages=SERVERS[kind](WINDOW))
    async with proxy(provider) as server:
        agent = Agent(kind if kind in DIALECTS else "chat", TURNS, server.url, model=MODEL)
        assert errors(await agent.fork(40).play()) == []  # even by a first request that is already too large
        assert {record.window_source for record in await journal(server)} == {f"upstream:{kind}"}
    assert provider.overflows == 0


async def test_ollama_never_gets_the_chance_to_truncate(proxy):
    async def load(got, request):
        if got.dialect:
            provider.pages = ollama(WINDOW)

    provider = Provider(pages=ollama(None), hook=load)
    async with proxy(provider) as server:
        assert errors(await Agent("chat", TURNS, server.url).play(every=EVERY)) == []
        refused = await Agent("chat", PASTE, server.url).step()
    assert max(got.tokens for got in provider.requests) <= WINDOW
    assert "OLLAMA_CONTEXT_LENGTH" in refused.error


@pytest.mark.parametrize("wording", ["figures", "bare", "stream"])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_an_overflow_is_recovered_unseen_and_not_repeated(proxy, dialect, wording):
    provider = Provider(window=WINDOW, wording=wording)
    async with proxy(provider) as server:
        exchanges = await Agent(dialect, TURNS, server.url).play(every=EVERY)
        records = await journal(server)
    assert errors(exchanges) == []
    assert (provider.overflows, provider.invalid) == (sum(record.overflows for record in records), 0) == (1, 0)
    assert records[-1].window_source == ("learned" if wording == "figures" else "inferred")
    assert 0.75 * WINDOW <= records[-1].window <= WINDOW
    openings = ("message_start", "response.created")
    assert all(sum(event.get("type") in openings for event in exchange.events) <= 1 for exchange in exchanges)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_history_of_many_windows_gets_through_without_figures(proxy, dialect, stream):
    provider = Provider(window=WINDOW, wording="stream")
    async with proxy(provider) as server:
        agent = Agent(dialect, coding_session(200), server.url, stream=stream).fork(199)
        assert (await agent.step()).error == ""
    assert provider.requests[0].tokens > 9 * WINDOW


async def test_a_large_output_limit_gives_way_before_the_history_does(proxy):
    provider = Provider(window=2 * WINDOW, reserves=True)
    async with proxy(provider) as server:
        assert errors(await Agent("chat", TURNS, server.url, output=WINDOW).play(every=EVERY)) == []
        records = await journal(server)
    assert records[-1].usable == 1.5 * WINDOW
    assert WINDOW / 2 < min(record.output_lowered_to or WINDOW for record in records) < WINDOW
    assert provider.overflows == 1


async def test_a_window_that_was_set_too_high_is_corrected(proxy):
    provider = Provider(window=WINDOW, scale=0.5)
    async with proxy(provider, window=4 * WINDOW) as server:
        assert errors(await Agent("anthropic", TURNS, server.url).play(every=EVERY)) == []
    assert provider.overflows == 1


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_limit_on_bytes_is_recovered_from(proxy, dialect):
    provider = Provider(max_bytes=45_000)
    async with proxy(provider) as server:
        assert errors(await Agent(dialect, TURNS, server.url).play(every=EVERY)) == []
        assert (await journal(server))[-1].window_source == "catalogue"
    assert (provider.overflows, provider.invalid) == (1, 0)


async def test_a_compressed_refusal_is_read(proxy):
    async def refuse(got, request):
        if got.tokens > WINDOW:
            body = gzip.compress(b'{"error": "Input is too long"}')
            return web.Response(status=400, body=body, headers={"content-encoding": "gzip"})
        return None

    async with proxy(Provider(hook=refuse)) as server:
        assert errors(await Agent("chat", TURNS, server.url).fork(30).play()) == []


async def test_what_was_learned_outlives_a_restart(tmp_path):
    async with Provider(window=WINDOW) as provider:
        settings = Settings(port=0, upstream=provider.url, state_dir=str(tmp_path), tokenizer="bytes", judge="off")
        for seed in (1, 2):
            async with serving(settings, quiet=True) as server:
                assert (await Agent("chat", coding_session(45, seed), server.url).fork(44).step()).error == ""
    assert provider.overflows == 1


def error_body(message):
    return json.dumps({"error": {"message": message}})


@pytest.mark.parametrize(
    ("status", "kind", "body"),
    [
        (429, "application/json", error_body("Request too large on tokens per min: Limit 3000, Requested 9000.")),
        (413, "application/json", error_body("Request too large on tokens per minute (TPM): Limit 6000.")),
        (400, "application/json", error_body("max_tokens: 9000 > 4096, the maximum number of output tokens")),
        (200, "text/event-stream", f"data: {error_body('Too many tokens, please wait')}\n\n"),
        (
            200,
            "application/json",
            json.dumps({"choices": [{"message": {"content": error_body("prompt is too long")}}]}),
        ),
    ],
    ids=["rate", "rate as 413", "output", "rate in a stream", "content"],
)
async def test_look_alikes_pass_untouched_and_unretried(proxy, status, kind, body):
    async def answer(got, request):
        return web.Response(status=status, text=body, content_type=kind, headers={"retry-after": "7"})

    provider = Provider(hook=answer)
    async with proxy(provider) as server:
        exchange = await Agent("chat", TURNS, server.url).fork(40).step()
        assert [record.overflows for record in await journal(server)] == [0]
    assert (exchange.status, exchange.body.decode(), exchange.headers["retry-after"]) == (status, body, "7")
    assert len(provider.requests) == 1


async def test_a_refusal_after_content_reaches_the_client_and_spares_the_next_request(proxy):
    content_arrived = asyncio.Event()

    async def fail_late(got, request):
        if got.tokens <= WINDOW:
            return None
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(request)
        await stream.write(b'data: {"choices": [{"delta": {"content": "So"}}]}\n\n')
        await content_arrived.wait()
        await stream.write(f"data: {error_body('the context window is full')}\n\n".encode())
        return stream

    async with proxy(Provider(hook=fail_late)) as server, aiohttp.ClientSession() as session:
        agent = Agent("chat", TURNS, server.url).fork(25)
        async with session.post(agent.url + agent.path, data=agent.body(25), headers=agent.headers) as response:
            assert b"So" in await response.content.readline()
            content_arrived.set()
            assert b"window is full" in await response.content.read()
        await server.pipeline.drain()
        assert (await agent.step()).error == ""


@pytest.mark.parametrize("sure", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_what_cannot_fit_is_refused_by_whoever_is_sure(proxy, dialect, sure):
    provider = Provider(window=WINDOW)
    async with proxy(provider, window=WINDOW if sure else None) as server:
        exchange = await Agent(dialect, PASTE, server.url).step()
        (record,) = await journal(server)
    assert len(provider.requests) == (0 if sure else 1)
    assert exchange.status == (200 if dialect == "responses" else 400)
    assert (record.outcome, record.window) == ("refused", WINDOW)
    assert record.diagnosis.user > WINDOW
    assert record.diagnosis.fix in exchange.error


async def test_retries_are_bounded_and_one_bad_request_does_not_shrink_the_rest(proxy):
    async def refuse(got, request):
        return web.Response(status=400, text="Input is too long") if "cursed" in got.text else None

    provider = Provider(hook=refuse)
    async with proxy(provider) as server:
        assert (await Agent("chat", TURNS, server.url, system="cursed").fork(44).step()).status == 400
        assert len(provider.requests) <= 5
        await server.pipeline.drain()
        agent = Agent("chat", TURNS, server.url).fork(20)
        assert (await agent.step()).error == ""
    assert provider.requests[-1].body == agent.body(20)
