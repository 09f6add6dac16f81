"""Keeps a judge going, and knows at every moment whether it is worth waiting for.

    loading -> ready <-> failed

Only a first load is waited for. After a fault the judge stays `failed` until it has passed the readiness check again,
in the background, after a pause that doubles for as long as no real question is answered.
"""

import asyncio
import logging
import time
from typing import Literal

from reefline.judge.errors import Capped, JudgeError, TooLong, Unavailable
from reefline.judge.sources import Progress, Source
from reefline.judge.systemone.client import Client
from reefline_rules.judging import Question

log = logging.getLogger("reefline")

State = Literal["loading", "ready", "failed"]

FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 300.0
_STRIKES = 3  # unusable answers in a row
_PROGRESS_EVERY_S = 3.0


class Supervisor:
    """With `quiet`, it logs nothing. `progress` is told how a download is going, in place of the log.

    `check_every_s` is for a judge that only other processes ask, whose faults would otherwise go unseen here.
    """

    def __init__(
        self, source: Source, quiet: bool, progress: Progress | None = None, check_every_s: float | None = None
    ) -> None:
        self.source = source
        self.state: State = "loading"
        self.detail = ""
        self.latency_ms: float | None = None
        self.started = asyncio.Event()
        """Set once the first load has ended, either way."""
        self.ready = asyncio.Event()
        self.wanted = asyncio.Event()
        """Set when there are questions."""
        self.down: asyncio.Future[None] | None = None
        """Done when this spell of readiness ends."""
        self._quiet, self._check_every_s = quiet, check_every_s
        self._show_progress = progress or (lambda words: self._say(logging.INFO, f"Judge: {words}"))
        self._next_progress = 0.0
        self._client: Client | None = None
        self._strikes = 0
        self._pause = FIRST_PAUSE_S
        self._retry_at = 0.0

    async def run(self) -> None:
        while True:
            try:
                await self.source.run(self._use, self._progress)
            except Exception as error:
                self.fail(explained(error))
            await self._rest()

    async def rank(self, question: Question) -> float:
        """Raises `JudgeError` and nothing else."""
        client = self._client
        if not client:
            raise Unavailable(self.detail)
        try:
            keep = await client.rank(question)
        except (TooLong, Capped):
            raise
        except Exception as cause:
            error = explained(cause)
            self._strikes += 1
            if isinstance(error, Unavailable) or self._strikes >= _STRIKES:
                self.fail(error)
            raise error from None
        self._strikes, self._pause, self.latency_ms = 0, FIRST_PAUSE_S, client.latency_ms
        return keep

    def fail(self, error: JudgeError) -> None:
        if (self.state, self.detail) != ("failed", str(error)):
            self._say(logging.WARNING, f"Judge: {error}. The rules go on alone.")
        self.state, self.detail, self._client = "failed", str(error), None
        if isinstance(error, Unavailable):
            self._retry_at = max(self._retry_at, time.monotonic() + error.retry_after)
        self.ready.clear()
        self.wanted.clear()
        self.started.set()
        if self.down and not self.down.done():
            self.down.set_result(None)

    def stop(self) -> None:
        """Release whoever is waiting."""
        self._quiet = True
        self.fail(Unavailable("the judge was shut down"))

    async def _use(self, client: Client) -> None:
        """A failed check ends this, and with it a local child: one that hangs is replaced."""
        while True:
            await client.check()
            self.state, self.detail, self.latency_ms = "ready", "", client.latency_ms
            self._client, self._strikes = client, 0
            self.down = asyncio.get_running_loop().create_future()
            self.ready.set()
            self.started.set()
            self._say(logging.INFO, f"Judge: ready, and answered in {client.latency_ms:.0f} ms")
            while not (await asyncio.wait([self.down], timeout=self._check_every_s))[0]:
                await client.check()
            await self._rest()

    async def _rest(self) -> None:
        pause, self._pause = self._pause, min(self._pause * 2, LONGEST_PAUSE_S)
        await asyncio.sleep(max(pause, self._retry_at - time.monotonic()))
        if not self.source.is_ours:
            await self.wanted.wait()

    def _progress(self, words: str) -> None:
        if self.state != "ready":
            self.detail = words
            if time.monotonic() >= self._next_progress:
                self._next_progress = time.monotonic() + _PROGRESS_EVERY_S
                self._show_progress(words)

    def _say(self, level: int, message: str) -> None:
        if not self._quiet:
            log.log(level, "%s", message)


def explained(error: Exception) -> JudgeError:
    """An unforeseen error is given by its type alone, since its message could quote the evidence."""
    return error if isinstance(error, JudgeError) else JudgeError(f"asking the judge raised {type(error).__name__}")
