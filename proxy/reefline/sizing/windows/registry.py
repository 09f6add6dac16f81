"""Keeps each model's window at hand. A request waits for an answer only where a stale one could do harm."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp
from cachetools import LRUCache
from msgspec.structs import replace

from reefline.settings.model import Settings
from reefline.sizing.windows import catalogue, lessons, ollama
from reefline.sizing.windows.discovery import OLLAMA, Discovery, Probe, is_nearby, probes_for
from reefline.sizing.windows.lesson_book import LessonBook
from reefline.sizing.windows.lessons import Lesson, Sent
from reefline.sizing.windows.window import LOCAL_SERVERS, Window, WindowQuery
from reefline.store.base import Store
from reefline.transport.routes import Route
from reefline.wire.overflow import Overflow

MAX_MODELS = 512
ASK_AGAIN_S = 300
RELOADABLE_S = 15  # for a server that truncates silently, since no refusal would tell of a smaller window
UNLOADED_S = 1
BACK_OFF_S = (30, 120, 600, 3600)
SIZEABLE_BYTES = 2048  # a request below this fits any default window
WAIT_S, WAIT_NEARBY_S = 1.0, 3.0
_LONG_CONTEXT_BETA = re.compile(r"context-(\d)m-")


@dataclass(slots=True)
class _Model:
    """One model on one upstream, as one key sees it."""

    user: Window | None
    catalogue: Window | None
    upstream: Window | None = None
    accepted: int = 0  # the largest input that was served
    probe: Probe | None = None  # the one that the server last answered
    failures: int = 0
    ask_at: float = 0.0
    asking: asyncio.Task[None] | None = None
    urgent: bool = True  # the answer may well change the window, so a large request waits for it
    loaded_at: float | None = None  # when Ollama was last made to load it
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)

    def take(self, reported: Window) -> None:
        if not self.upstream or reported.size != self.upstream.size:
            self.accepted = 0
        self.upstream = replace(reported, local=reported.source in LOCAL_SERVERS)

    def window(self, betas: Sequence[str]) -> Window | None:
        user, upstream = self.user, self.upstream
        if user and upstream and upstream.truncates:
            return (
                upstream if (upstream.size or 1 << 40) < (user.size or 0) else replace(user, truncates=True, local=True)
            )
        window = user or upstream or self.catalogue  # a local server's window has nothing to do with its model's name
        if window and window.size and window.source in ("catalogue", "upstream:anthropic"):
            millions = max((int(found[1]) for beta in betas if (found := _LONG_CONTEXT_BETA.match(beta))), default=0)
            return replace(window, size=max(window.size, millions * 1_000_000))
        return window


class Windows:
    def __init__(
        self, settings: Settings, store: Store, session: aiohttp.ClientSession, clock: Callable[[], float] = time.time
    ) -> None:
        self._settings, self._clock = settings, clock
        self._offline = bool(settings.replay and not settings.record_misses)
        self._discovery = Discovery(settings, session)
        self._models = LRUCache[tuple[Route, str, str, int | None], _Model](MAX_MODELS)
        self._prices = catalogue.PriceList()
        self._tasks: set[asyncio.Task[None]] = set()
        self.book = LessonBook(store.values, clock)

    async def find(self, query: WindowQuery, size: int, guesses: Sequence[Lesson] = ()) -> Window | None:
        """The window that a request of `size` bytes will run in."""
        model = self._model(query)
        if size > SIZEABLE_BYTES or not model.user:
            self._ask_if_due(model, query)
        if size > SIZEABLE_BYTES and model.urgent:
            await self._wait(model, WAIT_NEARBY_S if is_nearby(query.route) and not model.user else WAIT_S)
        if model.probe is OLLAMA and size > min(SIZEABLE_BYTES, (model.upstream and model.upstream.size) or size):
            await self._confirm_loaded(model, query)
        learned = await self.book.matching(lambda lesson: lesson.binds(query))
        return lessons.apply([*learned, *guesses], model.window(query.betas))

    async def changed(self, query: WindowQuery) -> bool:
        """Ask a local server afresh, before a cut or after a refusal, since it may have been restarted."""
        model = self._model(query)
        if not (before := model.upstream) or not before.local or model.probe is OLLAMA:
            return False
        model.ask_at = 0
        self._ask_if_due(model, query)
        await self._wait(model, WAIT_S)
        return model.upstream != before

    async def wait_until_ready(
        self, route: Route, model: str, headers: Mapping[str, str], timeout: float
    ) -> Window | None:
        """The window for a model's name, after waiting up to `timeout` seconds for every source."""
        query = WindowQuery(route, model, headers=headers)
        self._ask_if_due(self._model(query), query)
        await self._wait(self._model(query), timeout)
        return await self.find(query, 0)

    def is_pending(self, query: WindowQuery) -> bool:
        model = self._model(query)
        return bool(model.urgent and model.asking and not model.asking.done())

    def listing(self, query: WindowQuery) -> asyncio.Future[catalogue.Listing]:
        """What the price list says of a model. The first look takes about a second."""
        return self._prices.look_up(query.route.base, query.model)

    async def count_sample(self, query: WindowQuery, text: str) -> int | None:
        """A short text's size in the server's own tokens, where it can be asked."""
        return await ollama.count(self._discovery, query, text) if self._model(query).probe is OLLAMA else None

    def is_doubtful(self, query: WindowQuery, tokens: int, output: int) -> bool:
        """Whether the server has reported or served enough for a request of this size to fit."""
        model = self._model(query)
        reported = model.upstream.usable(output) if model.upstream else None
        return tokens <= max(reported or 0, model.accepted)

    def lesson_from(self, query: WindowQuery, refusal: Overflow, sent: Sent) -> Lesson:
        model = self._model(query)
        return lessons.from_refusal(query, refusal, sent, model.window(query.betas), model.accepted, self._clock())

    async def accepted(self, query: WindowQuery, tokens: int) -> None:
        """Note that the upstream served an input of that size."""
        model = self._model(query)
        model.accepted = max(model.accepted, tokens)

        def revised(known: list[Lesson]) -> list[Lesson]:
            return [new for old in known if (new := lessons.after_success(old, tokens) if old.binds(query) else old)]

        if revised(known := self.book.known()) != known:
            await self.book.change(revised)

    def snapshot(self) -> dict[str, Window]:
        """The known windows, by `route/model`, each as the key that came last sees it."""
        found = {}
        for (route, name, access, _), model in list(self._models.items()):
            query = WindowQuery(route, name, access)
            if window := lessons.apply((each for each in self.book.known() if each.binds(query)), model.window(())):
                found[f"{route.name}/{name}"] = window
        return found

    async def close(self) -> None:
        for task in (tasks := [*self._tasks, *self._prices.tasks()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _model(self, query: WindowQuery) -> _Model:
        key = query.route, query.model, query.access, query.requested
        if (model := self._models.get(key)) is None:
            size = self._settings.policy(query.route.name, query.model).window
            user = (
                Window(size, "flag" if "window" in self._settings.explicit else "config", authoritative=True)
                if size
                else None
            )
            model = self._models[key] = _Model(user, catalogue.listed(query.model))
            if query.ollama is not None:
                model.probe, model.urgent = OLLAMA, False
                model.take(Window(query.requested, "upstream:ollama", authoritative=True, truncates=True))
        return model

    def _ask_if_due(self, model: _Model, query: WindowQuery) -> None:
        if self._clock() >= model.ask_at and query.ollama is None and not (model.asking and not model.asking.done()):
            model.asking = task = asyncio.create_task(self._ask(model, query))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _wait(self, model: _Model, timeout: float) -> None:
        if model.asking and not model.asking.done() and (await asyncio.wait([model.asking], timeout=timeout))[1]:
            model.urgent = False  # a silent server is waited for only once

    async def _ask(self, model: _Model, query: WindowQuery) -> None:
        probes = [] if self._offline else probes_for(query, user_set=bool(model.user))
        if answer := await self._discovery.ask(query, sorted(probes, key=lambda probe: probe is not model.probe)):
            was_ollama, (model.probe, window), model.failures = model.probe is OLLAMA, answer, 0
            if model.probe is OLLAMA:  # the size that it shows may be another client's
                model.take(model.upstream if was_ollama and model.upstream else replace(window, size=None))
            elif window.size or not model.upstream:  # an idle model is unloaded, and most likely comes back as it was
                model.take(window)
            model.urgent = not window.size and model.probe is not OLLAMA
            wait = UNLOADED_S if model.urgent else RELOADABLE_S if window.authoritative else ASK_AGAIN_S
        else:
            starting = not self._discovery.reached(query.route)
            wait = UNLOADED_S if starting else BACK_OFF_S[min(model.failures, len(BACK_OFF_S) - 1)]
            model.failures += not starting
            if not (model.user or model.upstream or model.catalogue):
                model.catalogue = (await self.listing(query)).window
            model.urgent = starting
        model.ask_at = self._clock() + wait

    async def _confirm_loaded(self, model: _Model, query: WindowQuery) -> None:
        if self._offline or not model.upstream:
            return
        async with model.loading:
            recent = model.loaded_at is not None and self._clock() - model.loaded_at < ASK_AGAIN_S
            if recent and await ollama.loaded_size(self._discovery, query) == model.upstream.size:
                return
            size = await ollama.load(self._discovery, query)  # Ollama never lists its cloud models as loaded
            model.take(replace(model.upstream, size=size or query.requested or model.upstream.size))
            model.loaded_at = self._clock()
