"""Runs a recorded request through the pipeline again, with the tape in the place of all that it depended on."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import aiohttp
import msgspec
from multidict import CIMultiDict

from reefline.formats.record import Record
from reefline.journal.writer import Journal
from reefline.judge import Judge
from reefline.pipeline import error_replies
from reefline.pipeline.core import Pipeline
from reefline.settings.model import NamedRoute, Settings
from reefline.sizing.windows import Window, Windows
from reefline.store.base import Store
from reefline.tape import lines
from reefline.tape.matching.difference import between_bodies
from reefline.tape.offline import Canned, Sink
from reefline.tape.privacy import ANY_MASK
from reefline.tape.reading import Recorded, Run
from reefline.tape.recorded_settings import as_recorded, for_replay, recording_of
from reefline.tape.recording.writer import count_key
from reefline.tape.replay.routine import routine_record
from reefline.tape.replay.sandbox import Sandboxed
from reefline.transport.routes import Route
from reefline.transport.types import Answer, Head, ReplayHook, Reply, Request, UpstreamError
from reefline.wire.tokens import BYTES, Tokenizer, TokenizerLoader

T = TypeVar("T")

_ANY_WINDOW = 1 << 40  # keeps `Windows` from looking for one: the tape supplies it


class Rerun(NamedTuple):
    id: str
    """Of its record in the journal."""
    fault: str = ""
    """How strict mode fails, if it does."""
    refusal: Answer | None = None
    """What today's window calls for, if the tape has none."""


class ReplayPipeline:
    """A pipeline for the exchanges of one run."""

    def __init__(
        self, today: Settings, run: Run, store: Store, session: aiohttp.ClientSession, journal: Journal
    ) -> None:
        self._run, self._strict = run, today.strict
        self.uncompared: list[int] = []
        """The exchanges whose forwarded bytes strict mode could not check."""
        self._then = as_recorded(today, run.recording)
        self._settings = settings = for_replay(today, run.recording).but(judge="off", record_misses=False)
        self._is_as_recorded = not self._strict and recording_of(settings).settings == run.recording.settings
        self._plans = {0: ""}
        own = Sandboxed(store, run.inherited)
        sandbox = replace(store, plans=own, values=own)
        self._windows = Windows(settings.but(window=_ANY_WINDOW, models={}), sandbox, session)
        self._tokenizers = TokenizerLoader()
        self._pipeline = Pipeline(settings, sandbox, self._windows, Judge(settings, sandbox, True), self._tokenizers)
        self._pipeline.journal = journal

    async def rerun(self, recorded: Recorded, live: Request) -> Rerun:
        if record := self._routine(recorded, live):
            self._pipeline.journal.add(record)
            return Rerun(record.id)
        unit, sink = recorded.exchange.unit, Sink()
        self._tokenizers.tokenizer = BYTES if unit == BYTES.unit else Tokenizer.one_by_one(unit, self._count)
        request, script = recorded.request(), _Script(recorded, self._strict)
        resized = self._resize(recorded, script.seen)
        await self._pipeline.handle(request, script.send, sink, script)
        record = await script.record
        if recorded.figures and recorded.figures.plan:
            self._plans[recorded.figures.plan] = record.plan
        self.uncompared += [] if script.compared else [recorded.number]
        expected = len(recorded.exchange.attempts)
        if self._strict and script.sent < expected and recorded.exchange.reply:
            script.fault = script.fault or f"the tape forwards it {expected} times, and today's rules {script.sent}"
        return Rerun(record.id, script.fault, sink.answer if resized and expected and not script.sent else None)

    async def close(self) -> None:
        await self._pipeline.close()
        await self._windows.close()

    def _routine(self, recorded: Recorded, live: Request) -> Record | None:
        """Under the tape's own settings, only a request at which a plan was made has to be worked through again."""
        exchange, figures = recorded.exchange, recorded.figures
        if not (self._is_as_recorded and figures and figures.journal and figures.plan in self._plans):
            return None
        request = live._replace(route=Route(exchange.route, ""), target=exchange.target, caller=exchange.caller)
        return routine_record(request, figures, self._plans[figures.plan])

    def _count(self, text: str) -> int:
        """Text that the recording never counted can only come of other rules or settings."""
        known = self._run.counts.get(count_key(text))
        return round(BYTES.count(text) * 0.75) if known is None else known

    def _resize(self, recorded: Recorded, seen: dict[str, list[Any]]) -> bool:
        """Put today's window in the place of the recorded one, if the settings now name another."""
        exchange, model = recorded.exchange, recorded.figures.model if recorded.figures else ""
        routes = {exchange.route: NamedRoute("", exchange.route_window)}
        then = self._then.but(routes=routes).policy(exchange.route, model).window
        todays = self._settings.routes if self._strict else {}
        now = self._settings.but(routes=routes | todays).policy(exchange.route, model).window
        if now != then:
            source = "flag" if "window" in self._settings.explicit else "config"
            learned = [each for each in seen.get("window", ())[1:] if each and (each["size"] or 0) < (now or 0)]
            seen["window"] = [Window(now, source, authoritative=True) if now else None, *learned]
        return now != then


