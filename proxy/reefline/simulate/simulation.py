"""Sends a source's requests three ways: as they are, with the client's own compaction, and through the real pipeline.

The provider is only arithmetic. Apart from making its body, the work on a request follows what is new in it.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import cache
from glob import escape
from itertools import accumulate
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import aiohttp
from multidict import CIMultiDict

from reefline._util.terminal import printable
from reefline.formats.record import Record
from reefline.judge import Judge
from reefline.pipeline.core import Pipeline
from reefline.settings.model import Settings
from reefline.simulate import doubts
from reefline.simulate.history import Histories, Point, Turn, back_from
from reefline.simulate.losses import Uses
from reefline.simulate.provider import WIRES, Cache, Meter, bill
from reefline.simulate.results import Figures, Result
from reefline.simulate.steps import Bodies, Source
from reefline.sizing.windows import Window, Windows
from reefline.store import opened
from reefline.store.base import Store
from reefline.store.baseline import SUMMARY_TOKENS, Baseline
from reefline.tape.bodies import NOT_JSON
from reefline.tape.offline import Canned, Sink
from reefline.transport.routes import Route
from reefline.transport.types import Head, ReplayHook, Reply, Request
from reefline.wire.body_reader import BodyReader
from reefline.wire.json_spans import dumps
from reefline.wire.media import rule_for
from reefline.wire.messages import Counter
from reefline.wire.tokens import Tokenizer, TokenizerLoader

T = TypeVar("T")

USUAL_COMPACTION = 0.8
"""Where a client is taken to compact, as a share of the usable size, if it is not known to do so sooner."""
_ROUTE = Route("simulated", "")
_JSON = {"Content-Type": "application/json"}
_UNTIMED_GAP_S = 10
_LOOKUP_S = 30


class _Clock(ReplayHook):
    """Gives the pipeline the log's time, and a fixed salt, so that a simulation always comes out the same."""

    def __init__(self, time: float) -> None:
        self._values: dict[str, Any] = {"time": time, "salt": "00" * 16}

    def record_or_replay(self, name: str, value: T, kind: Any = None) -> T:
        return cast(T, self._values.get(name, value))

    def done(self, record: Record) -> None:
        self.record = record


