"""Answers requests from a tape."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

import aiohttp

from reefline._util.terminal import printable
from reefline.journal.writer import Journal
from reefline.pipeline import error_replies
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline.tape.bodies import Parts, plain, split
from reefline.tape.matching.index import Matcher
from reefline.tape.privacy import Scrubber
from reefline.tape.reading import Recorded, Run, Tape
from reefline.tape.replay.rerun import ReplayPipeline, chunks_of, head_of
from reefline.transport.types import Client, Request, give, record_of
from reefline.wire.dialects import endpoint_of

_INLINE_BYTES = 1 << 20
_LINGER_S = 1.0
"""How long a client that left the recording early is given to do so again."""


class Asked(NamedTuple):
    route: str
    target: str
    parts: Parts


class Player:
    def __init__(
        self,
        tape: Tape,
        settings: Settings,
        store: Store,
        session: aiohttp.ClientSession,
        journal: Journal,
        fail: Callable[[str], None],
    ) -> None:
        self._tape, self._settings, self._journal, self._fail = tape, settings, journal, fail
        self._matcher = Matcher(tape, settings)
        self._routes = {recorded.exchange.route for recorded in tape.exchanges}
        self._stages: dict[Run, ReplayPipeline] = {
            run: ReplayPipeline(settings, run, store, session, journal) for run in tape.runs
        }
        self._turn = asyncio.Lock()
        self.played: set[Recorded] = set()

    async def handle(self, request: Request, client: Client) -> bool:
        """Return whether the client was answered. It is not if the request is a miss that may be recorded."""
        began = time.perf_counter()
        async with self._turn:
            if len(request.body) > _INLINE_BYTES:
                recorded = await asyncio.to_thread(self._take, request)
            else:
                recorded = self._take(request)
            if not recorded:
                if self._settings.record_misses:
                    return False
                fault = await asyncio.to_thread(self._explain, request)
                record = record_of(request)
                record.status, record.reason, record.bytes_out = 400, "tape-miss", 0
                self._journal.add(record)
        if recorded:
            fault, refusal = await self._stages[recorded.run].rerun(recorded)
            if not fault:
                await (give(client, refusal) if refusal else self._play(recorded, client, began))
                return True
            fault = f"Strict replay of {recorded} on {self._tape.path.name} failed: {fault}"
        self._fail(fault := printable(fault))
        head, body = error_replies.error(error_replies.dialect_for(request), 400, fault)
        head.headers["x-should-retry"] = "false"
        await give(client, (head, body))
        return True

    def unplayed(self) -> list[Recorded]:
        """Whether a request that was given up on is made at all is down to timing, so those don't count."""
        return [each for each in self._tape.exchanges if each not in self.played and each.exchange.reply]

    async def close(self) -> None:
        for stage in self._stages.values():
            await stage.close()

    def _asked(self, request: Request) -> Asked:
        """A named route of the recording is known by its name, even if today's settings lack it."""
        parts = split(plain(request, self._settings.max_body_mb << 20).body)
        name, slash, rest = request.target[1:].partition("/")
        if name in self._routes and request.route.name not in self._settings.routes:
            return Asked(name, slash + rest or "/", parts)
        return Asked(request.route.name, request.target or "/", parts)

    def _take(self, request: Request) -> Recorded | None:
        asked, endpoint = self._asked(request), endpoint_of(request.path)
        found: list[Recorded] = []
        for found in self._matcher.candidates(request.method, asked.target, asked.parts):
            if waiting := [each for each in found if each not in self.played]:
                self.played.add(recorded := next((e for e in waiting if e.exchange.route == asked.route), waiting[0]))
                return recorded
        repeatable = request.method in ("GET", "HEAD") or (endpoint and endpoint.counting)
        return found[-1] if found and repeatable else None

    def _explain(self, request: Request) -> str:
        scrubber = Scrubber(self._settings.redact)
        scrubber.learn(request)
        _, target, parts = self._asked(request)
        parts = Parts(*([scrubber.body(piece) for piece in pieces] for pieces in parts))
        opening = f"No recording on {self._tape.path.name} matches {request.method} {scrubber.target(target)}."
        if not self._tape.exchanges:
            return f"{opening} The tape is empty."
        nearest, difference = self._matcher.nearest(request.method, scrubber.target(target), parts, self.played)
        if not difference:
            return f"{opening} It was recorded as exchange {nearest.number}, but that has already been played."
        return (
            f"{opening} The nearest is exchange {nearest.number}, and the first difference is at "
            f"{difference.describe('the tape', 'this request')}. "
            "Record again, add it with --record-misses, or ignore the difference with --match-ignore."
        )

    async def _play(self, recorded: Recorded, client: Client, began: float) -> None:
        async def until(ms: int) -> None:
            if self._settings.pace == "recorded":
                await asyncio.sleep(began + ms / 1000 - time.perf_counter())

        if reply := recorded.exchange.reply:
            for n, (ms, chunk) in enumerate(chunks_of(reply)):
                await until(ms)
                if n == 0:
                    await client.begin(head_of(reply))
                await client.write(chunk)
        await until(recorded.exchange.ms)
        if reply and reply.ending == "complete":
            await client.end()
            return
        if not reply or reply.ending == "left":
            await asyncio.sleep(_LINGER_S)
        client.abort()
