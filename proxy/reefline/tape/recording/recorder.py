"""Listens in on the pipeline's edges. The event loop only keeps references; one thread does the rest."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from reefline.errors import error_location
from reefline.formats.record import Record
from reefline.pipeline.core import Pipeline
from reefline.settings.model import Settings
from reefline.store.base import Archived, Store
from reefline.tape import lines
from reefline.tape.file import TapeFile
from reefline.tape.privacy import Scrubber
from reefline.tape.recording.watched_plans import Watched
from reefline.tape.recording.writer import CapturedReply, Writer
from reefline.tape.replay.routine import FIGURES, routine_fields
from reefline.transport.types import Client, Head, ReplayHook, Reply, Request, Send, UpstreamError
from reefline.wire.compression import readable_offer
from reefline.wire.tokens import BYTES, Tokenizer, TokenizerLoader

T = TypeVar("T")


class Counting(TokenizerLoader):
    """Remembers what the vocabulary counted, so that a replay needs none."""

    def __init__(self) -> None:
        self.counted: deque[tuple[str, int]] = deque()
        super().__init__()

    @property
    def tokenizer(self) -> Tokenizer:
        return self._ruler

    @tokenizer.setter
    def tokenizer(self, tokenizer: Tokenizer) -> None:
        def count_each(texts: Sequence[str]) -> list[int]:
            counts = tokenizer.count_each(texts)
            self.counted.extend(zip(texts, counts, strict=True))
            return counts

        self._ruler = tokenizer if tokenizer is BYTES else Tokenizer(tokenizer.unit, count_each)

    def drain(self) -> list[tuple[str, int]]:
        return [self.counted.popleft() for _ in range(len(self.counted))]


class Recorder:
    """The pipeline that it records must have been given its `store` and `vocabulary`."""

    def __init__(
        self, settings: Settings, store: Store, begin: Callable[[], TapeFile], fail: Callable[[str], None]
    ) -> None:
        self.settings, self._fail = settings, fail
        tokens = [settings.access_token or "", *settings.callers.values()]
        self.scrubber = Scrubber(settings.redact, tokens, settings.mask_secrets)
        self.writer = Writer(begin, self.scrubber, settings.max_body_mb << 20)
        self.store, self.tokenizers = Watched(store, self._inherit), Counting()
        self.written = 0
        self.unreached: dict[int, str] = {}
        """Why requests got no reply from the upstream, by their hashes. One that is answered on a retry goes again."""
        self.salt = ""
        """Set it to have the same requests give the same tape every time. Markers' ids are then made from it."""
        self._plans = {"": 0}
        self._numbers = itertools.count()
        self._thread = ThreadPoolExecutor(1, "tape")
        self._stopped = False

    def plan_number(self, id: str) -> int:
        return self._plans.setdefault(id, len(self._plans))

    def next_number(self) -> int:
        return next(self._numbers)

    async def handle(self, pipeline: Pipeline, number: int, request: Request, send: Send, client: Client) -> None:
        masks = self.settings.redact or self.settings.mask_secrets
        if masks and "br" in (offer := request.headers.get("Accept-Encoding", "")).replace("*", "br"):
            request.headers["Accept-Encoding"] = readable_offer(offer)
        if self.salt:
            await self.tokenizers.wait_until_ready()  # or chance would decide how the first requests are counted
        take = _ExchangeRecorder(self, number, request, send, client)
        try:
            await pipeline.handle(request, take.send, take, take)
        finally:
            written = take.finish()
        await asyncio.shield(asyncio.wrap_future(written))  # the client has its reply; a slow disk slows its next

    def later(self, job: Callable[[], object]) -> Future[None]:
        return self._thread.submit(self._attempt, job)

    def write(self, *entries: lines.Entry) -> None:
        self.writer.counts(self.tokenizers.drain())
        self.writer.write(*entries)
        self.written += sum(isinstance(entry, lines.Exchange) for entry in entries)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._close))
        self._thread.shutdown()

    def _close(self) -> None:
        try:
            self.writer.close()
        except OSError as error:
            self._stop(error)

    def _attempt(self, job: Callable[[], object]) -> None:
        if self._stopped:
            self.tokenizers.drain()
            return
        try:
            job()
        except Exception as error:  # whatever goes wrong with the tape, requests go on
            self._stop(error)

    def _stop(self, error: Exception) -> None:
        self._stopped = True
        cause = error.strerror if isinstance(error, OSError) else f"a fault in Reefline ({error_location(error)})"
        self._fail(f"Recording stopped after {self.written} exchanges, and requests go on unrecorded: {cause}")

    def _inherit(self, id: str, plan: bytes, originals: list[Archived]) -> None:
        self.later(partial(self.writer.inherited, id, plan, originals))


@dataclass(slots=True)
class _Sent:
    kept: lines.Attempt
    heard: CapturedReply | None = None


