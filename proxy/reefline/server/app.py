"""Puts the proxy together, runs it, and takes it down with nothing lost."""

import asyncio
import os
import re
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import msgspec

from reefline import __version__
from reefline.errors import StoreError
from reefline.journal.metrics import Totals
from reefline.judge import Judge, LayaAddress
from reefline.pipeline.core import Pipeline
from reefline.server.access import Gate
from reefline.server.admin import Pages
from reefline.server.handler import Front
from reefline.server.instances import Instance, announced
from reefline.server.listener import STREAMS_FINISH_S, listening
from reefline.server.sockets import bound, origin_of
from reefline.settings.model import Settings
from reefline.sizing.windows import Windows
from reefline.store import open_store
from reefline.transport.routes import Router
from reefline.transport.types import Client, Request
from reefline.transport.upstream import Upstream
from reefline.wire.tokens import TokenizerLoader

if TYPE_CHECKING:
    from reefline.tape.session import TapeSession

_PRUNE_FIRST_S, _PRUNE_EVERY_S = 30, 3600


class Server:
    """All of a proxy but its sockets. `serving` makes one and listens for it."""

    def __init__(self, settings: Settings, instance: Instance, quiet: bool, laya: LayaAddress | None = None) -> None:
        self.store, self.tokenizers = open_store(settings), TokenizerLoader()
        self.tape: TapeSession | None = None
        planning = self.store
        if settings.record or settings.replay:
            from reefline.tape import session

            self.tape = session.TapeSession(settings, self.store)
            settings, planning, self.tokenizers = self.tape.settings, self.tape.store, self.tape.tokenizers
        self.settings, self.gate, self.started = settings, Gate(settings, instance.token), time.time()
        self.instance, self.origin, self.dashboard_url = instance, instance.url, instance.dashboard_url
        self.judge = Judge(settings, self.store, quiet, laya=laya)
        self.upstream = Upstream(settings)
        self.windows = Windows(settings, self.store, self.upstream.session)
        self.pipeline = Pipeline(settings, planning, self.windows, self.judge, self.tokenizers)
        metrics, briefs = self.pipeline.journal.metrics, self.pipeline.briefs
        self.pages = Pages(self.gate, self.store, self.status, metrics.render, briefs.refresh)

    @property
    def totals(self) -> Totals:
        return self.pipeline.journal.metrics.totals()

    @property
    def url(self) -> str:
        """The base URL for a client, with an access token if one is needed."""
        token = self.settings.access_token or next(iter(self.settings.callers.values()), None)
        return f"{self.origin}/t/{token}" if token else self.origin

    def front(self, pages: Pages) -> Front:
        """The handler of every HTTP request."""
        upstream = None if self.tape and self.tape.offline else self.upstream
        return Front(self.settings, self.gate, upstream, (self.tape or self).handle, pages, self.pipeline.journal.add)

    async def handle(self, request: Request, client: Client) -> None:
        await self.pipeline.handle(request, self.upstream.send, client)

    async def status(self, brief: bool = False) -> Any:
        """What `/_reefline/status` shows. It holds no secret. A brief one leaves out what may take time."""
        settings, router = self.settings, Router(self.settings)
        public = settings.model_dump(mode="json") | {
            "access_token": bool(settings.access_token),
            "callers": list(settings.callers),
            "store": settings.store and re.sub(r"//.*@|\?.*", lambda hit: "//" * (hit[0][0] == "/"), settings.store),
        }
        return msgspec.to_builtins(
            {
                "version": __version__,
                "pid": self.instance.pid,
                "workers": [],
                "url": self.origin,
                "started": self.started,
                "settings": public,
                "routes": {name: route.base for name, route in (router.defaults | router.named).items()},
                "windows": self.windows.snapshot(),
                "tokenizer": self.tokenizers.tokenizer.unit,
                "judge": self.judge.status(),
                "judge_records": [] if brief else await self.judge.standings(),
                "totals": self.totals,
            }
        )

    @asynccontextmanager
    async def running(self, prune: bool = True) -> AsyncIterator[None]:
        """Starts the work in the background. At the end, the journal and any tape are flushed."""
        async with AsyncExitStack() as stack:
            for part in (self.store, self.upstream.session, self.windows, self.judge, self.tape, self.pipeline):
                if part:
                    stack.push_async_callback(part.close)
            if self.tape:
                self.tape.start(self.pipeline, self.upstream)
            if prune:
                stack.callback(asyncio.create_task(self._prune()).cancel)
            if self.settings.tokenizer == "o200k":
                self.tokenizers.load()
            await self.judge.start()
            yield

    async def _prune(self) -> None:
        await asyncio.sleep(_PRUNE_FIRST_S)
        while True:
            with suppress(StoreError):  # the journal's writer reports a store that fails
                await self.store.prune(self.settings.keep_days * 86400, self.settings.keep_mb << 20)
            await asyncio.sleep(_PRUNE_EVERY_S)


@asynccontextmanager
async def serving(
    settings: Settings, quiet: bool = False, finish_s: float = STREAMS_FINISH_S, sockets: Sequence[socket.socket] = ()
) -> AsyncIterator[Server]:
    """Serves in this process until the block ends, on `sockets` if the caller has opened them already.

    Streams under way then have `finish_s` to finish.
    """
    token = Gate(settings).operator_token  # the gate refuses an unguarded public address, before it is opened
    async with AsyncExitStack() as stack:
        sockets = sockets or stack.enter_context(bound(settings.host, settings.port))
        server = Server(settings, Instance(os.getpid(), origin_of(settings.host, sockets), token), quiet)
        await stack.enter_async_context(server.running())
        await stack.enter_async_context(listening(sockets, server.front(server.pages), finish_s))
        stack.enter_context(announced(settings.state_path, server.instance))
        yield server
