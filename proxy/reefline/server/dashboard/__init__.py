"""The dashboard's page and data, and recall over HTTP. The server has checked Host and Origin, and who is asking."""

import json
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath

import msgspec
from aiohttp import web

from reefline.errors import ReeflineError, StoreError
from reefline.server.access import Viewer
from reefline.server.dashboard import detail, lists, search
from reefline.server.dashboard.context import ViewContext
from reefline.store import Store

_TYPES = {".html": "text/html", ".css": "text/css", ".svg": "image/svg+xml", ".js": "text/javascript"}
FILES = {file.name.removesuffix("index.html"): file for file in files(__name__).joinpath("static").iterdir()}
VIEWS: dict[str, Callable[[ViewContext], Awaitable[object]]] = {
    "api/pulse": lists.pulse,
    "api/totals": lists.totals,
    "api/conversations": lists.conversations,
    "api/summary": lists.summary,
    "api/conversation": lists.conversation,
    "api/other": lists.other,
    "api/request": detail.request,
    "api/cut": detail.cut,
    "api/search": search.search,
    "api/elsewhere": search.elsewhere,
    "recall": detail.recalled,
}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


async def handle(request: web.BaseRequest, path: str, store: Store, viewer: Viewer | None) -> web.StreamResponse:
    """`path` is what follows `/_reefline/`, without the query."""
    if path not in FILES and path not in VIEWS:
        return _error(404, "Reefline has no such page")
    if request.method not in ("GET", "HEAD"):
        return _error(405, "this page only answers GET")
    if path in FILES:
        body, kind = FILES[path].read_bytes(), _TYPES.get(PurePath(FILES[path].name).suffix)
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=HEADERS)
    if viewer is None:
        return _error(401, "this needs a token: use the link that `reefline status` prints, or your access token")
    try:
        return _json(200, await VIEWS[path](ViewContext(store, request.query, viewer.caller)))
    except msgspec.ValidationError as error:
        return _error(400, str(error))
    except ReeflineError as error:
        return _error(503 if isinstance(error, StoreError) else 404, str(error))


def _json(status: int, value: object) -> web.Response:
    text = json.dumps(msgspec.to_builtins(value), separators=(",", ":"))  # msgspec refuses lone surrogates
    return web.Response(status=status, text=text, content_type="application/json", headers=HEADERS)


def _error(status: int, message: str) -> web.Response:
    return _json(status, {"error": {"message": message}})
