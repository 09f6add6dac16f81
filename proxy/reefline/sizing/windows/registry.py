"""Keeps each model's window at hand. Whatever takes time happens in the background, so that no request waits for it."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
import msgspec

from reefline.errors import StoreError
from reefline.settings.model import Settings
from reefline.sizing.windows import catalogue
from reefline.sizing.windows.discovery import CREDENTIALS, Discovery, Probe, probes_for
from reefline.sizing.windows.lesson import Lesson
from reefline.sizing.windows.window import Window
from reefline.store.base import Store
from reefline.transport.routes import Route
from reefline.wire.overflow import Overflow

MAX_MODELS = 512
LONGEST_NAME = 256
SHARE_S = 15  # between looks at what other instances have learned
ASK_AGAIN_S = 300
RELOADABLE_S = 15  # for a server that truncates silently, since no refusal would tell of a smaller window
UNLOADED_S = 1
MAX_UNSEEN = 3  # Ollama never lists its cloud models as loaded
BACK_OFF_S = (30, 120, 600, 3600)


@dataclass(slots=True)
class _Model:
    route: Route
    name: str
    user: Window | None
    catalogue: Window | None
    upstream: Window | None = None
    lesson: Lesson = field(default_factory=Lesson)
    fitted: int = 0  # the largest input accepted
    probe: Probe | None = None  # the one that the server last answered
    failures: int = 0
    priced: bool = False
    loading: bool = False  # the server will give a size once the model is loaded
    unseen: int = 0  # requests answered since it last gave one
    ask_at: float = 0.0
    refresh_at: float = 0.0
    refreshing: asyncio.Task[None] | None = None
    urgent: bool = True  # the refresh may well change the window, so a large request should wait for it
    saving: asyncio.Task[None] | None = None

    def window(self, now: float) -> Window | None:
        base, upstream = self.user, self.upstream
        if upstream and upstream.size and (not base or (upstream.sure and upstream.size < (base.size or 0))):
            base = upstream
        elif not base and not upstream:  # a local server's window has nothing to do with the name of its model
            base = self.catalogue
        return self.lesson.over(base, now)

    @property
    def key(self) -> str:
        return "window:1:" + hashlib.sha256(ascii((self.route.base, self.name)).encode()).hexdigest()[:32]


class Windows:
    def __init__(
        self, settings: Settings, store: Store, session: aiohttp.ClientSession, clock: Callable[[], float] = time.time
    ) -> None:
        self._settings = settings
        self._store = store
        self._discovery = Discovery(settings, session)
        self._clock = clock
        self._models: dict[tuple[Route, str], _Model] = {}
        self._one_lookup = asyncio.Lock()

    def known(self, route: Route, model: str, headers: Mapping[str, str]) -> Window | None:
        """The window as known now. `headers` must ignore case; its credentials serve for asking the upstream."""
        entry, now = self._entry(route, model), self._clock()
        if now >= entry.refresh_at and not _running(entry.refreshing):
            credentials = {name: headers[name] for name in CREDENTIALS if name in headers}
            entry.refreshing = asyncio.create_task(self._refresh(entry, credentials))
        return entry.window(now)

    def pending(self, route: Route, model: str) -> bool:
        """Whether an answer is on its way that may well change what `known` gave."""
        entry = self._entry(route, model)
        return entry.urgent and _running(entry.refreshing)

    async def wait_until_ready(
        self, route: Route, model: str, headers: Mapping[str, str], timeout: float
    ) -> Window | None:
        """Like `known`, after waiting up to `timeout` seconds for answers. A silent server is waited for only once."""
        self.known(route, model, headers)
        entry = self._entry(route, model)
        if entry.refreshing and (await asyncio.wait([entry.refreshing], timeout=timeout))[1]:
            entry.urgent = False
        return entry.window(self._clock())

    def learn(
        self, route: Route, model: str, overflow: Overflow, sent_tokens: int, sent_bytes: int, output: int
    ) -> Window:
        """Take in a refusal of a request of that size, and give the window that now holds."""
        entry, now = self._entry(route, model), self._clock()
        before = entry.window(now)
        if overflow.bytes:
            self._keep(entry, entry.lesson.after_bytes(overflow, sent_bytes, now))
        elif overflow.window or not before or sent_tokens <= (before.usable(output) or sent_tokens):
            self._keep(entry, entry.lesson.after_tokens(overflow, sent_tokens, output, entry.fitted, now))
            if entry.fitted >= entry.lesson.refused:
                entry.fitted = 0  # if it happens again, the server has changed
        window = entry.window(now)
        assert window
        return window

    def gave_up(self, route: Route, model: str) -> None:
        """Note that every retry was refused too. One such request must not shrink the window for all others."""
        entry = self._entry(route, model)
        self._keep(entry, entry.lesson.after_giving_up())

    def accepted(self, route: Route, model: str, tokens: int) -> None:
        """Note that the upstream took an input of that size."""
        entry = self._entry(route, model)
        entry.fitted = max(entry.fitted, tokens)
        if entry.loading:
            entry.unseen += 1
            entry.ask_at = entry.refresh_at = 0.0
        if (lesson := entry.lesson.after_success(tokens)) is not entry.lesson:
            self._keep(entry, lesson)

    def snapshot(self) -> dict[str, Window]:
        """The known windows, by `route/model`."""
        now = self._clock()
        windows = {f"{entry.route.name}/{entry.name}": entry.window(now) for entry in self._models.values()}
        return {name: window for name, window in windows.items() if window}

    async def close(self) -> None:
        """Stop asking, and finish storing what was learned."""
        asking = [entry.refreshing for entry in self._models.values() if entry.refreshing]
        for task in asking:
            task.cancel()
        saving = [entry.saving for entry in self._models.values() if entry.saving]
        await asyncio.gather(*asking, *saving, return_exceptions=True)

    def _entry(self, route: Route, model: str) -> _Model:
        model = model[:LONGEST_NAME]
        entry = self._models.pop((route, model), None)
        if entry is None:
            size = self._settings.policy(route.name, model).window
            source = "flag" if "window" in self._settings.explicit else "config"
            entry = _Model(route, model, Window(size, source, sure=True) if size else None, catalogue.listed(model))
            if len(self._models) >= MAX_MODELS:
                oldest = self._models.pop(next(iter(self._models)))
                if oldest.refreshing:
                    oldest.refreshing.cancel()
        self._models[route, model] = entry  # at the end, as the most recently used
        return entry

    async def _refresh(self, entry: _Model, credentials: Mapping[str, str]) -> None:
        entry.refresh_at = self._clock() + SHARE_S
        await self._load(entry)
        offline = self._settings.replay and not self._settings.record_misses
        if self._clock() >= entry.ask_at and not offline:
            await self._ask(entry, credentials)
            entry.refresh_at = min(entry.refresh_at, entry.ask_at)
        if not (entry.user or entry.upstream or entry.catalogue or entry.priced):
            async with self._one_lookup:
                entry.catalogue, entry.priced = await catalogue.priced(entry.route.base, entry.name), True
        entry.urgent = entry.loading

    async def _ask(self, entry: _Model, credentials: Mapping[str, str]) -> None:
        probes = probes_for(entry.route, entry.name, credentials, user_set=bool(entry.user))
        probes = sorted(probes, key=lambda probe: probe != entry.probe)
        if answer := await self._discovery.ask(entry.route, entry.name, credentials, probes):
            entry.probe, window = answer
            entry.failures, entry.unseen = 0, 0 if window.size else entry.unseen
            entry.loading = not window.size and entry.unseen < MAX_UNSEEN
            if window.size or not entry.upstream:  # an idle model is unloaded, and most likely comes back as it was
                if entry.upstream and entry.upstream.size and entry.upstream.size != window.size:
                    self._keep(entry, Lesson())  # it was about the server as it ran before
                entry.upstream = window
            wait = UNLOADED_S if entry.loading else RELOADABLE_S if window.sure else ASK_AGAIN_S
        else:
            wait = BACK_OFF_S[min(entry.failures, len(BACK_OFF_S) - 1)]
            entry.loading, entry.failures = False, entry.failures + 1
        entry.ask_at = self._clock() + wait

    async def _load(self, entry: _Model) -> None:
        if _running(entry.saving):
            return
        before = entry.lesson
        with suppress(StoreError, msgspec.DecodeError):
            stored = await self._store.values.get(entry.key)
            if stored and entry.lesson is before:
                entry.lesson = msgspec.json.decode(stored, type=Lesson)

    def _keep(self, entry: _Model, lesson: Lesson) -> None:
        entry.lesson = lesson
        if not _running(entry.saving):
            entry.saving = asyncio.create_task(self._save(entry))

    async def _save(self, entry: _Model) -> None:
        saved = None
        with suppress(StoreError):  # the lesson still holds here, and another instance pays one refusal for it
            while saved is not entry.lesson:
                saved = entry.lesson
                lifetime = max(saved.until, saved.bytes_until) - self._clock()
                # An empty lesson must stay long enough for other instances to drop theirs.
                await self._store.values.put(entry.key, msgspec.json.encode(saved), max(lifetime, BACK_OFF_S[-1]))


def _running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and not task.done()
