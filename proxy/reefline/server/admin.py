"""Reefline's own endpoints, under /_reefline/."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from reefline import __version__
from reefline.errors import StoreError
from reefline.journal.metrics import CONTENT_TYPE
from reefline.server.access import FOREIGN, Gate
from reefline.store.base import Store
from reefline.store.briefs import DEFAULT_TOKENS


@dataclass(frozen=True)
class Pages:
    gate: Gate
    store: Store
    status: Callable[[bool], Awaitable[Any]]
    """Takes whether a brief answer will do."""
    metrics: Callable[[], bytes]
    refresh_brief: Callable[[str, int], Awaitable[bool]]
    """Takes a conversation and a cap in tokens, and says whether the proxy has that conversation."""

    async def __call__(self, request: web.BaseRequest, path: str, token: str) -> web.StreamResponse:
        page = path.removeprefix("/")
        if self.gate.is_foreign(request.headers):
            return _problem(403, FOREIGN)
        if not path:
            return web.Response(status=308, headers={"Location": "_reefline/"})
        if page == "health":
            return web.json_response({"status": "ok", "version": __version__})
        viewer = self.gate.viewer(token, page)
        if page == "metrics":
            if not viewer and self.gate.caller(token) is None:
                return _problem(401, "an access token is needed")
            body = await asyncio.to_thread(self.metrics)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})
        if page in ("status", "handoff"):
            if not viewer or viewer.caller is not None:
                return _problem(401, "the operator's token is needed")
            if page == "handoff":
                return await self._handoff(request)
            return web.json_response(await self.status("brief" in request.query))
        from reefline.server import dashboard

        return await dashboard.handle(request, page, self.store, viewer)

    async def _handoff(self, request: web.BaseRequest) -> web.Response:
        cap = request.query.get("tokens", "")
        tokens = int(cap) if re.fullmatch(r"[0-9]{1,9}", cap) else DEFAULT_TOKENS
        try:
            return web.json_response(await self.refresh_brief(request.query.get("id", ""), tokens))
        except StoreError as error:
            return _problem(503, str(error))


def _problem(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
