"""Upstreams that reset, stall, close idle connections or break off."""

import asyncio
import re
import socket
import struct
from contextlib import suppress

import aiohttp
import pytest

from reefline.testing.standin import Agent, coding_session
from reefline.transport import upstream
from tests.harness import journal, post
from tests.server.process import connect, message_of, request, until

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
OPENING = b'event: message_start\ndata: {"type":"message_start","message":{"usage":{"input_tokens":9}}}\n\n'
TEXT = b'event: content_block_delta\ndata: {"type":"content_block_delta","delta":{"text":"Hi"}}\n\n'
HALF = b'event: content_block_delta\ndata: {"type":"content_bl'


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


class Unreliable:
    """`act(writer, n)` answers a connection's nth request."""

    def __init__(self):
        self.act, self.requests, self.open = None, 0, set()

    async def accept(self, reader, writer):
        self.open.add(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            for number in range(100):
                head = await reader.readuntil(b"\r\n\r\n")
                if head.startswith(b"GET"):  # the proxy asks a local server for its window
                    writer.write(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
                    break
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                self.requests += 1
                await self.act(writer, number)
        self.open.discard(writer)
        writer.close()


@pytest.fixture
async def far():
    far = Unreliable()
    server = await asyncio.start_server(far.accept, "127.0.0.1", 0)
    far.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield far
    server.close()
    for writer in list(far.open):
        writer.close()


@pytest.fixture
def behind(proxy, far):
    async def start(act, **settings):
        far.act, server = act, await proxy(**{"upstream": far.url, "window": 100_000} | settings)
        return server, Agent("anthropic", coding_session(20), server.url)

    return start


@pytest.mark.parametrize("said", [b"", b"HTTP/1.1 200 OK\r\nContent-", b"not HTTP at all\r\n\r\n"])
@pytest.mark.parametrize("end", [reset, lambda writer: writer.close()])
async def test_no_reply_is_a_502_and_the_request_is_not_sent_twice(behind, far, said, end):
    async def act(writer, number):
        writer.write(said)
        end(writer)

    server, agent = await behind(act)
    exchange = await agent.step()
    assert exchange.status == 502 and far.url in exchange.error
    assert far.requests == 1
    assert [(record.status, len(record.warnings)) for record in await journal(server)] == [(502, 1)]


async def test_a_closed_port_is_named(behind):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        _, agent = await behind(None, upstream=url)
        exchange = await agent.step()
    assert exchange.status == 502 and url in exchange.error


async def test_silence_ends_at_the_timeout_also_during_the_upload(behind, http):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        _, agent = await behind(None, upstream=f"http://127.0.0.1:{deaf.getsockname()[1]}", upstream_timeout=0.1)
        for body in (agent.body(0), b" " * 20_000_000):
            status, reply = await post(http, agent, body)
            assert status == 502 and "upstream_timeout" in message_of(reply)


@pytest.mark.parametrize("sent", [HALF, OPENING + HALF, OPENING + TEXT + HALF])
@pytest.mark.parametrize("stalls", [False, True])
async def test_half_an_event_reaches_the_client_as_a_broken_stream(behind, far, sent, stalls):
    async def act(writer, number):
        writer.write(STREAM + chunk(sent))
        if not stalls:
            writer.close()

    server, agent = await behind(act, upstream_timeout=0.25 if stalls else 60)
    reader, writer = await connect(server.url)
    writer.write(request(agent.path, method="POST", body=agent.body(0)))
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    assert head.startswith(b"HTTP/1.1 200") and b"chunked" in head
    assert body == chunk(sent), "with no last chunk, which would pass it off as whole"
    assert "broke off" in (await journal(server))[0].warnings[0]
    assert far.requests == 1


async def test_a_reply_short_of_its_length_is_not_passed_off_as_whole(behind):
    async def act(writer, number):
        writer.write(WHOLE[:-1])
        writer.close()

    _, agent = await behind(act)
    with pytest.raises(aiohttp.ClientPayloadError):
        await agent.step()


async def test_idle_connections_that_have_all_died_unnoticed_fail_no_request(behind, far, monkeypatch):
    monkeypatch.setattr(upstream, "_STALE_SHOWS_WITHIN_S", 60)

    async def act(writer, number):
        await until(lambda: far.requests >= 4)
        reset(writer) if number else writer.write(WHOLE)

    _, agent = await behind(act)
    assert [each.status for each in await asyncio.gather(*(agent.fork(0).step() for _ in range(4)))] == [200] * 4
    assert [each.status for each in await agent.play(3)] == [200] * 3


async def test_a_request_that_the_upstream_worked_on_is_not_sent_again(behind, far, monkeypatch):
    monkeypatch.setattr(upstream, "_STALE_SHOWS_WITHIN_S", 0.01)

    async def act(writer, number):
        await asyncio.sleep(0.03)
        reset(writer) if number else writer.write(WHOLE)

    _, agent = await behind(act)
    assert [(await agent.fork(0).step()).status for _ in range(2)] == [200, 502]
    assert far.requests == 2


@pytest.mark.parametrize("sent", [b"", STREAM + chunk(OPENING + TEXT)])
async def test_a_client_that_leaves_ends_the_upstreams_work(behind, far, sent):
    async def act(writer, number):
        writer.write(sent)

    server, agent = await behind(act)
    _, writer = await connect(server.url)
    writer.write(request(agent.path, method="POST", body=agent.body(0)))
    await until(lambda: far.requests)
    writer.close()
    await until(lambda: not far.open and server.totals.requests)
    assert len(await journal(server)) == 1
