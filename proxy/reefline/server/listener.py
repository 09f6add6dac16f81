"""The HTTP server: what may come in, and how it closes with nothing lost."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from reefline.errors import error_location
from reefline.server.sockets import BACKLOG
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


class Listener:
    """Serves HTTP, and knows which connections are busy: aiohttp's own shutdown would strand an upload."""

    def __init__(self, handler: Handler, finish_s: float) -> None:
        self.finish_s = finish_s
        """How long requests under way may take at the end. It may be lowered while they are waited for."""
        self._handler = handler
        self._newest: dict[web.RequestHandler, asyncio.Task[object]] = {}
        self._closing = False
        reports = logging.Logger("aiohttp", logging.ERROR)
        reports.addHandler(_Faults())
        self.http = web.Server(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=reports,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=_READ_BUFFER,
        )

    async def adopt(self, connection: socket.socket) -> None:
        """Serve a connection that another process has accepted."""
        try:
            await asyncio.get_running_loop().connect_accepted_socket(self.http, connection)
        except OSError:  # the client has left
            connection.close()

    async def finish(self) -> None:
        self._closing, began = True, time.monotonic()
        if self._newest:
            log.info("Stopping once %d request(s) under way have finished", len(self._newest))
        while self.http.connections and time.monotonic() < began + self.finish_s:
            await asyncio.sleep(0.005)  # first, so that a request that has only just arrived is read
            for connection in self.http.connections:
                if connection not in self._newest:
                    connection.force_close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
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


@asynccontextmanager
async def listening(
    sockets: Sequence[socket.socket], handler: Handler, finish_s: float = STREAMS_FINISH_S
) -> AsyncIterator[Listener]:
    """When the block ends, the sockets close and requests under way finish."""
    listener = Listener(handler, finish_s)
    runner = web.ServerRunner(listener.http, shutdown_timeout=0.1)
    await runner.setup()
    try:
        for each in sockets:
            await web.SockSite(runner, each, backlog=BACKLOG).start()
        yield listener
    finally:
        for site in list(runner.sites):
            await site.stop()
        await listener.finish()
        await runner.cleanup()
