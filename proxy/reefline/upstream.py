"""The connection to providers. It adds no header, keeps no cookie and follows no redirect."""

import warnings
from collections.abc import Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from reefline.exchange import Head, Reply, Request, UpstreamError
from reefline.network import proxy_for, tls
from reefline.settings import Settings

MAX_HEADER_BYTES = 1 << 17
MAX_HEADERS = 512
_CONNECT_TIMEOUT_S = 30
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


class _Connector(aiohttp.TCPConnector):
    """Tells the task that it serves whether its connection had been used before."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        _reused.set(False)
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
            raise UpstreamError(f"the upstream broke off its reply ({type(error).__name__})") from error

    def close(self) -> None:
        self._response.close()


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self.session = aiohttp.ClientSession(
            connector=_Connector(limit=0, ssl=tls(settings)),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S, sock_read=settings.upstream_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_AUTOMATIC,
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )
        self.proxy_for = lru_cache(maxsize=None)(proxy_for)

    async def send(self, request: Request) -> Reply:
        try:
            try:
                return await self._send(request)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
                if not _reused.get():
                    raise
                return await self._send(request)  # the upstream had closed an idle connection
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(request, error) from error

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


def unreachable(request: Request, error: Exception) -> UpstreamError:
    """aiohttp's own messages may quote the URL, whose query can hold a key."""
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    cause = error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else cause
    detail = getattr(cause, "strerror", None) or type(error).__name__
    return UpstreamError(f"no reply from {request.route.base} (route {request.route.name}): {detail}")
