"""The processes beside the proxy: a provider that answers at once, and a relay that does nothing but relay.

python -m bench.stand_ins PORT [UPSTREAM]
"""

import asyncio
import sys
import time

import aiohttp
from aiohttp import web


async def provide(request: web.Request) -> web.StreamResponse:
    """With an `X-Stream: EVENTS GAP` header, it streams events that each hold the time at which they left."""
    size = 0
    async for chunk in request.content.iter_any():
        size += len(chunk)
    if "X-Stream" not in request.headers:
        figures = ("input_tokens", "prompt_tokens", "promptTokenCount")
        usage = dict.fromkeys(figures, size * 10 // 36)
        return web.json_response({"content": [], "choices": [], "usage": usage, "usageMetadata": usage})
    events, gap = request.headers["X-Stream"].split()
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    for _ in range(int(events)):
        await stream.write(b'data: {"choices":[{"delta":{"content":"%.6f"}}],"usage":null}\n\n' % time.monotonic())
        await asyncio.sleep(float(gap))
    return stream


async def application(upstream: str) -> web.Application:
    app = web.Application(client_max_size=1 << 30)
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def relay(request: web.Request) -> web.StreamResponse:
        headers = request.headers.copy()
        del headers["Host"]
        async with session.post(upstream + request.raw_path, headers=headers, data=await request.read()) as reply:
            stream = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            await stream.prepare(request)
            while chunk := await reply.content.readany():
                await stream.write(chunk)
        return stream

    app.router.add_post("/{tail:.*}", relay if upstream else provide)
    return app


if __name__ == "__main__":
    port, *upstream = sys.argv[1:]
    web.run_app(application("".join(upstream)), host="127.0.0.1", port=int(port), backlog=1024, access_log=None)
