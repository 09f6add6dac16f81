"""Answers requests from a tape."""

import asyncio
import time
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import aiohttp

from reefline._util.terminal import printable
from reefline.journal.writer import Journal
from reefline.pipeline import error_replies
from reefline.pipeline.relay import REQUEST_HEADER
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline.tape.bodies import Parts, plain, split
from reefline.tape.lines import Reply
from reefline.tape.matching.alignment import SECRET, Pair
from reefline.tape.matching.index import Match, Matcher, comparer_for
from reefline.tape.matching.mapping import mapped, mapping_of
from reefline.tape.matching.volatile import FOLDER
from reefline.tape.privacy import Scrubber
from reefline.tape.reading import Recorded, Run, Tape
from reefline.tape.replay.notes import LooseMatches
from reefline.tape.replay.rerun import ReplayPipeline, chunks_of, head_of
from reefline.transport.types import Client, Request, give, record_of
from reefline.wire.dialects import endpoint_of

_INLINE_BYTES = 1 << 20
_LINGER_S = 1.0
"""How long a client that left the recording early is given to do so again."""


@dataclass(slots=True)
class Caller:
    """What differs between the command line and a test runner. Set it before the first request."""

    after_miss: str = "Record again, add it with --record-misses, or ignore the difference with --match-ignore."
    after_strict: str = "Record again with --record and --overwrite, or replay without --strict."
    temp_folders: Sequence[str] = ()


class _Asked(NamedTuple):
    route: str
    target: str
    body: bytes


