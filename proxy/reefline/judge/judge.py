"""What the rest of Reefline sees of the judge. The machinery behind it is imported only when there is a judge."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from reefline.formats.record import Consultation
from reefline.judge import runtimes
from reefline.judge.local.sharing import LayaAddress
from reefline.judge.record import Standing
from reefline.judge.situation import Situation
from reefline.settings.model import Settings
from reefline.store.base import Store

if TYPE_CHECKING:
    from reefline.judge.advisor import Advisor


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
    A worker gets `laya` from `sharing_laya`. A `rehearsal` starts with no track record, and stores none.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        quiet: bool = False,
        progress: Callable[[str], None] | None = None,
        *,
        laya: LayaAddress | None = None,
        rehearsal: bool = False,
    ) -> None:
        self._tasks: list[asyncio.Task[None]] = []
        self._closed = False
        self._advisor: Advisor | None = None
        self.enabled = bool(runtimes.for_judge(settings.judge)) or settings.judge not in ("auto", "off")
        if self.enabled:
            from reefline.judge import advisor, asker, sources, supervisor

            source = sources.source_for(settings, store, laya)
            self._supervisor = supervisor.Supervisor(source, quiet, progress)
            self._asker = asker.Asker(self._supervisor, settings.judge_deadline)
            self._advisor = advisor.Advisor(self._asker, source.record_name, None if rehearsal else store)
            self._about = source.name
        else:
            self._about = "off; the rules work alone" if settings.judge == "off" else runtimes.why_none()
        self.banner = f"Judge: {self._about}"

    async def start(self) -> None:
        """Returns at once. Loading goes on in the background."""
        if self.enabled and not self._tasks and not self._closed:
            self._tasks = [asyncio.create_task(job) for job in (self._asker.work_ahead(), self._supervisor.run())]

    async def close(self) -> None:
        self._closed = True
        if self._advisor:
            self._supervisor.stop()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._advisor.records.save()

    async def wait_until_ready(self) -> JudgeStatus:
        """Wait, with no deadline, until the judge has loaded or failed."""
        await self.start()
        if self.enabled:
            await self._supervisor.started.wait()
        return self.status()

    def status(self) -> JudgeStatus:
        if not self.enabled:
            return JudgeStatus("off", "off", self._about)
        supervisor = self._supervisor
        detail = self._about + (f": {supervisor.detail}" if supervisor.detail else "")
        return JudgeStatus(supervisor.source.kind, supervisor.state, detail, supervisor.latency_ms)

    async def advise(self, situation: Situation) -> tuple[dict[str, float], Consultation]:
        """The verdicts for `Planner.relieve`, with the judge's weight applied, and what to journal.

        It waits for answers only if the judge is trusted with this model, and then no longer than the deadline.
        """
        if not self._advisor:
            return {}, Consultation("off")
        await self.start()
        return await self._advisor.advise(situation)

    async def observe(self, situation: Situation) -> None:
        """After a reply: score earlier answers by what the model has done since, and ask ahead of the next relief."""
        if self._advisor:
            await self.start()
            await self._advisor.observe(situation)

    async def drain(self) -> None:
        """Wait until the questions that were asked in the background are answered, or can't be."""
        if self._tasks:
            await self._asker.drain()

    async def standings(self) -> list[Standing]:
        """This judge's record with each model."""
        return await self._advisor.records.standings() if self._advisor else []


async def probe(settings: Settings, store: Store, progress: Callable[[str], None] | None = None) -> Probe:
    """Run the readiness check, loading local Laya first. With no judge, `ok` is false and `kind` is `off`."""
    judge = Judge(settings, store, quiet=True, progress=progress)
    try:
        status = await judge.wait_until_ready()
    finally:
        await judge.close()
    return Probe(status.state == "ready", status.kind, status.detail, status.latency_ms)
