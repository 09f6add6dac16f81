"""Requests that never reach the pipeline are journaled too, under the id that their reply carries."""

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from reefline.transport.routes import PROVIDERS
from tests.harness import journal

UPGRADE = {"Upgrade": "websocket", "Connection": "Upgrade"}


@pytest.mark.parametrize(
    ("path", "options", "status", "reason"),
    [
        ("/v1/messages", {"data": b" " * ((1 << 20) + 1)}, 413, "over-limit"),
        ("/v1/responses", {"headers": UPGRADE}, 426, "websocket"),
        ("/v1/../../admin", {}, 400, "bad-path"),
    ],
    ids=["large", "upgrade", "parent"],
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_refusal_is_journaled(proxy, http, path, options, status, reason):
    server = await proxy(max_body_mb=1)
    async with http.post(URL(server.url + path, encoded=True), **options) as reply:
        [record] = await journal(server)
        assert (reply.status, reply.headers["X-Reefline-Request"]) == (status, record.id)
    assert (record.status, record.reason.partition(":")[0]) == (status, reason)


async def test_a_foreign_key_gets_an_error_in_its_own_dialect_and_goes_nowhere(provider, proxy, http, monkeypatch):
    for name in PROVIDERS:
        monkeypatch.setitem(PROVIDERS, name, provider.url)
    server, body = await proxy(upstream=None), {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    async with http.post(server.url + "/v1/messages", json=body, headers={"x-api-key": "sk-or-v1-a"}) as reply:
        error = await reply.json()
    assert (reply.status, error["type"], provider.requests, provider.gets) == (400, "error", [], [])
    assert "--upstream" in error["error"]["message"] and (await journal(server))[0].reason.startswith("no-upstream")
    async with http.post(server.url + "/v1/messages", json=body, headers={"x-api-key": "sk-ant-a"}) as reply:
        assert reply.status == 200


async def test_a_caller_without_a_token_cannot_fill_the_journal(proxy, http):
    server = await proxy(access_token="t" * 16)
    async with http.post(server.origin + "/v1/messages") as reply:
        assert (reply.status, await journal(server)) == (401, [])


async def test_a_websocket_is_journaled_when_it_opens(provider, proxy, http):
    async def accept(got, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.receive()
        return socket

    server = await proxy()
    with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
        await http.ws_connect(server.url + "/v1/realtime")
    provider.hook = accept
    async with http.ws_connect(server.url + "/v1/realtime"):
        records = {record.status: record for record in await journal(server)}
    assert records.keys() == {101, 404} and records[404].id == refused.value.headers["X-Reefline-Request"]
