"""HTTP as clients speak it to Reefline: who may pass, where to, and how the reply is written."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import StreamReader, hdrs, web
from aiohttp.http import HttpProcessingError

from reefline.formats.record import Record
from reefline.pipeline import error_replies
from reefline.server import TOKEN_HEADER
from reefline.server.access import FOREIGN, Gate
from reefline.settings.model import Settings
from reefline.transport.routes import Router
from reefline.transport.types import Answer, Client, Head, Request, UpstreamError, give, record_of
from reefline.transport.upstream import Upstream, end_to_end, is_websocket
from reefline.wire.dialects import endpoint_of

OWN_PREFIX = "/_reefline"
UPLOAD_SILENCE_S = 60
Handle = Callable[[Request, Client], Awaitable[None]]
OwnPages = Callable[[web.BaseRequest, str, str], Awaitable[web.StreamResponse]]

_OWN = re.compile(rf"{OWN_PREFIX}(/[^?]*)?(?:\?|$)")
_REQUEST_HEADER = "X-Reefline-Request"
_MOST_RECORDED = 1 << 32  # a client may declare any length at all
_OURS_TO_SET = (hdrs.HOST, hdrs.CONTENT_LENGTH, hdrs.EXPECT, TOKEN_HEADER)
_NO_TOKEN = "an access token is needed: put /t/TOKEN at the start of the base URL's path"


class _Refusal(Exception):
    """A reply that Reefline gives by itself. `reason` is for the journal."""

    def __init__(self, status: int, reason: str, message: str, size: int = 0) -> None:
        self.status, self.reason, self.message, self.size = status, reason, message, size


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
        self,
        settings: Settings,
        gate: Gate,
        upstream: Upstream | None,
        handle: Handle,
        own: OwnPages,
        journal: Callable[[Record], None],
    ) -> None:
        self._gate, self._upstream, self._handle, self._own, self._journal = gate, upstream, handle, own, journal
        self._router, self._limit = Router(settings), settings.max_body_mb << 20

    async def __call__(self, incoming: web.BaseRequest) -> web.StreamResponse:
        if not incoming.raw_path.startswith("/"):
            return web.Response(status=400, text="Reefline is a base URL, not a forward proxy.\n")
        token, target = self._gate.take_token(incoming.raw_path, incoming.headers)
        if own := _OWN.match(target):
            return await self._own(incoming, own[1] or "", token)
        route, rest = self._router.choose(target, incoming.headers)
        caller, client = self._gate.caller(token), _Client(incoming)
        request = Request(incoming.method, route, rest, end_to_end(incoming.headers, *_OURS_TO_SET), b"", caller or "")
        with suppress(ConnectionError):  # the client has left
            if caller is None:
                await give(client, _error(request, 401, _NO_TOKEN))
            elif self._is_from_a_web_page(incoming, request):
                await give(client, _error(request, 403, FOREIGN))
            else:
                try:
                    self._check_destination(target, request)
                    if is_websocket(incoming.headers):
                        return await self._upgrade(incoming, request)
                    await self._handle(request._replace(body=await self._body(incoming)), client)
                except _Refusal as refusal:
                    await give(client, self._refuse(request, refusal))
        return client.response

    def _is_from_a_web_page(self, incoming: web.BaseRequest, request: Request) -> bool:
        """Elsewhere a page needs a key of its own. On a route that signs, it would spend Reefline's."""
        if request.route.signs and not self._gate.guarded and hdrs.ORIGIN in incoming.headers:
            return self._gate.is_foreign(incoming.headers)
        return self._gate.is_dns_rebinding(incoming.headers)

    def _check_destination(self, target: str, request: Request) -> None:
        if request.route.escapes_base(request.path):
            raise _Refusal(400, "bad-path", "the .. in this path would leave its route")
        if self._upstream and (objection := self._router.objection(target, request.headers)):  # replay sends nothing
            raise _Refusal(400, "no-upstream", objection)

    def _refuse(self, request: Request, refusal: _Refusal) -> Answer:
        record = record_of(request)
        record.status, record.reason = refusal.status, f"{refusal.reason}: {refusal.message}"
        record.bytes_in = min(refusal.size, _MOST_RECORDED)
        self._journal(record)
        head, body = _error(request, refusal.status, refusal.message)
        head.headers[_REQUEST_HEADER] = record.id
        return head, body

    async def _body(self, incoming: web.BaseRequest) -> bytes:
        self._check_size(incoming.content_length or 0)
        if incoming.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks, size, content = [], 0, incoming.content
        try:
            while chunk := content.read_nowait() or await _more(content):
                chunks.append(chunk)
                self._check_size(size := size + len(chunk))
            return b"".join(chunks)
        except TimeoutError:
            raise _Refusal(408, "bad-upload", f"no more of the body came for {UPLOAD_SILENCE_S} s") from None
        except (HttpProcessingError, web.RequestPayloadError):
            raise _Refusal(400, "bad-upload", "the body's chunks are malformed") from None

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise _Refusal(413, "over-limit", f"the body is larger than {self._limit >> 20} MB (max_body_mb)", size)

    async def _upgrade(self, incoming: web.BaseRequest, request: Request) -> web.StreamResponse:
        if endpoint_of(request.path) or not self._upstream:  # on this status, Codex turns to HTTP at once
            raise _Refusal(426, "websocket", "use HTTP here: over a WebSocket the provider would hold the history")
        from reefline.server.websocket import pass_through

        record = record_of(request)
        record.reason = "websocket"

        def answered(response: web.StreamResponse) -> None:
            record.status, response.headers[_REQUEST_HEADER] = response.status, record.id
            self._journal(record)

        try:
            return await pass_through(incoming, request, self._upstream, self._limit, answered)
        except UpstreamError as error:
            raise _Refusal(502, "websocket", str(error)) from None


def _error(request: Request, status: int, message: str) -> Answer:
    return error_replies.error(error_replies.dialect_for(request), status, message)


async def _more(content: StreamReader) -> bytes:
    if content.at_eof():
        return b""
    async with asyncio.timeout(UPLOAD_SILENCE_S):
        return await content.readany()
