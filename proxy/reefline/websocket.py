"""Passes WebSockets through, for APIs whose conversations Reefline doesn't manage."""

import asyncio

import aiohttp
from aiohttp import WSMsgType, web

from reefline.exchange import Request
from reefline.upstream import Upstream, unreachable, url_of

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def pass_through(
    incoming: web.BaseRequest, request: Request, upstream: Upstream, limit: int
) -> web.StreamResponse:
    """Raises `UpstreamError`."""
    offered = [name.strip() for name in request.headers.get("Sec-WebSocket-Protocol", "").split(",") if name.strip()]
    headers = [
        (name, value) for name, value in request.headers.items() if not name.lower().startswith("sec-websocket-")
    ]
    proxy = upstream.proxy_for(request.route.base)
    try:
        far = await upstream.session.ws_connect(
            url_of(request), headers=headers, protocols=offered, proxy=proxy, max_msg_size=limit
        )
    except aiohttp.WSServerHandshakeError as error:
        return web.Response(status=error.status if error.status >= 400 else 502)
    except (aiohttp.ClientError, OSError) as error:
        raise unreachable(request, error) from error
    async with far:
        near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else [], max_msg_size=limit)
        await near.prepare(incoming)
        await asyncio.gather(_pump(near, far), _pump(far, near))
    return near


async def _pump(source: _Socket, sink: _Socket) -> None:
    async for message in source:
        if message.type is WSMsgType.TEXT:
            await sink.send_str(message.data)
        elif message.type is WSMsgType.BINARY:
            await sink.send_bytes(message.data)
    code = source.close_code
    await sink.close(code=code if code and code != aiohttp.WSCloseCode.ABNORMAL_CLOSURE else 1011)