class Player:
    def __init__(
        self,
        tape: Tape,
        settings: Settings,
        store: Store,
        session: aiohttp.ClientSession,
        journal: Journal,
        fail: Callable[[str], None],
        caller: Caller,
    ) -> None:
        self._tape, self._settings, self._journal, self._fail, self._caller = tape, settings, journal, fail, caller
        paths = {recorded.exchange.target[1:].partition("/")[0] for recorded in tape.exchanges}
        self._routes = {recorded.exchange.route for recorded in tape.exchanges} - paths
        self._stages: dict[Run, ReplayPipeline] = {
            run: ReplayPipeline(settings, run, store, session, journal) for run in tape.runs
        }
        self._turn = asyncio.Lock()
        self._scrubber = Scrubber(settings.redact, recognise=True)
        self._lasting: dict[Run, dict[str, Pair]] = {run: {} for run in tape.runs}
        self._given: set[Pair] = set()
        self.played: set[Recorded] = set()
        self.loose = LooseMatches(self._scrubber)

    async def handle(self, request: Request, client: Client, taken: Callable[[Recorded], None]) -> bool:
        """Return whether the client was answered. It is not if the request is a miss that may be recorded."""
        began = time.perf_counter()
        async with self._turn:
            is_large = len(request.body) > _INLINE_BYTES
            found = await asyncio.to_thread(self._take, request) if is_large else self._take(request)
            if not found:
                if self._settings.record_misses:
                    return False
                fault = await asyncio.to_thread(self._explain, request)
                record = record_of(request)
                record.status, record.reason, record.bytes_out = 400, "tape-miss", 0
                self._journal.add(record)
                id = record.id
        if found:
            recorded, reply = found
            taken(recorded)
            id, fault, refusal = await self._stages[recorded.run].rerun(recorded, request)
            if not fault:
                await (give(client, refusal) if refusal else self._play(reply, id, recorded.exchange.ms, client, began))
                return True
            fault = (
                f"Strict replay of {recorded} on {self._tape.path.name} failed: {fault}. {self._caller.after_strict}"
            )
        self._fail(fault := printable(fault))
        head, body = error_replies.error(error_replies.dialect_for(request), 400, fault)
        head.headers.update({"x-should-retry": "false", REQUEST_HEADER: id})
        await give(client, (head, body))
        return True

    def unplayed(self) -> list[Recorded]:
        """Whether a request that was given up on is made at all is down to timing, so those don't count."""
        return [each for each in self._tape.exchanges if each not in self.played and each.exchange.reply]

    def notes(self) -> list[str]:
        numbers = ", ".join(str(number) for stage in self._stages.values() for number in stage.uncompared)
        unchecked = f"Strict replay could not check how these exchanges are shortened, as they hold masks: {numbers}"
        return self.loose.lines() + ([unchecked] if numbers else [])

    async def close(self) -> None:
        for stage in self._stages.values():
            await stage.close()

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._tape, comparer_for([self._tape], self._settings, self._caller.temp_folders))

    def _asked(self, request: Request) -> _Asked:
        """A named route of the recording is known by its name, even if today's settings lack it."""
        body = plain(request, self._settings.max_body_mb << 20).body
        name, slash, rest = request.target[1:].partition("/")
        if name in self._routes and request.route.name not in self._settings.routes:
            return _Asked(name, slash + rest or "/", body)
        return _Asked(request.route.name, request.target or "/", body)

    def _take(self, request: Request) -> tuple[Recorded, Reply | None] | None:
        """The request's recording, and its reply with today's values in it."""
        asked, endpoint = self._asked(request), endpoint_of(request.path)
        match = self._first(self._matches(request.method, asked, self.played), asked.route)
        if not match and (request.method in ("GET", "HEAD") or (endpoint and endpoint.counting)):  # it may be repeated
            match = max(self._matches(request.method, asked, ()), key=_closest_and_latest, default=None)
        if not match:
            return None
        recorded, loosened = match
        self.played.add(recorded)
        if loosened:
            self._scrubber.learn(request)
            self.loose.add(recorded.number, loosened)
        # Where the provider holds the history, only the first request names a folder, and any reply may.
        lasting, mapping = self._lasting[recorded.run], mapping_of(each.pair for each in loosened)
        lasting |= {old: pair for old, pair in mapping.items() if pair.kind in (FOLDER, SECRET)}
        if reply := recorded.exchange.reply:
            reply, used = mapped(reply, lasting | mapping, asked.body)
            self._given |= used
        return recorded, reply

    def _matches(self, method: str, asked: _Asked, played: Container[Recorded]) -> Iterator[Match]:
        yield from self._matcher.identical(method, asked.target, asked.body, played)
        shape = self._matcher.canonical.shape(method, asked.target, split(asked.body))
        yield from self._matcher.alike(shape, played, self._given)

    def _first(self, matches: Iterator[Match], route: str) -> Match | None:
        """Of equal requests to several routes, the one to this route."""
        if not (first := next(matches, None)) or route not in self._routes:
            return first
        return next((each for each in chain([first], matches) if each.recorded.exchange.route == route), first)

    def _explain(self, request: Request) -> str:
        (scrubber := self._scrubber).learn(request)
        _, target, body = self._asked(request)
        opening = f"No recording on {self._tape.path.name} matches {request.method} {scrubber.target(target)}."
        if not self._tape.exchanges:
            return f"{opening} The tape is empty. {self._caller.after_miss}"
        parts = Parts(*([scrubber.body(piece) for piece in pieces] for pieces in split(body)))
        shape = self._matcher.canonical.shape(request.method, scrubber.target(target), parts)
        nearest, difference = self._matcher.nearest(shape, self.played, self._given)
        if not difference:
            return f"{opening} It was recorded as exchange {nearest.number}, but that has already been played."
        return (
            f"{opening} The nearest is exchange {nearest.number}, and the first difference is at "
            f"{difference.describe('the tape', 'this request')}. {self._caller.after_miss}"
        )

    async def _play(self, reply: Reply | None, id: str, total_ms: int, client: Client, began: float) -> None:
        async def until(ms: int) -> None:
            if self._settings.pace == "recorded":
                await asyncio.sleep(began + ms / 1000 - time.perf_counter())

        if reply:
            for n, (ms, chunk) in enumerate(chunks_of(reply)):
                await until(ms)
                if n == 0:
                    (head := head_of(reply)).headers[REQUEST_HEADER] = id
                    await client.begin(head)
                await client.write(chunk)
        await until(total_ms)
        if reply and reply.ending == "complete":
            await client.end()
            return
        if not reply or reply.ending == "left":
            await asyncio.sleep(_LINGER_S)
        client.abort()


def _closest_and_latest(match: Match) -> tuple[bool, int]:
    return not match.loosened, match.recorded.number