class Simulation:
    """`advance` is called for each step of each pass through the pipeline."""

    def __init__(self, source: Source, settings: Settings, tokenizer: Tokenizer, advance: Callable[[], None]) -> None:
        self._source, self._advance = source, advance
        for step in source.steps:
            step.model = WIRES[step.dialect.name].model_name(printable(step.model))
        self._resized = {step.model for step in source.steps if settings.policy("", step.model).window}
        recorded = {
            escape(model): replace(settings.policy("", model), window=size, pins=())
            for model, size in source.windows.items()
            if not settings.policy("", model).window
        }
        # As in a replay, no upstream is asked for its window.
        self._settings = settings.but(
            models=recorded | settings.models, shadow=False, store=None, replay="-", record_misses=False
        )
        self._tokenizer = Tokenizer.one_by_one(tokenizer.unit, cache(tokenizer.count))
        self._histories, self._uses = Histories(self._tokenizer, settings.output_patterns), Uses()
        self._windows: dict[str, Window | None] = {}
        self._meters: dict[str, Meter] = {}
        self._turns: list[Turn] = []
        self._earlier: dict[Point, Turn] = {}
        self._limits: dict[object, Baseline] = {}
        self._notes = list(source.notes)

    async def run(self, judge: Judge | None) -> Result:
        await self.measure()
        reefline = await self.with_proxy(None)
        return Result(
            name=self._source.name,
            kind=self._source.kind,
            windows={model: window.size if window else None for model, window in self._windows.items()},
            no_proxy=self._without_proxy(),
            compaction=self._with_compaction(),
            reefline=reefline,
            with_judge=await self.with_proxy(judge) if judge else None,
            notes=self._notes,
        )

    async def measure(self) -> None:
        """Reads the requests, and finds each model's window and how its provider counts."""
        source, asked = self._source, dict[Point, Turn]()
        clock = accumulate(source.steps, lambda now, step: step.time or now + _UNTIMED_GAP_S, initial=time.time())
        for step, when in reversed(list(zip(source.steps, list(clock)[1:], strict=True))):
            with suppress(*NOT_JSON):
                self._turns.append(await self._histories.measure(step, when))
        self._turns.reverse()
        for turn in self._turns:
            if earlier := next((asked[point] for point in back_from(turn.point.parent) if point in asked), None):
                self._earlier[turn.point] = earlier
            asked[turn.point] = turn
        shortened = doubts.shortened_on_the_way(self._turns, self._earlier)
        reported: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for turn in self._turns:
            reported[turn.step.model].append((turn.tokens, 0 if turn.point in shortened else turn.step.input))
        self._meters = {model: Meter.fitted(model, self._tokenizer.unit, pairs) for model, pairs in reported.items()}
        async with self._scratch() as (_, windows):
            self._windows = {model: await windows.wait_until_ready(_ROUTE, model, {}, _LOOKUP_S) for model in reported}
        self._notes += doubts.notes_on(self._histories.points.values(), bool(shortened), source.behind_reefline)
        if source.compactions:
            times = "once" if source.compactions == 1 else f"{source.compactions:,} times"
            self._notes.append(f"the client really compacted {times}, and every column starts afresh there")
        if unread := len(source.steps) - len(self._turns):
            self._notes.append(f"left out {unread} requests whose history Reefline cannot read, or the provider holds")

    async def with_proxy(self, judge: Judge | None) -> Figures:
        """May be called any number of times, after `measure`."""
        figures, cache, bodies = Figures(requests=len(self._turns)), Cache(), Bodies()
        reader = BodyReader(self._histories.messages)
        async with self._scratch() as (store, windows), AsyncExitStack() as stack:
            judge = judge or Judge(self._settings.but(judge="off"), store, quiet=True)
            pipeline = Pipeline(self._settings, store, windows, judge, TokenizerLoader(self._tokenizer))
            stack.push_async_callback(pipeline.close)
            for model in self._windows:
                await windows.wait_until_ready(_ROUTE, model, {}, _LOOKUP_S)
            for turn in self._turns:
                record = await self._play(turn, bodies.of(turn.step), pipeline, reader, cache, figures)
                await judge.drain()
                self._limits[turn.step] = Baseline.of(record)
                figures.over_window += record.status != 200
                figures.reliefs += record.outcome == "relieved"
                figures.failures += record.outcome == "failed"
                figures.judge_answers += record.judge.keep + record.judge.shorten if record.judge else 0
                self._advance()
        return figures

    async def _play(
        self, turn: Turn, body: bytes, pipeline: Pipeline, reader: BodyReader, cache: Cache, figures: Figures
    ) -> Record:
        step, clock, wire, limit = turn.step, _Clock(turn.time), WIRES[turn.step.dialect.name], self._ceiling(turn)
        tokens = self._meters[step.model].tokens

        async def send(request: Request) -> Reply:
            local, keys, sent = turn.tokens, _keys(turn), None
            if request.body is not body:
                sent = await reader.read(step.dialect, "", request.body)
                await sent.load(Counter(self._tokenizer, rule_for(step.model)))
                tally = sent.tallies.up_to[-1]
                local = turn.head.tokens + tally.text + tally.media
                keys = (link.content_hash for link in reversed(sent.links))
            if limit and tokens(local) > limit:
                words = step.dialect.overflow_wording.format(tokens=tokens(local), limit=limit)
                return Canned(Head(400, CIMultiDict(_JSON)), [dumps(step.dialect.error(400, words, overflow=True))])
            charged = bill(tokens(local), tokens(cache.use(turn, keys, local)), step.output)
            figures.charge(step.model, charged)
            figures.lose(self._uses.missing_from(sent, turn) if sent else [])
            usage = wire.usage(tokens(local), charged.cached, step.output)
            return Canned(Head(200, CIMultiDict(_JSON)), [dumps(usage)])

        headers = CIMultiDict(_JSON | {"User-Agent": self._source.user_agent})
        await pipeline.handle(Request("POST", _ROUTE, wire.path_for(step.model), headers, body), send, Sink(), clock)
        await pipeline.drain()
        return clock.record

    def _without_proxy(self) -> Figures:
        figures, cache = Figures(requests=len(self._turns)), Cache()
        for turn in self._turns:
            tokens, limit = self._meters[turn.step.model].tokens, self._ceiling(turn)
            cached = cache.use(turn, _keys(turn), turn.tokens)
            figures.charge(turn.step.model, bill(tokens(turn.tokens), tokens(cached), turn.step.output))
            figures.over_window += bool(limit and tokens(turn.tokens) > limit)
        return figures

    def _with_compaction(self) -> Figures:
        """It keeps what the user said and the newest steps, which also stand in for its summary."""
        figures, cache, largest = Figures(requests=len(self._turns)), Cache(), defaultdict[str, int](int)
        for turn in self._turns:
            model = turn.step.model
            largest[model] = max(largest[model], self._meters[model].tokens(turn.tokens))
        for turn in self._turns:
            model, meter, limit = turn.step.model, self._meters[turn.step.model], self._ceiling(turn)
            baseline = self._baseline(turn, largest[model])
            history, cached = meter.tokens(turn.tokens), meter.tokens(cache.use(turn, _keys(turn), turn.tokens))
            before = meter.tokens(self._earlier.get(turn.point, turn).tokens)
            if baseline.compactions(history) > baseline.compactions(before):
                figures.compactions += 1
                figures.charge(model, bill(baseline.size(before), baseline.size(min(cached, before)), SUMMARY_TOKENS))
            size, same = baseline.size(history), baseline.compactions(cached) == baseline.compactions(history)
            cached = baseline.size(cached) if same else min(cached, baseline.fixed, size)
            figures.charge(model, bill(size, cached, turn.step.output))
            figures.over_window += bool(limit and size > limit)
            if kept_from := min((history - size) / meter.ratio, turn.point.step_start):
                uses = self._uses.of(turn)
                figures.lose([use for use in uses if use.step_start is not None and use.step_start < kept_from])
        return figures

    def _baseline(self, turn: Turn, largest: int) -> Baseline:
        model, (known, usable, _) = turn.step.model, self._limits[turn.step]
        point = known if Baseline(known, usable).compacts else usable and int(usable * USUAL_COMPACTION)
        as_it_ran = model not in self._resized and not self._settings.policy("", model).compacts_at
        if point and as_it_ran and largest <= (usable or largest):
            point = max(point, largest)  # the log itself shows how far this client went without compacting
        return Baseline(point, usable, self._meters[model].tokens(turn.fixed))

    def _ceiling(self, turn: Turn) -> int | None:
        window = self._windows[turn.step.model]
        return window.ceiling(turn.head.output) if window else None

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[tuple[Store, Windows]]:
        with TemporaryDirectory(prefix="reefline-") as folder:
            async with opened(self._settings.but(state_dir=folder)) as store, aiohttp.ClientSession() as unused:
                windows = Windows(self._settings, store, unused)
                try:
                    yield store, windows
                finally:
                    await windows.close()


def _keys(turn: Turn) -> Iterator[bytes]:
    return (point.link.content_hash for point in back_from(turn.point))
