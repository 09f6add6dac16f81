"""Sends a source's requests through the real pipeline, to a provider that is only arithmetic."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cache
from glob import escape
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDict

from reefline._util.terminal import printable
from reefline.formats.record import Record
from reefline.judge import Judge
from reefline.pipeline.core import Pipeline
from reefline.settings.model import Settings
from reefline.simulate.provider import USAGE, Cache, Meter, bill
from reefline.simulate.results import Figures, Result
from reefline.simulate.steps import Source, Step
from reefline.sizing.windows import Window, Windows
from reefline.store import opened
from reefline.store.base import Store
from reefline.tape.bodies import NOT_JSON
from reefline.tape.offline import Canned, Sink
from reefline.transport.routes import Route
from reefline.transport.types import Head, ReplayHook, Reply, Request
from reefline.wire.body import RequestBody
from reefline.wire.body_reader import BodyReader
from reefline.wire.json_spans import dumps
from reefline.wire.messages import MessageCache, total
from reefline.wire.tokens import Tokenizer, TokenizerLoader
from reefline_rules.conversation import Message
from reefline_rules.hindsight import count_losses

T = TypeVar("T")

_ROUTE = Route("simulated", "")
_PATHS = {
    "anthropic": "/v1/messages",
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "gemini": "/v1beta/models/{model}:generateContent",
}
_JSON = {"Content-Type": "application/json"}
_UNTIMED_GAP_S = 10
_LOOKUP_S = 30


class _Turn(NamedTuple):
    """A step, as the run with no proxy measured it."""

    step: Step
    time: float
    local: int
    cached: int
    limit: int | None
    answer: list[Message]


class _Clock(ReplayHook):
    """Gives the pipeline the log's time, and a fixed salt, so that a simulation always comes out the same."""

    def __init__(self, time: float) -> None:
        self._values: dict[str, Any] = {"time": time, "salt": "00" * 16}

    def record_or_replay(self, name: str, value: T, kind: Any = None) -> T:
        return cast(T, self._values.get(name, value))

    def done(self, record: Record) -> None:
        self.record = record


