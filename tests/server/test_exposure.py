"""Who may use the proxy, where a request can go, and what is kept of credentials."""

import logging

import aiohttp
import pytest
from aiohttp import web

from reefline.errors import SettingsError
from reefline.server.access import Gate
from reefline.server.listener import listening
from reefline.server.sockets import bound
from reefline.settings.model import NamedRoute, Settings
from reefline.testing.standin import Agent, Provider, coding_session
from tests.harness import journal, marker_ids
from tests.server.process import message_of, posix, raw, request

TOKEN, ANN, BOB = "token-of-the-team-0001", "token-of-ann-00000001", "token-of-bob-00000001"
KEY = "sk-provider-key-0123456789"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "reefline.example", "localhost.example"])
def test_beyond_loopback_takes_a_token_or_a_trusted_network(host):
    with pytest.raises(SettingsError, match=r"access_token.*trusted_network"):
        Gate(Settings(host=host))
    assert Gate(Settings(host=host, trusted_network=True)).caller("") == ""
    for guard in ({"access_token": TOKEN}, {"callers": {"ann": TOKEN}}):
        gate = Gate(Settings(host=host, **guard))
        assert gate.caller(TOKEN) and gate.caller("") is None


async def test_the_command_refuses_to_listen_unguarded(serve):
    served = await serve(host="0.0.0.0")
    assert not served.url
    assert await served.ended() == 2
    assert "REEFLINE_ACCESS_TOKEN" in served.output


async def test_nothing_passes_without_the_token(proxy, provider):
    server = await proxy(access_token=TOKEN)
    for prefix in ("", "/t/", "/t/short", f"/t/{TOKEN}x", f"/t/{TOKEN[:-1]}", f"/t/{server.gate.operator_token}"):
        exchange = await Agent("anthropic", coding_session(1), server.origin + prefix).step()
        assert exchange.status == 401
        assert "/t/TOKEN" in exchange.error
    assert provider.requests == provider.gets == await journal(server) == []


async def test_a_token_that_is_not_needed_is_still_not_forwarded(proxy, provider):
    server = await proxy()
    assert not (await Agent("chat", coding_session(1), f"{server.origin}/t/{TOKEN}").step()).error
    assert provider.requests[0].path == (await journal(server))[0].path == "/v1/chat/completions"


@posix
@pytest.mark.parametrize("taped", [False, True])
async def test_no_credential_is_kept_or_logged(serve, provider, tmp_path, taped):
    tape = {"record": tmp_path / "session.tape"} if taped else {}
    served = await serve(access_token=TOKEN, window=8000, max_body_mb=1, **tape)
    headers = dict.fromkeys(("x-api-key", "x-goog-api-key", "api-key", "Cookie", "Proxy-Authorization"), KEY)
    headers |= {"Authorization": f"Bearer {KEY}", "X-Reefline-Token": TOKEN}
    agent = Agent("gemini", coding_session(41), f"{served.url}/t/{TOKEN}", headers=headers)
    agent.path += f"&key={KEY}"
    assert not (await agent.play(40, every=8))[-1].error
    assert marker_ids(provider.requests[-1].text)
    assert provider.requests[-1].headers["x-api-key"] == KEY

    async def hang_up(got, incoming):
        incoming.transport.abort()
        return web.Response()

    provider.hook = hang_up
    failed = await agent.step()
    assert failed.status == 502 and KEY not in failed.error
    target = f"/t/{TOKEN}/v1/models?key={KEY}"
    assert (await raw(served.url, request(target, f"Bad Header: {KEY}")))[0] == 400
    assert (await raw(served.url, request(target, method="POST", body=bytes(2 << 20))))[0] == 413
    assert await served.stop() == taped  # a tape that lacks an exchange is a failure

    assert not [got for got in provider.requests + provider.gets if TOKEN in f"{got.path} {got.headers}"]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) >= 2 + taped
    for name, data in {"output": served.output.encode(), **{path: path.read_bytes() for path in files}}.items():
        assert KEY.encode() not in data and TOKEN.encode() not in data, name
    assert [path for path in (tmp_path / "state").rglob("*") if path.stat().st_mode & 0o077] == []


async def test_a_fault_in_a_handler_is_reported_without_its_text(caplog):
    async def handler(incoming):
        raise LookupError(incoming.headers["x-api-key"])

    with bound("127.0.0.1", 0) as sockets:
        port = sockets[0].getsockname()[1]
        async with listening(sockets, handler):
            status, reply = await raw(f":{port}", request(f"/?key={KEY}", f"x-api-key: {KEY}"))
    assert status == 500 and KEY.encode() not in reply
    assert [record.levelno for record in caplog.records] == [logging.ERROR]
    assert "LookupError" in caplog.text and KEY not in caplog.text


@pytest.fixture
async def bystander():
    """A server that is on no route."""
    async with Provider() as other:
        yield other
    assert other.requests == other.gets == []


