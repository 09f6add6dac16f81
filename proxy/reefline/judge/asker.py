"""Puts questions to the judge: in the background, or at once and under a deadline."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from reefline.judge.errors import JudgeError, TooLong, Unavailable
from reefline.judge.notebook import Verdict
from reefline.judge.supervisor import Supervisor
from reefline_rules.judging import Question

CALLS_AT_ONCE = 4
_BACKLOG = 1024

Call = asyncio.Task[JudgeError | None]


class Asked(NamedTuple):
    question: Question
    verdict: Verdict
    """Takes the answer."""
    on_answer: Callable[[], None]


class Outcome(NamedTuple):
    name: str
    detail: str
    calls: int


class Asker:
    def __init__(self, supervisor: Supervisor, deadline: float) -> None:
        self.supervisor = supervisor
        self._cap = supervisor.source.cap
        self._deadline = deadline
        self._answered = 0
        self._slots = asyncio.Semaphore(CALLS_AT_ONCE)
        self._open: dict[Verdict, Call] = {}
        self._waiters: Counter[Verdict] = Counter()
        self._backlog: dict[Verdict, Asked] = {}
        self._reserve = 0
        self._consulting = 0
        self._stirred, self._idle = asyncio.Event(), asyncio.Event()

    def ask_ahead(self, asked: Sequence[Asked], spare_cap: bool) -> None:
        """The newest call's questions go first, and the oldest calls' drop out.

        From the first `spare_cap` on, half of a daily cap is left for the reliefs that wait.
        """
        if spare_cap and self._cap:
            self._reserve = self._cap.limit // 2
        fresh = {each.verdict: each for each in asked}
        older = [(verdict, each) for verdict, each in self._backlog.items() if verdict not in fresh]
        self._backlog = fresh | dict(older[: max(0, _BACKLOG - len(fresh))])
        if fresh:
            self.supervisor.wanted.set()
            self._idle.clear()
            self._stirred.set()

    async def work_ahead(self) -> None:
        """One question at a time, and none while a relief is waiting."""
        while True:
            await self.supervisor.ready.wait()
            if self._consulting or not self._backlog or (self._cap and self._cap.left <= self._reserve):
                self._stirred.clear()
                self._idle.set()
                await self._stirred.wait()
                continue
            asked = self._backlog.pop(next(iter(self._backlog)))
            if asked.verdict.is_wanted:
                with self._asking([asked]) as calls:
                    await asyncio.wait(calls)

    async def drain(self) -> None:
        await self.supervisor.started.wait()
        if self.supervisor.down:
            idle = asyncio.ensure_future(self._idle.wait())
            try:
                await asyncio.wait((idle, self.supervisor.down), return_when=asyncio.FIRST_COMPLETED)
            finally:
                idle.cancel()

    async def ask_now(self, asked: Sequence[Asked]) -> Outcome:
        """Returns by the deadline, which covers loading, queueing and the answers together."""
        if not asked:
            return Outcome("answered", "", 0)
        supervisor, answered_before = self.supervisor, self._answered
        calls: list[Call] = []
        late, asked_at = False, float("inf")
        self._consulting += 1
        supervisor.wanted.set()
        try:
            async with asyncio.timeout(self._deadline):
                await supervisor.started.wait()
                if supervisor.state == "ready" and not (self._cap and not self._cap.left):
                    asked_at = time.monotonic()
                    with self._asking(asked) as calls:
                        await self._until_done_or_down(calls)
        except TimeoutError:
            late = True
        finally:
            self._consulting -= 1
            self._stirred.set()
        outcome = Outcome(*self._outcome(asked, calls, late), len(calls))
        if late and self._answered == answered_before and time.monotonic() - asked_at > self._deadline / 2:
            supervisor.fail(Unavailable(f"the judge gave no answer within the deadline of {self._deadline:g} s"))
        return outcome

    async def _until_done_or_down(self, calls: list[Call]) -> None:
        down = self.supervisor.down
        assert down
        for call in calls:
            await asyncio.wait((call, down), return_when=asyncio.FIRST_COMPLETED)

    def _outcome(self, asked: Sequence[Asked], calls: list[Call], late: bool) -> tuple[str, str]:
        supervisor = self.supervisor
        got = sum(each.verdict.keep is not None for each in asked)
        errors = [str(call.result()) for call in calls if call.done() and not call.cancelled() and call.result()]
        if got == len(asked):
            return "answered", ""
        if self._cap and not self._cap.left:
            return "capped", self._cap.refusal
        if supervisor.state == "loading":
            return "not-ready", supervisor.detail or "the judge is still loading"
        if late:
            return "partial" if got else "deadline", f"{got} of {len(asked)} answers came within {self._deadline:g} s"
        return "partial" if got else "failed", supervisor.detail or next(iter(errors), "")

    @contextmanager
    def _asking(self, asked: Sequence[Asked]) -> Iterator[list[Call]]:
        """A question is asked once however many wait for it, and is withdrawn when the last of them leaves."""
        for each in asked:
            self._waiters[each.verdict] += 1
            if each.verdict not in self._open:
                self._open[each.verdict] = asyncio.create_task(self._ask(each))
        try:
            yield [self._open[each.verdict] for each in asked]
        finally:
            for each in asked:
                self._waiters[each.verdict] -= 1
                if not self._waiters[each.verdict]:
                    del self._waiters[each.verdict]
                    self._open.pop(each.verdict).cancel()

    async def _ask(self, asked: Asked) -> JudgeError | None:
        async with self._slots:
            if not asked.verdict.is_wanted:
                return None
            try:
                asked.verdict.keep = await self.supervisor.rank(asked.question)
            except JudgeError as error:
                asked.verdict.unanswerable = isinstance(error, TooLong)
                self._answered += asked.verdict.unanswerable
                return error
        self._answered += 1
        asked.on_answer()
        return None
