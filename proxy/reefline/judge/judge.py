"""What the rest of Reefline sees of the judge. The machinery behind it is imported only when there is a judge."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from reefline.formats.record import Consultation
from reefline.judge import runtimes
from reefline.judge.local.sharing import LayaAddress
from reefline.judge.record import Records, Standing
from reefline.judge.situation import Situation
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline_rules.plan import Candidate

if TYPE_CHECKING:
    from reefline.judge.asker import Asker
    from reefline.judge.sources import Source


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
        self._asker: Asker | None = None
        runtime = runtimes.for_judge(settings.judge)
        self.enabled = bool(runtime) or settings.judge not in ("auto", "off")
        if self.enabled:
            from reefline.judge import asker, supervisor

            source = _source(settings, store, runtime, laya)
            self._asker = asker.Asker(supervisor.Supervisor(source, quiet, progress), settings.judge_deadline)
            self._records = Records(source.record_name, None if rehearsal else store)
            self._about = source.name
        else:
            self._about = "off; the rules work alone" if settings.judge == "off" else runtimes.why_none()
        self.banner = f"Judge: {self._about}"

    async def start(self) -> None:
        """Returns at once. Loading goes on in the background."""
        if self._asker and not self._tasks and not self._closed:
            self._tasks = [asyncio.create_task(job) for job in (self._asker.work_ahead(), self._asker.supervisor.run())]

    async def close(self) -> None:
        self._closed = True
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

    async def advise(self, situation: Situation) -> tuple[dict[str, float], Consultation]:
        """The verdicts for `Planner.relieve`, with the judge's weight applied, and what to journal."""
        return await self.consult(await situation.run(lambda p: p.candidates(situation.messages, situation.options)))

    async def observe(self, situation: Situation) -> None:
        """Call this after each reply."""
        if situation.size > situation.trigger * 0.6:
            self.ask_ahead(await situation.run(lambda p: p.candidates(situation.messages, situation.options)))

    async def drain(self) -> None:
        """Wait until the questions that were asked in the background are answered, or can't be."""
        if self._asker:
            await self._asker.drain()

    async def standings(self) -> list[Standing]:
        """This judge's record with each model."""
        return await self._records.standings() if self._asker else []


def _source(settings: Settings, store: Store, runtime: str | None, laya: LayaAddress | None) -> "Source":
    from reefline.judge import sources

    if laya:
        return sources.Shared(settings, laya)
    return sources.Local(settings, runtime) if runtime else sources.Remote(settings, store)


async def probe(settings: Settings, store: Store, progress: Callable[[str], None] | None = None) -> Probe:
    """Run the readiness check, loading local Laya first. With no judge, `ok` is false and `kind` is `off`."""
    judge = Judge(settings, store, quiet=True, progress=progress)
    try:
        status = await judge.wait_until_ready()
    finally:
        await judge.close()
    return Probe(status.state == "ready", status.kind, status.detail, status.latency_ms)
