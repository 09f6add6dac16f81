"""Passes WebSockets through, for APIs whose conversations Reefline doesn't manage."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import aiohttp
from aiohttp import WSMsgType, web

from reefline.transport.types import Request
from reefline.transport.upstream import Upstream, end_to_end, url_of

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _Refused(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


async def _stop_at_refusal(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Left to itself, aiohttp would drop a refusal's body, and follow a redirect with the client's key."""
    reply = await send(request)
    if reply.status != 101:
        async with reply:
            raise _Refused(
                web.Response(status=reply.status, headers=end_to_end(reply.headers), body=await reply.read())
            )
    return reply


async def pass_through(
    incoming: web.BaseRequest,
    request: Request,
    upstream: Upstream,
    limit: int,
    answered: Callable[[web.StreamResponse], None],
) -> web.StreamResponse:
    """`answered` sees the reply to the handshake before the client does. Raises `UpstreamError`."""
    offered = [name.strip() for name in request.headers.get("Sec-WebSocket-Protocol", "").split(",") if name.strip()]
    headers = [
        (name, value) for name, value in request.headers.items() if not name.lower().startswith("sec-websocket-")
    ]
    proxy = upstream.proxy_for(request.route.base)
    try:
        async with upstream.sibling(_stop_at_refusal) as session:
            far = await session.ws_connect(
                url_of(request), headers=headers, protocols=offered, proxy=proxy, max_msg_size=limit
            )
    except _Refused as refused:
        answered(refused.response)
        return refused.response
    except (aiohttp.ClientError, OSError) as error:
        raise upstream.unreachable(request, error) from error
    async with far:
        near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else [], max_msg_size=limit)
        answered(near)
        await near.prepare(incoming)
        await asyncio.gather(_pump(near, far), _pump(far, near))
    return near


async def _pump(source: _Socket, sink: _Socket) -> None:
    with suppress(ConnectionError):  # the sink has closed, and the other pump passes that on
        async for message in source:
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type is WSMsgType.BINARY:
                await sink.send_bytes(message.data)
    code = source.close_code
    await sink.close(code=code if code and code != aiohttp.WSCloseCode.ABNORMAL_CLOSURE else 1011)