class Simulation:
    def __init__(self, source: Source, settings: Settings, tokenizer: Tokenizer, advance: Callable[[], None]) -> None:
        self._source, self._advance = source, advance
        recorded = {
            escape(model): replace(settings.policy("", model), window=size, pins=())
            for model, size in source.windows.items()
            if not settings.policy("", model).window
        }
        # As in a replay, no upstream is asked for its window.
        self._settings = settings.but(
            models=recorded | settings.models, shadow=False, store=None, replay="-", record_misses=False
        )
        self._ruler = Tokenizer(tokenizer.unit, cache(tokenizer.count))
        self._entries = MessageCache()
        self._received, self._forwarded = BodyReader(self._entries), BodyReader(self._entries)
        self._windows: dict[str, Window | None] = {}
        self._meters: dict[str, Meter] = {}
        self._turns: list[_Turn] = []

    async def run(self, judge: Judge | None) -> Result:
        """Calls `advance` for each step, in each of two passes, or three with a judge."""
        source = self._source
        await self._measure()
        notes = list(source.notes)
        if unread := len(source.steps) - len(self._turns):
            notes.append(f"left out {unread} requests whose history Reefline cannot read, or the provider holds")
        return Result(
            name=source.name,
            kind=source.kind,
            windows={model: window.size if window else None for model, window in self._windows.items()},
            no_proxy=self._without_proxy(),
            reefline=await self._with_proxy(None),
            with_judge=await self._with_proxy(judge) if judge else None,
            notes=notes,
        )

    async def _measure(self) -> None:
        prompt_cache, now = Cache(), time.time()
        reported: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        async with self._scratch() as (_, windows):
            for step in self._source.steps:
                self._advance()
                step.model = printable(step.model)
                now = step.time or now + _UNTIMED_GAP_S
                try:
                    history, local = await self._read(self._received, step, step.body())
                    answer = [self._entries.message(step.dialect, raw) for raw in step.answer]
                except NOT_JSON:
                    continue
                if step.model not in self._windows:
                    self._windows[step.model] = await windows.wait_until_ready(_ROUTE, step.model, {}, _LOOKUP_S)
                window, output = self._windows[step.model], history.value(*step.dialect.output_fields)
                limit = window.ceiling(output if type(output) is int else 0) if window else None
                step.output = step.output or await total(answer, self._ruler)
                cached = prompt_cache.use(history, step.model, local, now)
                self._turns.append(_Turn(step, now, local, cached, limit, [entry.message for entry in answer]))
                reported[step.model].append((local, step.input))
        self._meters = {model: Meter.fitted(model, self._ruler.unit, pairs) for model, pairs in reported.items()}

    def _without_proxy(self) -> Figures:
        figures = Figures(requests=len(self._turns))
        for step, _, local, cached, limit, _ in self._turns:
            tokens = self._meters[step.model].tokens
            figures.charge(step.model, bill(tokens(local), tokens(cached), step.output))
            figures.over_window += bool(limit and tokens(local) > limit)
        return figures

    async def _with_proxy(self, judge: Judge | None) -> Figures:
        figures, prompt_cache = Figures(requests=len(self._turns)), Cache()
        async with self._scratch() as (store, windows), AsyncExitStack() as stack:
            judge = judge or Judge(self._settings.but(judge="off"), store, quiet=True)
            pipeline = Pipeline(self._settings, store, windows, judge, TokenizerLoader(self._ruler))
            stack.push_async_callback(pipeline.close)
            for model in self._windows:
                await windows.wait_until_ready(_ROUTE, model, {}, _LOOKUP_S)
            for turn in self._turns:
                await self._play(turn, pipeline, prompt_cache, figures)
                self._advance()
        return figures

    async def _play(self, turn: _Turn, pipeline: Pipeline, prompt_cache: Cache, figures: Figures) -> None:
        step, body, clock = turn.step, turn.step.body(), _Clock(turn.time)
        tokens = self._meters[step.model].tokens

        async def send(request: Request) -> Reply:
            sent, local = await self._read(self._forwarded, step, request.body)
            if turn.limit and tokens(local) > turn.limit:
                words = step.dialect.overflow_wording.format(tokens=tokens(local), limit=turn.limit)
                return Canned(Head(400, CIMultiDict(_JSON)), [dumps(step.dialect.error(400, words, overflow=True))])
            charged = bill(tokens(local), tokens(prompt_cache.use(sent, step.model, local, turn.time)), step.output)
            figures.charge(step.model, charged)
            if request.body is not body and turn.answer:
                history = await self._received.read(step.dialect, "", body)
                names, lines = count_losses(_whole(history), _whole(sent), turn.answer)
                figures.lost_names += names
                figures.lost_lines += lines
                figures.turns_with_losses += bool(names or lines)
            usage = USAGE[step.dialect.name](tokens(local), charged.cached, step.output)
            return Canned(Head(200, CIMultiDict(_JSON)), [dumps(usage)])

        name = quote(step.model.rpartition("/")[2] or "unknown")
        path = _PATHS[step.dialect.name].format(model=name)
        await pipeline.handle(Request("POST", _ROUTE, path, CIMultiDict(_JSON), body), send, Sink(), clock)
        await pipeline.drain()
        record = clock.record
        figures.over_window += record.status != 200
        figures.reliefs += record.outcome == "relieved"
        figures.failures += record.outcome == "failed"
        figures.judge_answers += record.judge.keep + record.judge.shorten if record.judge else 0

    async def _read(self, bodies: BodyReader, step: Step, body: bytes) -> tuple[RequestBody, int]:
        history = await bodies.read(step.dialect, "", body)
        return history, await total([*history.preamble.values(), *history.entries], self._ruler)

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[tuple[Store, Windows]]:
        with TemporaryDirectory(prefix="reefline-") as folder:
            async with opened(self._settings.but(state_dir=folder)) as store, aiohttp.ClientSession() as unused:
                windows = Windows(self._settings, store, unused)
                try:
                    yield store, windows
                finally:
                    await windows.close()


def _whole(history: RequestBody) -> list[Message]:
    return [entry.message for entry in (*history.preamble.values(), *history.entries)]
