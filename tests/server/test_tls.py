"""Upstreams over TLS, with an authority made for the test, directly and through a forward proxy."""

import asyncio
import base64
import ssl
from contextlib import suppress

import pytest
import trustme
from aiohttp import web

from reefline.errors import SettingsError
from reefline.testing.standin import Agent, coding_session
from reefline.transport.network import proxy_for
from tests.server.process import connect


@pytest.fixture(autouse=True)
def _no_proxy_of_the_users(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
async def secure(tmp_path):
    """The URL of a server whose certificate names 127.0.0.1 and comes from the authority in ca.pem."""

    async def answer(request):
        await request.read()
        return web.json_response({"headers": sorted(name.lower() for name in request.headers)})

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@pytest.fixture
async def tunnel(secure):
    """A CONNECT proxy that wants a password and leads to `secure` alone. Gives its address and the heads it saw."""
    heads, writers = [], []

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def accept(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writers.append(writer)
        if base64.b64encode(b"ann:p@ss") not in heads[-1]:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return
        far_reader, far_writer = await connect(secure)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
    server.close()
    for writer in writers:
        writer.close()


async def ask(url):
    return await Agent("anthropic", coding_session(1), url, headers={"x-api-key": "the-key"}).step()


async def test_an_unknown_authority_is_refused_and_ca_file_adds_one(proxy, secure, tmp_path):
    refused = await ask((await proxy(upstream=secure)).url)
    assert refused.status == 502 and "certificate" in refused.error and "ca_file" in refused.error
    assert (await ask((await proxy(upstream=secure, ca_file=str(tmp_path / "ca.pem"))).url)).status == 200


async def test_a_certificate_for_another_name_is_refused(proxy, secure, tmp_path):
    server = await proxy(upstream=secure.replace("127.0.0.1", "localhost"), ca_file=str(tmp_path / "ca.pem"))
    assert "not valid for 'localhost'" in (await ask(server.url)).error


async def test_a_ca_file_without_certificates_stops_the_start(proxy, tmp_path):
    (tmp_path / "empty.pem").write_text("nothing")
    for name in ("empty.pem", "absent.pem"):
        with pytest.raises(SettingsError, match=name):
            await proxy(ca_file=str(tmp_path / name))


async def test_https_proxy_and_ssl_cert_file(serve, secure, tunnel, tmp_path):
    address, heads = tunnel
    environment = {"HTTPS_PROXY": f"http://ann:p%40ss@{address}", "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    exchange = await ask((await serve(upstream=secure, environment=environment, window=8000)).url)
    assert exchange.status == 200
    assert "x-api-key" in exchange.events[0]["headers"] and b"proxy-authorization" not in exchange.body
    assert [head.split()[:2] for head in heads] == [[b"CONNECT", secure.removeprefix("https://").encode()]]
    assert b"the-key" not in heads[0]


async def test_a_proxys_refusal_is_named_without_its_password(proxy, secure, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"ann:wrong-password@{tunnel[0]}")
    error = (await ask((await proxy(upstream=secure)).url)).error
    assert "HTTPS_PROXY" in error and "407" in error and "wrong-password" not in error


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.example/v1", "http://secure.example:3128"),
        ("https://localhost:8443", "http://secure.example:3128"),
        ("http://models.example:8000", "http://plain.example:3128"),
        ("https://gateway.inside.example:8443", None),
        ("http://localhost:11434", None),
        ("http://127.0.0.1:11434", None),
        ("http://[::1]:11434", None),
    ],
)
def test_which_proxy_is_chosen(monkeypatch, url, expected):
    monkeypatch.setenv("HTTPS_PROXY", "secure.example:3128")
    monkeypatch.setenv("http_proxy", "http://plain.example:3128")
    monkeypatch.setenv("NO_PROXY", "other.example, .inside.example")
    assert proxy_for(url) == expected
