"""The listening socket: what may come in on it, and how it closes with nothing lost."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from reefline.errors import ReeflineError, error_location
from reefline.settings.model import Settings
from reefline.transport.upstream import MAX_HEADER_BYTES, MAX_HEADERS, is_websocket

log = logging.getLogger("reefline")

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

STREAMS_FINISH_S = 600
_READ_BUFFER = 4 << 20


class _Faults(logging.Handler):
    """Stands in for aiohttp's own reports, which quote requests, credentials and all."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, Exception) and not isinstance(error, HttpProcessingError | ConnectionError):
            log.error("A request met a fault in Reefline (%s)", error_location(error))


class _Traffic:
    """Knows which connections are busy. aiohttp's own shutdown stops reading, which would strand an upload."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._newest: dict[web.RequestHandler, asyncio.Task[object]] = {}
        self._closing = False

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        if (task := asyncio.current_task()) and not is_websocket(request.headers):  # which may never end
            self._newest[connection := request.protocol] = task
            task.add_done_callback(lambda _: self._done(connection, task))
        response = await self._handler(request)
        if self._closing:
            response.force_close()
        return response

    def _done(self, connection: web.RequestHandler, task: asyncio.Task[object]) -> None:
        if self._newest.get(connection) is task:
            del self._newest[connection]

    async def finish(self, http: web.Server, within_s: float) -> None:
        self._closing, deadline = True, time.monotonic() + within_s
        if self._newest:
            log.info("Stopping once %d request(s) under way have finished", len(self._newest))
        while http.connections and time.monotonic() < deadline:
            for connection in http.connections:
                if connection not in self._newest:
                    connection.force_close()
            await asyncio.sleep(0.005)


@asynccontextmanager
async def listening(settings: Settings, handler: Handler, finish_s: float) -> AsyncIterator[int]:
    """Gives the port. When the block ends, requests under way finish."""
    traffic, reports = _Traffic(handler), logging.Logger("aiohttp", logging.ERROR)
    reports.addHandler(_Faults())
    http = web.Server(
        traffic,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        logger=reports,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
        read_bufsize=_READ_BUFFER,
    )
    runner = web.ServerRunner(http, shutdown_timeout=0.1)
    await runner.setup()
    site = web.TCPSite(runner, settings.host, settings.port, backlog=1024)
    try:
        await site.start()
    except OSError as error:
        raise ReeflineError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from error
    try:
        yield runner.addresses[0][1]
    finally:
        await site.stop()
        await traffic.finish(http, finish_s)
        await runner.cleanup()