@pytest.mark.parametrize("base", ["", "/v1", "/gateway/team"])
async def test_a_request_cannot_choose_a_host(proxy, provider, bystander, base):
    server = await proxy(upstream=provider.url + base, routes={"named": NamedRoute(provider.url + base)})
    other = bystander.url.removeprefix("http://")
    for target, method in ((f"http://{other}/v1/models", "GET"), (other, "CONNECT"), (f"@{other}/", "GET")):
        assert (await raw(server.origin, request(target, method=method)))[0] == 400
    assert provider.gets == []
    ends = (f"//{other}/x", f"/@{other}/x", f"/\\{other}", f"/http://{other}/", f"/v1@{other}/", f"/v1?@{other}")
    targets = [start + end for start in ("", "/named") for end in ends] + [f"/named@{other}/", f"/named?@{other}"]
    hints = [f"{name}: {other}" for name in ("X-Forwarded-Host", "X-Original-URL", "Forwarded")]
    for target in targets:
        assert (await raw(server.origin, request(target, *hints, host=other)))[0] == 404
    assert [got.headers["Host"] for got in provider.gets] == [provider.url.removeprefix("http://")] * len(targets)


async def test_a_redirect_goes_to_the_client_and_is_not_followed(proxy, provider, bystander):
    async def redirect(got, incoming):
        return web.Response(status=307, headers={"Location": bystander.url}, text="moved")

    server, provider.hook = await proxy(), redirect
    upgrade = ("Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==")
    for headers in ((), upgrade):
        status, reply = await raw(server.origin, request("/v1/realtime", *headers))
        assert status == 307 and reply.endswith(b"moved")


async def test_a_path_cannot_leave_its_route_or_name_a_file(proxy, provider, tmp_path):
    (private := tmp_path / "private.txt").write_text("not for callers")
    server = await proxy(upstream=f"{provider.url}/team")
    for step in ("/..", "/%2e%2E", "/.%2e", "%2f..", "\\.."):
        assert (await raw(server.origin, request(f"/v1{step}{step}/other")))[0] == 400
        for start in ("/_reefline/", "/_reefline/app.js"):
            status, reply = await raw(server.origin, request(f"{start}{step * 12}{private.as_posix()}"))
            assert status in (400, 404) and b"not for callers" not in reply
    assert provider.gets == []
    await raw(server.origin, request("/v1/files/a..b?path=/../x"))
    assert [got.path for got in provider.gets] == ["/team/v1/files/a..b?path=/../x"]


async def test_a_web_page_that_points_its_name_at_the_proxy_is_refused(proxy, provider):
    server = await proxy(allowed_hosts=("reefline.test",))
    for host, status in (("page.test:8484", 403), ("reefline.test", 404), ("localhost:8484", 404)):
        assert (await raw(server.origin, request("/v1/x", "Origin: http://page.test:8484", host=host)))[0] == status
    assert len(provider.gets) == 2
    for host, status in (("page.test", 403), ("reefline.test", 200), ("[::1]:8484", 200)):
        assert (await raw(server.origin, request("/_reefline/health", host=host)))[0] == status


async def test_a_caller_sees_nothing_of_anothers(proxy, provider, http):
    server = await proxy(callers={"ann": ANN, "bob": BOB}, access_token=TOKEN, window=8000)

    async def page(token, name, **query):
        async with http.get(f"{server.origin}/t/{token}/_reefline/{name}", params=query) as reply:
            return reply.status, await reply.read()

    await Agent("anthropic", coding_session(40), f"{server.origin}/t/{ANN}").play(every=10)
    record, id = (await journal(server))[-1], min(marker_ids(provider.requests[-1].text))
    assert (await page(ANN, "recall", id=id))[0] == (await page(ANN, "api/request", id=record.id))[0] == 200
    assert record.conversation.encode() in (await page(ANN, "api/conversations"))[1]

    assert await page(BOB, "api/conversations") == (200, b"[]")
    assert await page(BOB, "api/conversation", id=record.conversation, caller="ann") == (200, b"[]")
    for name, query in (("recall", {"id": id}), ("api/request", {"id": record.id})):
        assert (await page(BOB, name, **query))[0] == 404
    assert (await page(BOB, "api/cut", id=id, request=record.id))[0] == 404
    assert (await page(TOKEN, "recall", id=id))[0] == 404
    assert (await page(TOKEN, "api/conversations"))[0] == 401
    for name in ("status", "handoff"):
        status, body = await page(BOB, name, id=record.conversation)
        assert status == 401 and "operator" in message_of(body)
    assert record.conversation.encode() not in (await page(BOB, "metrics"))[1]

    await Agent("anthropic", coding_session(40), f"{server.origin}/t/{BOB}").play(every=10)
    assert id not in provider.requests[-1].text, "the same history gets a plan of its own"


async def test_the_status_page_shows_no_secret(proxy):
    server = await proxy(access_token=TOKEN, callers={"ann": ANN})
    headers = {"X-Reefline-Token": server.gate.operator_token}
    async with aiohttp.request("GET", f"{server.origin}/_reefline/status", headers=headers) as reply:
        text = await reply.text()
    assert '"ann"' in text and TOKEN not in text and ANN not in text
