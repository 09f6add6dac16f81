"""What needs no relief is not changed, on the way there or back."""

import asyncio
import gzip
import json
import socket
import zlib

import aiohttp
import pytest
import zstandard
from aiohttp import web
from yarl import URL

from reefline.testing.standin import DIALECTS, Agent, Turn, coding_session
from tests.harness import journal, post

ENCODERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}
SSE = {"Content-Type": "text/event-stream"}
HELLO = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
CONTENT = b'data: {"choices":[{"delta":{"content":"Hi"}}]}\n\n'


@pytest.fixture
async def lenient():
    """An upstream that takes long headers and any encoding. `seen` has each request and its body."""
    seen = []

    async def handle(request):
        seen.append((request, await request.read()))
        return web.json_response({})

    runner = web.ServerRunner(web.Server(handle, max_field_size=50_000, auto_decompress=False))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", seen
    await runner.cleanup()


def answering(provider, **response):
    async def hook(got, request):
        return web.Response(**response)

    provider.hook = hook


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_requests_under_the_trigger_arrive_byte_for_byte_and_their_usage_is_journaled(
    provider, proxy, dialect, stream
):
    server = await proxy(window=200_000)
    agent = Agent(dialect, coding_session(12), server.url, stream=stream)
    await agent.play()
    assert [got.body for got in provider.requests] == [agent.body(turn) for turn in range(12)]
    records = await journal(server)
    assert {(record.outcome, record.status, record.window_source) for record in records} == {
        ("untouched", 200, "config")
    }
    assert [(r.usage.input, r.usage.cached) for r in records] == [(got.tokens, got.cached) for got in provider.requests]
    assert [record.bytes_out for record in records] == [len(got.body) for got in provider.requests]
    assert len({record.conversation for record in records}) == 1


@pytest.mark.parametrize("method", ["PUT", "DELETE", "PATCH", "POST", "OPTIONS"])
async def test_other_endpoints_keep_their_method_url_headers_and_body(lenient, proxy, http, method):
    server, target = await proxy(upstream=lenient[0]), "/v1/files/a%2Fb/../%7Ec?x=%2F&key=secret"
    headers = [("X-Twice", "1"), ("X-Twice", "2"), ("X-Long", "v" * 20_000), ("Connection", "X-Hop"), ("X-Hop", "1")]
    await http.request(method, URL(server.url + target, encoded=True), data=b"\x00\xff", headers=headers)
    [(got, body)] = lenient[1]
    assert (got.method, got.raw_path, body) == (method, target, b"\x00\xff")
    assert [pair for pair in got.headers.items() if pair[0] not in ("Host", "Content-Length")] == headers[:3]
    [record] = await journal(server)
    assert (record.outcome, record.reason) == ("passed", "other-endpoint")
    assert "secret" not in repr(record)


async def test_a_reply_keeps_its_status_headers_and_encoding(provider, proxy, http):
    body = gzip.compress(b'{"error":{"message":"slow down"}}')
    headers = [("Content-Encoding", "gzip"), ("Retry-After", "7"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    answering(provider, status=429, reason="Later", body=body, headers=headers)
    direct = await http.post(provider.url + "/v1/chat/completions", json=HELLO)
    relayed = await http.post((await proxy()).url + "/v1/chat/completions", json=HELLO)
    assert (relayed.status, relayed.reason, await relayed.read()) == (429, "Later", body)
    added = ("X-Reefline-Request", relayed.headers["X-Reefline-Request"])
    assert [h for h in relayed.headers.items() if h[0] != "Date"] == [
        *(h for h in direct.headers.items() if h[0] != "Date"),
        added,
    ]


async def test_cookies_are_not_kept_and_redirects_are_not_followed(provider, proxy, http):
    answering(provider, status=307, headers={"Location": "/elsewhere", "Set-Cookie": "who=first"})
    server = await proxy(upstream=provider.url.replace("127.0.0.1", "localhost"), window=8000)
    for _ in range(2):
        reply = await http.post(server.url + "/v1/messages", json=HELLO, allow_redirects=False)
        assert (reply.status, reply.headers["Location"]) == (307, "/elsewhere")
    assert [(got.path, got.headers.get("Cookie")) for got in provider.requests] == [("/v1/messages", None)] * 2


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/v1/messages", b"not json", "not-json"),
        ("/v1/messages", b"", "not-json"),
        ("/v1/messages", b'{"messages":[{"role":"user","content":"\xff"}]}', "not-json"),
        ("/v1/messages", b'{"messages":[],"messages":[{"role":"user","content":"a"}]}', "duplicate-keys"),
        ("/v1/messages", b'{"messages":[3]}', "misshapen-message"),
        ("/v1/messages", b'{"thread":{"previous_message_id":"m"},"messages":[{"role":"user"}]}', "held-history"),
        ("/v1/responses", b'{"input":"just text"}', "no-history"),
        ("/v1/responses", b'{"previous_response_id":"r","input":[{"role":"user","content":"a"}]}', "held-history"),
        ("/v1beta/models/m:generateContent", b'{"cachedContent":"c","contents":[{"parts":[]}]}', "held-history"),
    ],
)
async def test_what_cannot_be_read_passes_with_a_reason(provider, proxy, http, path, body, reason):
    server = await proxy(window=256)
    await http.post(server.url + path, data=body)
    assert [got.body for got in provider.requests] == [body]
    assert [(record.outcome, record.reason) for record in await journal(server)] == [("passed", reason)]