class _Script(ReplayHook):
    def __init__(self, recorded: Recorded, strict: bool) -> None:
        self._recorded, self._strict = recorded, strict
        late = recorded.figures.seen if recorded.figures else {}
        early = recorded.exchange.seen
        self.seen = {name: early.get(name, []) + late.get(name, []) for name in early | late}
        self.sent, self.fault, self.compared = 0, "", True
        self.record = asyncio.Future[Record]()

    def record_or_replay(self, name: str, value: T, kind: Any = None) -> T:
        if not (values := self.seen.get(name)):
            return value
        recorded = values.pop(0) if len(values) > 1 else values[0]
        with suppress(msgspec.ValidationError):
            return cast(T, msgspec.convert(recorded, kind or type(value)))
        return value

    def done(self, record: Record) -> None:
        if not self.record.cancelled():  # the client may have left
            self.record.set_result(record)

    async def send(self, request: Request) -> Reply:
        exchange, self.sent = self._recorded.exchange, self.sent + 1
        if self._strict:
            self.fault = self.fault or self._compare(request)
        if self.fault:
            head, body = error_replies.error(error_replies.dialect_for(request), 400, "strict replay failed")
            return Canned(head, [body])
        attempt = exchange.attempts[min(self.sent, len(exchange.attempts)) - 1] if exchange.attempts else None
        if attempt and attempt.error:
            raise UpstreamError(attempt.error)
        if not (reply := (attempt and attempt.reply) or exchange.reply):
            return Canned(Head(499, CIMultiDict()), [])
        return Canned(head_of(reply), [chunk for _, chunk in chunks_of(reply)], reply.ending == "broken")

    def _compare(self, request: Request) -> str:
        exchange = self._recorded.exchange
        if self.sent > len(exchange.attempts):
            said = f"the tape forwards it {len(exchange.attempts)} times, and today's rules once more"
            return said if exchange.reply else ""
        attempt = exchange.attempts[self.sent - 1]
        taped = self._recorded.run.parts(attempt.body).join()
        # Cuts were made in the text before it was masked, so they cannot come out the same.
        if taped != request.body and ANY_MASK.search(self._recorded.parts().join().decode(errors="replace")):
            self.compared = False
            return ""
        found = between_bodies(taped, request.body)
        return f"today's rules would forward other bytes, at {found.describe('the tape', 'today')}" if found else ""


def head_of(reply: lines.Reply) -> Head:
    return Head(reply.status, CIMultiDict(reply.headers), reply.reason)


def chunks_of(reply: lines.Reply) -> Iterator[tuple[int, bytes]]:
    """The last chunk takes whatever is left, so that a body edited by hand stays whole."""
    body, start = lines.unpack(reply.body), 0
    *chunks, (last_ms, _) = reply.chunks or [(0, 0)]
    for ms, size in chunks:
        yield ms, body[start : start + size]
        start += size
    yield last_ms, body[start:]
