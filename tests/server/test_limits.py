"""Requests past the limits are refused clearly and cheaply, and odd ones within them go through."""

import gzip
import json
import re
from pathlib import Path

import pytest
import zstandard
from aiohttp import web

from reefline.server import handler
from reefline.testing.standin import DIALECTS, Agent, Call, Turn, coding_session
from reefline.wire import json_spans
from tests.harness import journal, marker_ids, post
from tests.server.process import connect, linux, message_of, raw, request

MB = 1 << 20
PACKERS = {"gzip": gzip.compress, "zstd": zstandard.compress}


@pytest.fixture
async def small(proxy):
    return await proxy(max_body_mb=1, window=10_000_000)


def body_of(size=0, extra="null", content='"Hello"'):
    return f'{{"model":"m","messages":[{{"role":"user","content":{content},"extra":{extra}}}]}}'.encode().ljust(size)


async def assert_refused(server, provider, http, body, cause, headers=None):
    status, reply = await post(http, Agent("chat", [], server.url), body, headers)
    assert status == 413 and cause in message_of(reply)
    record = (await journal(server))[-1]
    assert (record.status, record.bytes_out) == (413, 0) and cause in record.reason
    assert provider.requests == []


@pytest.mark.parametrize("encoding", ["identity", "gzip", "zstd"])
async def test_the_size_limit_is_exact(small, provider, http, encoding):
    pack, headers = PACKERS.get(encoding, bytes), {"Content-Encoding": encoding}
    await assert_refused(small, provider, http, pack(body_of(MB + 1)), "max_body_mb", headers)
    await post(http, Agent("chat", [], small.url), pack(body_of(MB)), headers)
    assert (await journal(small))[-1].outcome == "untouched"


async def test_a_declared_size_is_refused_before_the_upload(small):
    reader, writer = await connect(small.url)
    writer.write(request("/v1/messages", "Expect: 100-continue", f"Content-Length: {2**63}", method="POST"))
    assert (await reader.readline()).startswith(b"HTTP/1.1 413")
    writer.close()
    assert (await journal(small))[0].status == 413


async def test_an_undeclared_size_is_refused_as_it_comes(small, provider):
    reader, writer = await connect(small.url)
    writer.write(request("/v1/files", "Transfer-Encoding: chunked", method="POST") + b"fffffff\r\n" + bytes(MB + 1))
    assert (await reader.readline()).startswith(b"HTTP/1.1 413")
    writer.close()
    assert provider.requests == []


@pytest.mark.parametrize(("rest", "status"), [(b"5\r\nab", b"408"), (b"2\r\nab\r\nnonsense\r\n", b"400")])
async def test_an_upload_that_stalls_or_is_malformed_is_not_forwarded(small, provider, monkeypatch, rest, status):
    monkeypatch.setattr(handler, "UPLOAD_SILENCE_S", 0.05 if status == b"408" else 30)
    reader, writer = await connect(small.url)
    writer.write(request("/v1/messages", "Transfer-Encoding: chunked", method="POST") + rest)
    assert (await reader.readline()).split()[1] == status
    writer.close()
    assert provider.requests == []


@pytest.mark.parametrize("depth", [501, 1200, 5000, 200_000])
async def test_nesting(small, provider, http, depth):
    await assert_refused(small, provider, http, body_of(extra="[" * depth + "]" * depth), "nested")
    assert (await post(http, Agent("chat", [], small.url), body_of(extra="[" * 490 + "]" * 490)))[0] == 200


async def test_values(small, provider, http, monkeypatch):
    monkeypatch.setattr(json_spans, "MAX_VALUES", 1000)
    await assert_refused(small, provider, http, body_of(extra=str([0] * 2000)), "JSON values")
    assert (await post(http, Agent("chat", [], small.url), body_of(content=json.dumps('[{",' * 2000))))[0] == 200


async def test_messages(small, provider, http, monkeypatch):
    monkeypatch.setattr("reefline.wire.body_reader.MAX_MESSAGES", 100)
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}] * 101}
    await assert_refused(small, provider, http, body, "100 messages")


@linux
async def test_a_bomb_costs_far_less_memory_than_the_limit(serve, http):
    served = await serve()
    for encoding, pack in PACKERS.items():
        bomb = pack(bytes(4 * MB)) * 256
        assert (await post(http, Agent("chat", [], served.url), bomb, {"Content-Encoding": encoding}))[0] == 413
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())[1]
    assert int(peak_kb) < 160_000


async def test_bytes_that_are_not_utf8_in_a_path_or_header_cause_no_fault(small, caplog):
    for target, header in (("/v1/\udcff", "X: y"), ("/v1/x", "X-Title: caf\udce9"), ("/v1/x?%ff=\udcff", "X: y")):
        assert (await raw(small.url, request(target, header)))[0] in (400, 404)
    await journal(small)
    assert "fault" not in caplog.text


ODD_TEXTS = {
    "lone surrogates": "\ud83d alone, and \udc00 too\n" * 200,
    "a million spaces": " " * 1_000_000,
    "a huge number": "9" * 20_000,
    "controls": "\0\x1b[2J\u2028\r" * 800,
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kind", ODD_TEXTS)
async def test_an_odd_result_is_relieved_and_recalled_exactly(proxy, provider, dialect, kind):
    server, text = await proxy(window=8000), ODD_TEXTS[kind]
    turns = coding_session(40, seed=2)
    turns.insert(3, Turn(text[:30] + ".", (Call("Bash", {"command": text[:30]}, text),)))
    assert not (await Agent(dialect, turns, server.url).fork(40).step()).error
    assert (await journal(server))[-1].outcome == "relieved"
    pending, texts = list(marker_ids(provider.requests[-1].text)), []
    for id in pending:
        texts.append((await server.store.archive.original(id)).text)
        pending += marker_ids(texts[-1]) - set(pending)
    assert any(text in each for each in texts)


async def test_huge_numbers_and_duplicate_call_ids_survive_a_relief(proxy, provider, http):
    async def accept(got, incoming):
        return web.json_response({})

    server, provider.hook = await proxy(window=8000), accept
    agent, numbers = Agent("chat", coding_session(40), server.url), b"[1e999,-0,0.10,%s]" % (b"7" * 5000)
    body = re.sub(rb'"(id|tool_call_id)":"[^"]*"', rb'"\1":"same"', agent.body(39))
    assert (await post(http, agent, body.replace(b'"role":"tool"', b'"n":%s,"role":"tool"' % numbers)))[0] == 200
    assert (await journal(server))[-1].outcome == "relieved"
    sent = provider.requests[-1].body
    assert sent.count(numbers) == sent.count(b'"tool_call_id":"same"') == sent.count(b'"id":"same"') > 0
