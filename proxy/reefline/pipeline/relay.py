"""Moves a reply from the upstream to the client, holding back its opening for as long as it may become a refusal."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from reefline.formats.record import Timings, Usage
from reefline.pipeline.faults import Faults
from reefline.pipeline.outgoing import Outgoing
from reefline.transport.types import Answer, Client, Head, Reply, Send, UpstreamError, give
from reefline.wire.dialects import Dialect
from reefline.wire.overflow import Overflow
from reefline.wire.reply_filter import UsageFilter
from reefline.wire.reply_reader import ReplyReader

T = TypeVar("T")
HOLD_S = 10.0
REQUEST_HEADER = "X-Reefline-Request"


class Relay:
    def __init__(self, send: Send, client: Client, dialect: Dialect | None, request_id: str, faults: Faults) -> None:
        self._send, self._client, self._dialect, self._id, self._faults = send, client, dialect, request_id, faults
        self._began = time.perf_counter()
        self._reply: Reply | None = None
        self._reader: ReplyReader | None = None
        self._held: list[bytes] = []
        self.sent: Outgoing | None = None
        self.broken: UpstreamError | None = None
        self.timings = Timings()
        self.status_given = 499
        """What the client got."""

    async def open(self, sent: Outgoing, hold: bool) -> None:
        """Raises `UpstreamError` if no reply begins."""
        self.timings.prepare = self.timings.prepare or self._elapsed_ms()
        if self._reply:
            self._reply.close()
        self.sent, self._held, self.broken, self._reader, self._reply = sent, [], None, None, None
        self._reply = reply = await self._send(sent.request)
        if self._dialect:
            with self._faults.failing_open("reading the reply"):
                self._reader = ReplyReader(self._dialect, reply.head)
        if hold:
            with suppress(TimeoutError):
                async with asyncio.timeout(HOLD_S):
                    while self._reader and self._reader.undecided:
                        self._held.append(await self._read(reply))

    @property
    def status(self) -> int:
        """The upstream's, or 0."""
        return self._reply.head.status if self._reply else 0

    def is_served(self) -> bool:
        return 200 <= self.status < 300 and not self.complaint() and not self.refusal()

    def refusal(self) -> Overflow | None:
        """Any objection that may be about size."""
        return self._ask(ReplyReader.refusal, None)

    def overflow(self) -> Overflow | None:
        """An objection that a smaller input would surely cure."""
        return self._ask(ReplyReader.overflow, None)

    def complaint(self) -> bytes:
        return self._ask(ReplyReader.complaint, b"")

    def figures(self) -> tuple[Usage | None, int]:
        """The reported usage, and how many thinking blocks the provider says that it dropped."""
        self._ask(ReplyReader.end, None)
        return self._ask(ReplyReader.figures, None) or (None, 0)

    def is_usage_summed(self) -> bool:
        return self._ask(ReplyReader.summed, False)

    async def release(self) -> None:
        """Give the client the reply as it comes, less any usage that only Reefline asked for."""
        reply, client = self._reply, self._client
        assert reply and self.sent
        without_usage = UsageFilter(reply.head) if "usage" in self.sent.asked_for else None
        await client.begin(self._named(without_usage.head if without_usage else reply.head))
        chunk, self._held = b"".join(self._held), []
        await client.write(without_usage.feed(chunk) if without_usage and chunk else chunk)
        while chunk := await self._read(reply):
            await client.write(without_usage.feed(chunk) if without_usage else chunk)
        if without_usage:
            await client.write(without_usage.end())
        if self.broken:
            client.abort()
        else:
            await client.end()

    async def answer(self, answer: Answer) -> None:
        await give(self._client, (self._named(answer[0]), answer[1]))

    def close(self) -> None:
        self.timings.total = self._elapsed_ms()
        if self._reply:
            self._reply.close()

    def _named(self, head: Head) -> Head:
        self.status_given, self.timings.first_byte = head.status, self._elapsed_ms()
        headers = head.headers.copy()
        headers[REQUEST_HEADER] = self._id
        return head._replace(headers=headers)

    async def _read(self, reply: Reply) -> bytes:
        try:
            chunk = b"" if self.broken else await reply.read()
        except UpstreamError as error:
            self.broken, chunk = error, b""
        self._ask(lambda reader: reader.feed(chunk) if chunk else reader.end(), None)
        return chunk

    def _ask(self, question: Callable[[ReplyReader], T], otherwise: T) -> T:
        """A reader that fails is dropped, and the reply goes on unread."""
        if self._reader:
            with self._faults.failing_open("reading the reply"):
                return question(self._reader)
            self._reader = None
        return otherwise

    def _elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._began) * 1000, 2)
