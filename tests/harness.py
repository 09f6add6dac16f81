"""What tests of the running proxy share."""

import asyncio
import inspect
import json

from reefline.server.app import serving
from reefline.settings.model import Settings
from reefline.store import Query
from reefline_rules.render.markers import MARKER_ID


def running_proxy(*, upstream, state_dir, **settings):
    defaults = {"port": 0, "judge": "off", "tokenizer": "bytes"}
    return serving(Settings(upstream=upstream, state_dir=state_dir, **defaults | settings), quiet=True)


async def journal(server):
    await server.pipeline.drain()
    return await server.store.journal.newest(Query(), 100_000)


def marker_ids(text):
    return {found[0] for found in MARKER_ID.finditer(text)}


async def post(http, agent, body, headers=None):
    """Send a body of one's own as this agent would. Gives the status and the reply's bytes."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    async with http.post(agent.url + agent.path, data=data, headers=agent.headers | (headers or {})) as reply:
        return reply.status, await reply.read()


async def until(condition, timeout=20):
    """Wait for a condition, which may be async, and fail if it never comes."""
    async with asyncio.timeout(timeout):
        while not (await met if inspect.isawaitable(met := condition()) else met):
            await asyncio.sleep(0.01)