class _ExchangeRecorder(ReplayHook):
    """One exchange. It stands in for the client, and is the pipeline's hook."""

    def __init__(self, recorder: Recorder, number: int, request: Request, send: Send, client: Client) -> None:
        self._recorder, self._request, self._send, self._client = recorder, request, send, client
        self._began = time.perf_counter()
        self._sent: list[_Sent] = []
        self._heard: CapturedReply | None = None
        self._seen: dict[str, list[Any]] = {}
        route = recorder.settings.routes.get(request.route.name)
        self._exchange = lines.Exchange(
            number=number,
            time=round(time.time(), 3),
            ms=0,
            method=request.method,
            route=request.route.name,
            route_window=route.window if route else None,
            target="",
            caller=request.caller,
            headers=[],
            body=lines.Body(),
            unit=recorder.tokenizers.tokenizer.unit,
        )

    def record_or_replay(self, name: str, value: T, kind: Any = None) -> T:
        if name == "salt" and self._recorder.salt:
            value = cast(T, self._recorder.salt)
        if name == "scale":
            self._exchange.unit = self._recorder.tokenizers.tokenizer.unit
        if name != "time":  # a replay is journalled when it happens
            self._seen.setdefault(name, []).append(value)
        return value

    def done(self, record: Record) -> None:
        figures = lines.Figures(self._exchange.number, **{name: getattr(record, name) for name in FIGURES})
        figures.seen, figures.plan = self._seen, self._recorder.plan_number(record.plan)
        if not (self._sent and self._sent[-1].kept.error):
            self._recorder.later(partial(self._write_figures, figures, routine_fields(record)))

    async def send(self, request: Request) -> Reply:
        self._sent.append(sent := _Sent(lines.Attempt([], lines.Body())))
        self._recorder.later(partial(self._keep_forwarded, request, sent.kept))  # while the provider is thinking
        try:
            reply = await self._send(request)
        except UpstreamError as error:
            sent.kept.error = str(error)
            raise
        sent.heard = CapturedReply(reply.head)
        return _Overheard(reply, sent.heard, self._ms)

    async def begin(self, head: Head) -> None:
        self._heard = CapturedReply(head)
        await self._client.begin(head)

    async def write(self, chunk: bytes) -> None:
        assert self._heard
        self._heard.chunks.append((self._ms(), chunk))
        await self._client.write(chunk)

    async def end(self) -> None:
        assert self._heard
        self._heard.ending = "complete"
        await self._client.end()

    def abort(self) -> None:
        assert self._heard
        self._heard.ending = "broken"
        self._client.abort()

    def finish(self) -> Future[None]:
        self._exchange.ms, self._exchange.seen, self._seen = self._ms(), self._seen, {}
        return self._recorder.later(partial(self._write, self._recorder.store.news()))

    def _write_figures(self, figures: lines.Figures, journal: dict[str, Any]) -> None:
        scrub = self._recorder.scrubber.text
        figures.journal = {name: scrub(value) if isinstance(value, str) else value for name, value in journal.items()}
        self._recorder.write(figures)

    def _keep_received(self) -> None:
        exchange = self._exchange
        if not exchange.target:
            exchange.headers, exchange.body = self._recorder.writer.request(self._request)
            exchange.target = self._recorder.scrubber.target(self._request.target) or "/"

    def _keep_forwarded(self, request: Request, attempt: lines.Attempt) -> None:
        self._keep_received()
        received = self._exchange.headers, self._exchange.body
        attempt.headers, attempt.body = received if request is self._request else self._recorder.writer.request(request)

    def _write(self, news: list[lines.Inherited]) -> None:
        unreached, key = self._recorder.unreached, hash((self._request.target, self._request.body))
        if self._sent and (error := self._sent[-1].kept.error):  # what the client got is not a provider's reply
            unreached[key] = self._recorder.scrubber.text(error)
            self._recorder.writer.hold(news)
            return
        unreached.pop(key, None)
        self._keep_received()
        exchange, writer, heard = self._exchange, self._recorder.writer, self._heard
        for sent in self._sent:
            if sent.heard and not (heard and sent is self._sent[-1] and _is_relayed(sent.heard, heard)):
                sent.kept.reply = writer.reply(sent.heard)
            exchange.attempts.append(sent.kept)
        exchange.reply = writer.reply(heard) if heard else None
        self._recorder.write(*news, exchange)

    def _ms(self) -> int:
        return round((time.perf_counter() - self._began) * 1000)


def _is_relayed(upstreams: CapturedReply, clients: CapturedReply) -> bool:
    """Whether the client got this reply, or as much of it as it stayed for."""
    sent, got = (b"".join(chunk for _, chunk in reply.chunks) for reply in (upstreams, clients))
    return upstreams.head.status == clients.head.status and sent.startswith(got)


class _Overheard:
    def __init__(self, reply: Reply, heard: CapturedReply, ms: Callable[[], int]) -> None:
        self._reply, self._heard, self._ms = reply, heard, ms
        self.head = reply.head

    async def read(self) -> bytes:
        try:
            chunk = await self._reply.read()
        except UpstreamError:
            self._heard.ending = "broken"
            raise
        if chunk:
            self._heard.chunks.append((self._ms(), chunk))
        else:
            self._heard.ending = "complete"
        return chunk

    def close(self) -> None:
        self._reply.close()
