"""What the rest of Reefline sees of the judge."""

import asyncio
import logging
import time
from collections.abc import Sequence

from msgspec import Struct

from reefline.judge.asker import Asker
from reefline.judge.runtimes import install_command
from reefline.judge.sources import source_for
from reefline.judge.supervisor import State, Supervisor
from reefline.record import Consultation
from reefline.settings import Settings
from reefline.store.base import Store
from reefline_rules.plan import Candidate

log = logging.getLogger("reefline")

_PROGRESS_EVERY_S = 3.0


class JudgeStatus(Struct):
    kind: str  # off, laya-mlx, laya-torch, jev, nimble, ollama or server
    state: State
    detail: str = ""
    latency_ms: float | None = None  # of the last answer


class Probe(Struct):
    ok: bool
    kind: str
    detail: str
    latency_ms: float | None = None


class Judge:
    """Raises `SettingsError` for a set-up that cannot work. With `quiet`, it logs nothing."""

    def __init__(self, settings: Settings, store: Store, quiet: bool = False) -> None:
        self._quiet = quiet
        self._next_progress = 0.0
        self._tasks: list[asyncio.Task[None]] = []
        self._closed = False
        source = source_for(settings, store, self._progress)
        self._supervisor = Supervisor(source, self._say) if source else None
        self._asker = Asker(self._supervisor, settings.judge_deadline) if self._supervisor else None
        self.enabled = source is not None
        if source:
            self._about = source.name + (f", at most {source.cap.limit} calls a day" if source.cap else "")
        elif settings.judge == "off":
            self._about = "off; the rules work alone"
        else:
            self._about = f"no Laya runtime, so the rules work alone. To add one: {install_command()}"
        self.banner = f"Judge: {self._about}"

    async def start(self) -> None:
        """Returns at once. Loading goes on in the background."""
        if self._supervisor and self._asker and not self._tasks and not self._closed:
            self._tasks = [asyncio.create_task(self._asker.work_ahead()), asyncio.create_task(self._supervisor.run())]

    async def close(self) -> None:
        self._closed = self._quiet = True
        if self._supervisor:
            self._supervisor.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def settled(self) -> JudgeStatus:
        """Wait, with no deadline, until the judge has loaded or failed."""
        await self.start()
        if self._supervisor:
            await self._supervisor.settled.wait()
        return self.status()

    def status(self) -> JudgeStatus:
        if not (supervisor := self._supervisor):
            return JudgeStatus("off", "off", self._about)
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

    def _progress(self, words: str) -> None:
        if self._supervisor and self._supervisor.state != "ready":
            self._supervisor.detail = words
            if time.monotonic() >= self._next_progress:
                self._next_progress = time.monotonic() + _PROGRESS_EVERY_S
                self._say(logging.INFO, f"Judge: {words}")

    def _say(self, level: int, message: str) -> None:
        if not self._quiet:
            log.log(level, "%s", message)


async def probe(settings: Settings, store: Store, quiet: bool = True) -> Probe:
    """Run the readiness check, loading local Laya first. With no judge, `ok` is false and `kind` is `off`."""
    judge = Judge(settings, store, quiet)
    try:
        status = await judge.settled()
    finally:
        await judge.close()
    return Probe(status.state == "ready", status.kind, status.detail, status.latency_ms)
