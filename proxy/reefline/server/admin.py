"""Reefline's own endpoints, under /_reefline/."""

import asyncio
import os
import re
from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web

from reefline import __version__
from reefline.errors import StoreError
from reefline.journal.metrics import CONTENT_TYPE
from reefline.server.access import FOREIGN
from reefline.store.briefs import DEFAULT_TOKENS
from reefline.transport.routes import Router

if TYPE_CHECKING:
    from reefline.server.app import Server


class Pages:
    def __init__(self, server: "Server") -> None:
        self._server = server

    async def __call__(self, request: web.BaseRequest, path: str, token: str) -> web.StreamResponse:
        server, page = self._server, path.removeprefix("/")
        if server.gate.is_foreign(request.headers):
            return _problem(403, FOREIGN)
        if not path:
            return web.Response(status=308, headers={"Location": "_reefline/"})
        if page == "health":
            return web.json_response({"status": "ok", "version": __version__})
        viewer = server.gate.viewer(token, page)
        if page == "metrics":
            if not viewer and server.gate.caller(token) is None:
                return _problem(401, "an access token is needed")
            body = await asyncio.to_thread(server.pipeline.journal.metrics.render)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})
        if page in ("status", "handoff"):
            if not viewer or viewer.caller is not None:
                return _problem(401, "the operator's token is needed")
            return web.json_response(self._status()) if page == "status" else await self._handoff(request)
        from reefline.server import dashboard

        return await dashboard.handle(request, page, server.store, viewer)

    def _status(self) -> Any:
        server = self._server
        settings, router = server.settings, Router(server.settings)
        public = settings.model_dump(mode="json") | {
            "access_token": bool(settings.access_token),
            "callers": list(settings.callers),
            "store": settings.store and re.sub(r"//.*@|\?.*", lambda hit: "//" * (hit[0][0] == "/"), settings.store),
        }
        return msgspec.to_builtins(
            {
                "version": __version__,
                "pid": os.getpid(),
                "url": server.origin,
                "started": server.started,
                "settings": public,
                "routes": {name: route.base for name, route in (router.defaults | router.named).items()},
                "windows": server.windows.snapshot(),
                "tokenizer": server.tokenizers.tokenizer.unit,
                "judge": server.judge.status(),
                "totals": server.totals,
            }
        )

    async def _handoff(self, request: web.BaseRequest) -> web.Response:
        cap = request.query.get("tokens", "")
        tokens = int(cap) if re.fullmatch(r"[0-9]{1,9}", cap) else DEFAULT_TOKENS
        try:
            return web.json_response(await self._server.pipeline.briefs.refresh(request.query.get("id", ""), tokens))
        except StoreError as error:
            return _problem(503, str(error))


def _problem(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
