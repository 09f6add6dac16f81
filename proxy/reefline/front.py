"""HTTP as clients speak it to Reefline: who may pass, where to, and how the reply is written."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import hdrs, web

from reefline import answers
from reefline.access import TOKEN_HEADER, Gate
from reefline.dialects import endpoint_of
from reefline.exchange import Client, Head, Request, UpstreamError, give
from reefline.routes import Router
from reefline.settings import Settings
from reefline.upstream import Upstream, end_to_end

OWN_PREFIX = "/_reefline"
Handle = Callable[[Request, Client], Awaitable[None]]
OwnPages = Callable[[web.BaseRequest, str, str], Awaitable[web.StreamResponse]]

_OURS_TO_SET = (hdrs.HOST, hdrs.CONTENT_LENGTH, hdrs.EXPECT, TOKEN_HEADER)
_NO_TOKEN = "an access token is needed: put /t/TOKEN at the start of the base URL's path"


class _Response(web.StreamResponse):
    """Carries the upstream's headers and no others, in one packet with the first bytes of the body."""

    _send_headers_immediately = False

    async def _prepare_headers(self) -> None:
        absent = [name for name in (hdrs.SERVER, hdrs.DATE, hdrs.CONTENT_TYPE) if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


class _Client:
    def __init__(self, incoming: web.BaseRequest) -> None:
        self._incoming = incoming
        self.response = _Response()

    async def begin(self, head: Head) -> None:
        self.response.set_status(head.status, head.reason)
        self.response.headers.extend(head.headers)
        await self.response.prepare(self._incoming)

    async def write(self, chunk: bytes) -> None:
        await self.response.write(chunk)

    async def end(self) -> None:
        await self.response.write_eof()

    def abort(self) -> None:
        if transport := self._incoming.transport:
            transport.close()  # what was written still goes out, but the reply's end never does


class Front:
    def __init__(
        self, settings: Settings, gate: Gate, upstream: Upstream | None, handle: Handle, own: OwnPages
    ) -> None:
        self._gate, self._upstream, self._handle, self._own = gate, upstream, handle, own
        self._router, self._limit = Router(settings), settings.max_body_mb << 20

    async def __call__(self, incoming: web.BaseRequest) -> web.StreamResponse:
        if not incoming.raw_path.startswith("/"):
            return web.Response(status=400, text="Reefline is a base URL, not a forward proxy.\n")
        token, target = self._gate.take_token(incoming.raw_path, incoming.headers)
        if target.startswith(OWN_PREFIX):
            return await self._own(incoming, target.partition("?")[0].removeprefix(OWN_PREFIX), token)
        route, target = self._router.choose(target, incoming.headers)
        caller, client = self._gate.caller(token), _Client(incoming)
        request = Request(
            incoming.method, route, target, end_to_end(incoming.headers, *_OURS_TO_SET), b"", caller or ""
        )
        with suppress(ConnectionError):  # the client has left
            if caller is None:
                await _refuse(request, client, 401, _NO_TOKEN)
            elif incoming.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
                return await self._upgrade(incoming, request, client)
            elif (body := await self._body(incoming)) is None:
                await _refuse(request, client, 413, f"the body is larger than {self._limit >> 20} MB (max_body_mb)")
            else:
                await self._handle(request._replace(body=body), client)
        return client.response

    async def _body(self, incoming: web.BaseRequest) -> bytes | None:
        if (incoming.content_length or 0) > self._limit:
            return None
        if incoming.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks, size = [], 0
        while chunk := await incoming.content.readany():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self._limit:
                return None
        return b"".join(chunks)

    async def _upgrade(self, incoming: web.BaseRequest, request: Request, client: _Client) -> web.StreamResponse:
        if endpoint_of(request.path) or not self._upstream:  # on this status, Codex turns to HTTP at once
            await _refuse(request, client, 426, "use HTTP here: over a WebSocket the provider would hold the history")
            return client.response
        from reefline.websocket import pass_through

        try:
            return await pass_through(incoming, request, self._upstream, self._limit)
        except UpstreamError as error:
            await _refuse(request, client, 502, str(error))
            return client.response


async def _refuse(request: Request, client: Client, status: int, message: str) -> None:
    await give(client, answers.error(answers.dialect_for(request), status, message))
