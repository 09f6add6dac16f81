"""The connection to providers. It keeps no cookie, follows no redirect, and adds no header but a signature."""

import asyncio
import ssl
import time
import warnings
from collections.abc import Mapping
from contextlib import closing
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any
from weakref import WeakSet

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from reefline.settings.model import Settings
from reefline.transport import signing
from reefline.transport.network import proxy_for, tls
from reefline.transport.types import Answer, Head, Reply, Request, UpstreamError

MAX_HEADER_BYTES = 1 << 17
MAX_HEADERS = 512
_CONNECT_TIMEOUT_S = 30
_STALE_SHOWS_WITHIN_S = 2.0
"""A connection that breaks later than this was alive, and its request may be running and billed."""
_BROKEN = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_HOP_BY_HOP = (
    "Connection",
    "Keep-Alive",
    "Proxy-Authenticate",
    "Proxy-Authorization",
    "Proxy-Connection",
    "TE",
    "Trailer",
    "Transfer-Encoding",
    "Upgrade",
)
_AUTOMATIC = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_reused = ContextVar("reused", default=False)

warnings.filterwarnings("ignore", "Sending a large body directly", ResourceWarning)


def end_to_end(headers: Mapping[str, str], *also_dropped: str) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    named = [name.strip() for value in kept.getall("Connection", ()) for name in value.split(",")]
    for name in (*_HOP_BY_HOP, *named, *also_dropped):
        kept.popall(name, None)
    return kept


def is_websocket(headers: Mapping[str, str]) -> bool:
    return headers.get("Upgrade", "").lower() == "websocket"


class _Connector(aiohttp.TCPConnector):
    """Tells the task that it serves whether its connection had been used before, and gives a retry a new one."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*arguments, **options)
        while _reused.get() and connection.protocol in self._used:
            connection.close()
            connection = await super().connect(*arguments, **options)
        _reused.set(connection.protocol in self._used)
        self._used.add(connection.protocol)
        return connection


class _Reply:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.head = Head(response.status, end_to_end(response.headers), response.reason)

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise UpstreamError(f"the upstream broke off its reply ({_cause(error)})") from error

    def close(self) -> None:
        self._response.close()


class _OwnReply:
    def __init__(self, answer: Answer) -> None:
        self.head, self._body = answer

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def close(self) -> None:
        pass


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._signer = signing.Signer(settings)
        self._session = partial(
            aiohttp.ClientSession,
            connector=_Connector(limit=0, ssl=tls(settings)),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S, sock_read=settings.upstream_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_AUTOMATIC,
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )
        self.session, self._timeout_s = self._session(), settings.upstream_timeout
        self.proxy_for = lru_cache(maxsize=None)(proxy_for)

    def sibling(self, middleware: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """Another session on the same connections."""
        return self._session(connector_owner=False, middlewares=[middleware])

    async def send(self, request: Request) -> Reply:
        if signing.needs_signing(request):
            return await self._send_or_retry(await asyncio.to_thread(self._signer.sign, request))
        reply = await self._send_or_retry(request)
        if reply.head.status in (401, 403) and signing.is_signed(request.headers):  # a gateway may not check it
            with closing(reply):
                return _OwnReply(signing.advice(reply.head, await reply.read()))
        return reply

    async def _send_or_retry(self, request: Request) -> Reply:
        began, unused = time.monotonic(), _reused.set(False)
        try:
            async with asyncio.timeout(self._timeout_s):  # aiohttp's own clock only starts once the body has gone out
                try:
                    return await self._send(request)
                except _BROKEN:
                    if not _reused.get() or time.monotonic() - began > _STALE_SHOWS_WITHIN_S:
                        raise
                    return await self._send(request)  # the upstream had closed an idle connection
        except (aiohttp.ClientError, OSError) as error:
            raise self.unreachable(request, error) from error
        finally:
            _reused.reset(unused)

    def unreachable(self, request: Request, error: Exception) -> UpstreamError:
        route = request.route
        via = ", through the proxy in HTTPS_PROXY or HTTP_PROXY" if self.proxy_for(route.base) else ""
        return UpstreamError(f"no reply from {route.base} (route {route.name}{via}): {_cause(error)}")

    async def _send(self, request: Request) -> Reply:
        return _Reply(
            await self.session.request(
                request.method,
                url_of(request),
                headers=request.headers,
                data=request.body or None,
                allow_redirects=False,
                proxy=self.proxy_for(request.route.base),
            )
        )


def url_of(request: Request) -> URL:
    return URL(request.route.url(request.target), encoded=True)


def _cause(error: Exception) -> str:
    """aiohttp's own messages may quote the URL, whose query can hold a key."""
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as refusal):
            return f"its certificate was refused: {refusal.verify_message}. For a private authority, set ca_file"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ConnectionTimeoutError():
            return f"no connection within {_CONNECT_TIMEOUT_S} s"
        case TimeoutError():
            return "it was silent for longer than upstream_timeout"
        case aiohttp.ClientConnectorError(os_error=OSError(strerror=str(reason))) | OSError(strerror=str(reason)):
            return reason
    return type(error).__name__
