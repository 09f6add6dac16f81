"""Moves a reply from the upstream to the client, holding back its opening for as long as it may become a refusal."""

import asyncio
import time
from contextlib import suppress

from reefline.formats.record import Record
from reefline.transport.types import Answer, Client, Reply, Request, Send, UpstreamError, give
from reefline.wire.dialects import Endpoint
from reefline.wire.overflow import Overflow
from reefline.wire.reply_reader import ReplyReader

HOLD_S = 10.0


class Relay:
    def __init__(self, send: Send, client: Client, record: Record, endpoint: Endpoint | None) -> None:
        self._send, self._client, self._record = send, client, record
        self._dialect = endpoint.dialect if endpoint else None
        self._began = time.perf_counter()
        self._sent: Request | None = None
        self._reply: Reply | None = None
        self._watcher: ReplyReader | None = None
        self._held: list[bytes] = []
        self._broken: UpstreamError | None = None

    async def open(self, request: Request, hold: bool) -> None:
        """Send a request, unless it was the last one sent. Raises `UpstreamError` if no reply begins."""
        if request is self._sent:
            return
        self._sent, timings = request, self._record.timings
        timings.prepare = timings.prepare or self._elapsed_ms()
        if self._reply:
            self._reply.close()
        self._held, self._broken, self._watcher = [], None, None
        self._reply = reply = await self._send(request)
        self._watcher = watcher = ReplyReader(self._dialect, reply.head) if self._dialect else None
        if hold and watcher:
            with suppress(TimeoutError):
                async with asyncio.timeout(HOLD_S):
                    while watcher.undecided and (chunk := await self._read(reply)):
                        self._held.append(chunk)
                        watcher.feed(chunk)
                    if watcher.undecided:
                        watcher.end()

    def overflow(self) -> Overflow | None:
        return self._watcher.overflow() if self._watcher else None

    def complaint(self) -> bytes:
        return self._watcher.complaint() if self._watcher else b""

    async def release(self) -> None:
        """Give the client the reply, unchanged, as it comes."""
        reply, client = self._reply, self._client
        assert reply
        self._record.status, self._record.timings.first_byte = reply.head.status, self._elapsed_ms()
        await client.begin(reply.head)
        await client.write(b"".join(self._held))
        self._held = []
        while chunk := await self._read(reply):
            if self._watcher:
                self._watcher.feed(chunk)
            await client.write(chunk)
        if self._broken:
            self._record.warnings.append(str(self._broken))
            client.abort()
        else:
            await client.end()

    async def answer(self, answer: Answer) -> None:
        self._record.status, self._record.timings.first_byte = answer[0].status, self._elapsed_ms()
        await give(self._client, answer)

    def close(self) -> None:
        self._record.timings.total = self._elapsed_ms()
        if self._reply:
            self._reply.close()

    def report(self) -> None:
        """Put the provider's figures in the record."""
        if self._watcher:
            self._watcher.end()
            self._record.usage, dropped = self._watcher.figures()
            self._record.thinking_dropped += dropped

    async def _read(self, reply: Reply) -> bytes:
        try:
            return b"" if self._broken else await reply.read()
        except UpstreamError as error:
            self._broken = error
            return b""

    def _elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._began) * 1000, 2)
