"""What the rest of Reefline sees of the judge. The machinery behind it is imported only when there is a judge."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from reefline.formats.record import Consultation
from reefline.judge import runtimes
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline_rules.plan import Candidate

if TYPE_CHECKING:
    from reefline.judge.asker import Asker

log = logging.getLogger("reefline")

_PROGRESS_EVERY_S = 3.0


class JudgeStatus(Struct):
    kind: str  # off, laya-mlx, laya-torch, jev, nimble, ollama or server
    state: str  # off, loading, ready or failed
    detail: str = ""
    latency_ms: float | None = None  # of the last answer


class Probe(Struct):
    ok: bool
    kind: str
    detail: str
    latency_ms: float | None = None


class Judge:
    """Raises `SettingsError` for a set-up that cannot work.

    With `quiet`, it logs nothing. `progress` is told how a download is going, in place of the log.
    """

    def __init__(
        self, settings: Settings, store: Store, quiet: bool = False, progress: Callable[[str], None] | None = None
    ) -> None:
        self._quiet = quiet
        self._show_progress = progress or (lambda words: self._say(logging.INFO, f"Judge: {words}"))
        self._next_progress = 0.0
        self._tasks: list[asyncio.Task[None]] = []
        self._closed = False
        self._asker: Asker | None = None
        runtime = runtimes.for_judge(settings.judge)
        self.enabled = bool(runtime) or settings.judge not in ("auto", "off")
        if self.enabled:
            self._asker = self._assemble(settings, store, runtime)
            self._about = self._asker.supervisor.source.name
        else:
            self._about = "off; the rules work alone" if settings.judge == "off" else runtimes.why_none()
        self.banner = f"Judge: {self._about}"

    async def start(self) -> None:
        """Returns at once. Loading goes on in the background."""
        if self._asker and not self._tasks and not self._closed:
            self._tasks = [asyncio.create_task(job) for job in (self._asker.work_ahead(), self._asker.supervisor.run())]

    async def close(self) -> None:
        self._closed = self._quiet = True
        if self._asker:
            self._asker.supervisor.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def wait_until_ready(self) -> JudgeStatus:
        """Wait, with no deadline, until the judge has loaded or failed."""
        await self.start()
        if self._asker:
            await self._asker.supervisor.started.wait()
        return self.status()

    def status(self) -> JudgeStatus:
        if not self._asker:
            return JudgeStatus("off", "off", self._about)
        supervisor = self._asker.supervisor
        detail = self._about + (f": {supervisor.detail}" if supervisor.detail else "")
        return JudgeStatus(supervisor.source.kind, supervisor.state, detail, supervisor.latency_ms)

    def ask_ahead(self, candidates: Sequence[Candidate]) -> None:
        """Have these answered in the background, so that a relief finds the answers ready."""
        if self._asker:
            self._asker.ask_ahead(candidates)

    async def consult(self, candidates: Sequence[Candidate]) -> tuple[dict[str, float], Consultation]:
        """The probability of keep by `Candidate.key`, for the clear answers that there are by the deadline."""
        if not self._asker:
            return {}, Consultation("off")
        await self.start()
        return await self._asker.consult(candidates)

    def _assemble(self, settings: Settings, store: Store, runtime: str | None) -> "Asker":
        from reefline.judge import asker, local, sources, supervisor

        source: sources.Source
        if runtime:
            source = sources.Local(local.LocalLaya(runtime, runtimes.checkpoint(settings.judge_model), self._progress))
        else:
            source = sources.Remote(settings, store)
        return asker.Asker(supervisor.Supervisor(source, self._say), settings.judge_deadline)

    def _progress(self, words: str) -> None:
        if self._asker and self._asker.supervisor.state != "ready":
            self._asker.supervisor.detail = words
            if time.monotonic() >= self._next_progress:
                self._next_progress = time.monotonic() + _PROGRESS_EVERY_S
                self._show_progress(words)

    def _say(self, level: int, message: str) -> None:
        if not self._quiet:
            log.log(level, "%s", message)


async def probe(settings: Settings, store: Store, progress: Callable[[str], None] | None = None) -> Probe:
    """Run the readiness check, loading local Laya first. With no judge, `ok` is false and `kind` is `off`."""
    judge = Judge(settings, store, quiet=True, progress=progress)
    try:
        status = await judge.wait_until_ready()
    finally:
        await judge.close()
    return Probe(status.state == "ready", status.kind, status.detail, status.latency_ms)
