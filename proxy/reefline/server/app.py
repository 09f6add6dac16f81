"""Puts the proxy together, runs it, and takes it down with nothing lost."""

import asyncio
import logging
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import msgspec

from reefline import __version__
from reefline.errors import StoreError
from reefline.journal.metrics import Totals
from reefline.judge import Judge
from reefline.pipeline.core import Pipeline
from reefline.server.access import Gate
from reefline.server.admin import Pages
from reefline.server.handler import OWN_PREFIX, Front
from reefline.server.instances import Instance, announced
from reefline.server.listener import STREAMS_FINISH_S, listening
from reefline.settings.model import Settings
from reefline.sizing.windows import Windows
from reefline.store import open_store
from reefline.transport.routes import Router
from reefline.transport.types import Client, Request
from reefline.transport.upstream import Upstream
from reefline.wire.tokens import TokenizerLoader

if TYPE_CHECKING:
    from reefline.tape.session import TapeSession

log = logging.getLogger("reefline")

_PRUNE_FIRST_S, _PRUNE_EVERY_S = 30, 3600
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


class Server:
    """A running proxy. `serving` makes one."""

    def __init__(self, settings: Settings, quiet: bool) -> None:
        self.store, self.tokenizers = open_store(settings), TokenizerLoader()
        self.tape: TapeSession | None = None
        planning = self.store
        if settings.record or settings.replay:
            from reefline.tape import session

            self.tape = session.TapeSession(settings, self.store)
            settings, planning, self.tokenizers = self.tape.settings, self.tape.store, self.tape.tokenizers
        self.settings, self.gate, self.started = settings, Gate(settings), time.time()
        self.judge = Judge(settings, self.store, quiet)
        self.upstream = Upstream(settings)
        self.windows = Windows(settings, self.store, self.upstream.session)
        self.pipeline = Pipeline(settings, planning, self.windows, self.judge, self.tokenizers)
        self.origin = ""

    @property
    def totals(self) -> Totals:
        return self.pipeline.journal.metrics.totals()

    @property
    def url(self) -> str:
        """The base URL for a client, with an access token if one is needed."""
        token = self.settings.access_token or next(iter(self.settings.callers.values()), None)
        return f"{self.origin}/t/{token}" if token else self.origin

    @property
    def dashboard_url(self) -> str:
        return f"{self.origin}{OWN_PREFIX}/#token={self.gate.operator_token}"

    async def handle(self, request: Request, client: Client) -> None:
        await self.pipeline.handle(request, self.upstream.send, client)

    async def status(self) -> Any:
        """What `/_reefline/status` shows. It holds no secret."""
        settings, router = self.settings, Router(self.settings)
        public = settings.model_dump(mode="json") | {
            "access_token": bool(settings.access_token),
            "callers": list(settings.callers),
            "store": settings.store and re.sub(r"//.*@|\?.*", lambda hit: "//" * (hit[0][0] == "/"), settings.store),
        }
        return msgspec.to_builtins(
            {
                "version": __version__,
                "pid": os.getpid(),
                "url": self.origin,
                "started": self.started,
                "settings": public,
                "routes": {name: route.base for name, route in (router.defaults | router.named).items()},
                "windows": self.windows.snapshot(),
                "tokenizer": self.tokenizers.tokenizer.unit,
                "judge": self.judge.status(),
                "totals": self.totals,
            }
        )

    async def prune(self) -> None:
        await asyncio.sleep(_PRUNE_FIRST_S)
        while True:
            with suppress(StoreError):  # the journal's writer reports a store that fails
                await self.store.prune(self.settings.keep_days * 86400, self.settings.keep_mb << 20)
            await asyncio.sleep(_PRUNE_EVERY_S)


@asynccontextmanager
async def serving(settings: Settings, quiet: bool = False, finish_s: float = STREAMS_FINISH_S) -> AsyncIterator[Server]:
    """Listen until the block ends. Streams under way then have `finish_s` to finish, and the journal is flushed."""
    server = Server(settings, quiet)
    settings, tape = server.settings, server.tape
    async with AsyncExitStack() as stack:
        for part in (server.store, server.upstream.session, server.windows, server.judge, tape, server.pipeline):
            if part:
                stack.push_async_callback(part.close)
        upstream = None if tape and tape.offline else server.upstream
        journal = server.pipeline.journal
        pages = Pages(server.gate, server.store, server.status, journal.metrics.render, server.pipeline.briefs.refresh)
        front = Front(settings, server.gate, upstream, (tape or server).handle, pages, journal.add)
        port = await stack.enter_async_context(listening(settings, front, finish_s))
        if tape:
            tape.start(server.pipeline, server.upstream)
        host = _WILDCARDS.get(settings.host, settings.host)
        server.origin = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        stack.enter_context(
            announced(settings.state_path, Instance(os.getpid(), server.origin, server.gate.operator_token))
        )
        stack.callback(asyncio.create_task(server.prune()).cancel)
        if settings.tokenizer == "o200k":
            server.tokenizers.load()
        await server.judge.start()
        yield server