@pytest.mark.parametrize("encoding", ENCODERS)
async def test_a_compressed_request_goes_as_it_came_until_it_needs_relief(lenient, proxy, http, encoding):
    server = await proxy(upstream=lenient[0], window=12_000)
    agent = Agent("responses", coding_session(60), server.url)
    small, large = (ENCODERS[encoding](agent.body(turn)) for turn in (2, 59))
    for body in (small, large):
        assert (await post(http, agent, body, {"Content-Encoding": encoding}))[0] == 200
    (first, as_it_came), (second, relieved) = (each for each in lenient[1] if each[0].method == "POST")
    assert (first.headers["Content-Encoding"], as_it_came) == (encoding, small)
    assert "Content-Encoding" not in second.headers and "reef:" in str(json.loads(relieved))
    assert [(r.outcome, r.bytes_in) for r in await journal(server)] == [
        ("untouched", len(small)),
        ("relieved", len(large)),
    ]


@pytest.mark.parametrize("encoding", ENCODERS)
async def test_usage_is_read_from_a_compressed_reply(provider, proxy, http, encoding):
    body = ENCODERS[encoding](CONTENT + b'data: {"choices":[],"usage":{"prompt_tokens":77}}\n\n')
    answering(provider, body=body, headers=SSE | {"Content-Encoding": encoding})
    server = await proxy()
    reply = await http.post(
        server.url + "/v1/chat/completions", json=HELLO, headers={"Accept-Encoding": f"br, {encoding}"}
    )
    assert await reply.read() == body
    assert provider.requests[0].headers["Accept-Encoding"] == encoding
    assert (await journal(server))[0].usage.input == 77


async def test_content_is_relayed_as_it_comes_and_a_client_that_leaves_cancels_the_call(provider, proxy, http):
    cancelled = asyncio.Event()

    async def hook(got, request):
        stream = web.StreamResponse(headers=SSE)
        await stream.prepare(request)
        await stream.write(CONTENT)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    provider.hook = hook
    reply = await http.post((await proxy()).url + "/v1/chat/completions", json=HELLO)
    assert await reply.content.readexactly(len(CONTENT)) == CONTENT
    reply.close()
    await asyncio.wait_for(cancelled.wait(), 20)


async def test_a_huge_event_and_a_large_body_get_through(provider, proxy, http):
    event = b'data: {"choices":[{"delta":{"content":"%s"}}],"usage":{"prompt_tokens":9}}\n\n' % (b"x" * 2_000_000)
    answering(provider, body=event, headers=SSE)
    server, body = await proxy(), HELLO | {"messages": [{"role": "user", "content": "y " * 2_000_000}]}
    assert await post(http, Agent("chat", [], server.url), body) == (200, event)
    assert provider.requests[0].json == body
    assert (await journal(server))[0].usage.input == 9


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_an_unreachable_upstream_is_a_502_in_the_dialects_shape(proxy, http, dialect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = await proxy(upstream=f"http://127.0.0.1:{closed.getsockname()[1]}", window=8000)
        agent = Agent(dialect, coding_session(1), server.url)
        status, body = await post(http, agent, agent.body(0))
    error = json.loads(body)
    assert status == 502 and "no reply from" in error["error"]["message"]
    assert (error.get("type") == "error") == (dialect == "anthropic")
    assert (error["error"].get("status") == "UNAVAILABLE") == (dialect == "gemini")
    assert (await journal(server))[0].status == 502


async def test_a_websocket_on_responses_is_turned_to_http_and_others_pass(provider, proxy, http):
    async def echo(got, request):
        far = web.WebSocketResponse()
        await far.prepare(request)
        await far.send_str(f"{await far.receive_str()} with {request.headers['Authorization']}")
        await far.close()
        return far

    provider.hook, server = echo, await proxy()
    with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
        await http.ws_connect(server.url + "/v1/responses")
    assert refusal.value.status == 426 and not provider.gets
    async with http.ws_connect(server.url + "/v1/realtime", headers={"Authorization": "key"}) as near:
        await near.send_str("hello")
        assert await near.receive_str() == "hello with key"


async def test_a_client_that_expects_100_continue_gets_it(provider, proxy, http):
    reply = await http.post((await proxy()).url + "/v1/chat/completions", json=HELLO, expect100=True)
    assert reply.status == 200 and "Expect" not in provider.requests[0].headers


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_short_first_turn_is_sent_once_and_journaled_in_full(provider, proxy, dialect):
    server = await proxy(window=50_000)
    assert not (await Agent(dialect, [Turn(user="Hello.")], server.url).step()).error
    provider.window = 10
    assert "prompt is too long" in (await Agent(dialect, [Turn(user="Hello again.")], server.url).step()).error
    served, refused = await journal(server)
    assert (served.outcome, served.window, served.usage.input) == ("untouched", 50_000, provider.requests[0].tokens)
    assert served.model and served.tokens_in and (refused.outcome, len(provider.requests)) == ("refused", 2)
