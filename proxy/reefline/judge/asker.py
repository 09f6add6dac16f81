"""Decides which question is asked when, and remembers the answers."""

import asyncio
import heapq
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from reefline.formats.record import Consultation
from reefline.judge.errors import JudgeError, TooLong, Unavailable
from reefline.judge.supervisor import Supervisor
from reefline_rules.plan import Candidate

MOST_CANDIDATES = 64
CALLS_AT_ONCE = 4
UNCERTAIN = 0.1  # an answer nearer than this to a half moves nothing
_BACKLOG = 2 * MOST_CANDIDATES
_REMEMBERED = 10_000

Question = asyncio.Task[JudgeError | None]


class Asker:
    def __init__(self, supervisor: Supervisor, deadline: float) -> None:
        self.supervisor = supervisor
        self._cap = supervisor.source.cap
        self._deadline = deadline
        self._answers: OrderedDict[str, float | None] = OrderedDict()  # None: the evidence does not fit
        self._answered = 0
        self._slots = asyncio.Semaphore(CALLS_AT_ONCE)
        self._open: dict[str, Question] = {}
        self._waiters: Counter[str] = Counter()
        self._backlog: dict[str, Candidate] = {}
        self._consulting = 0
        self._stirred = asyncio.Event()

    def ask_ahead(self, candidates: Sequence[Candidate]) -> None:
        """The newest call's candidates go first, and the oldest calls' drop out."""
        fresh = {c.key: c for c in _largest(candidates) if c.key not in self._answers}
        older = [(key, c) for key, c in self._backlog.items() if key not in fresh]
        self._backlog = fresh | dict(older[: _BACKLOG - len(fresh)])
        if fresh:
            self.supervisor.wanted.set()
            self._stirred.set()

    async def work_ahead(self) -> None:
        """One question at a time, and none while a request is waiting. Half of a daily cap is left for those."""
        while True:
            await self.supervisor.ready.wait()
            if self._consulting or not self._backlog or (self._cap and self._cap.left <= self._cap.limit / 2):
                self._stirred.clear()
                await self._stirred.wait()
                continue
            candidate = self._backlog.pop(next(iter(self._backlog)))
            if candidate.key not in self._answers:
                with self._asking([candidate]) as questions:
                    await asyncio.wait(questions)

    async def drain(self) -> None:
        while self.supervisor.ready.is_set() and (self._open or (self._backlog and not self._cap)):
            await asyncio.sleep(0.01)

    async def consult(self, candidates: Sequence[Candidate]) -> tuple[dict[str, float], Consultation]:
        began = time.perf_counter()
        new = [candidate for candidate in _largest(candidates) if candidate.key not in self._answers]
        keys = dict.fromkeys(candidate.key for candidate in candidates)
        report = Consultation("answered", cached=sum(self._answers.get(key) is not None for key in keys))
        if new:
            self._consulting += 1
            self.supervisor.wanted.set()
            try:
                await self._ask_in_time(new, report)
            finally:
                self._consulting -= 1
                self._stirred.set()
        known = {key: keep for key in keys if (keep := self._answers.get(key)) is not None}
        for key in known:
            self._answers.move_to_end(key)
        sure = {key: keep for key, keep in known.items() if round(abs(keep - 0.5), 6) >= UNCERTAIN}
        report.keep = sum(keep > 0.5 for keep in sure.values())
        report.shorten = len(sure) - report.keep
        report.uncertain = len(known) - len(sure)
        report.skipped = len(keys) - len(known)
        report.ms = round((time.perf_counter() - began) * 1000, 1)
        return sure, report

    async def _ask_in_time(self, new: list[Candidate], report: Consultation) -> None:
        supervisor, answered_before = self.supervisor, self._answered
        questions: list[Question] = []
        late, asked_at = False, float("inf")
        try:
            async with asyncio.timeout(self._deadline):
                await supervisor.started.wait()
                if supervisor.state == "ready" and not (self._cap and not self._cap.left):
                    asked_at = time.monotonic()
                    with self._asking(new) as questions:
                        await self._until_done_or_down(questions)
        except TimeoutError:
            late = True
        report.asked = len(questions)
        report.outcome, report.detail = self._outcome(new, questions, late)
        if late and self._answered == answered_before and time.monotonic() - asked_at > self._deadline / 2:
            supervisor.fail(Unavailable(f"the judge gave no answer within the deadline of {self._deadline:g} s"))

    async def _until_done_or_down(self, questions: list[Question]) -> None:
        down = self.supervisor.down
        assert down
        for question in questions:
            await asyncio.wait((question, down), return_when=asyncio.FIRST_COMPLETED)

    def _outcome(self, new: list[Candidate], questions: list[Question], late: bool) -> tuple[str, str]:
        supervisor = self.supervisor
        got = sum(self._answers.get(candidate.key) is not None for candidate in new)
        errors = [str(q.result()) for q in questions if q.done() and not q.cancelled() and q.result()]
        if got == len(new):
            return "answered", ""
        if self._cap and not self._cap.left:
            return "capped", self._cap.refusal
        if supervisor.state == "loading":
            return "not-ready", supervisor.detail or "the judge is still loading"
        if late:
            return "partial" if got else "deadline", f"{got} of {len(new)} answers came within {self._deadline:g} s"
        return "partial" if got else "failed", supervisor.detail or next(iter(errors), "")

    @contextmanager
    def _asking(self, candidates: Sequence[Candidate]) -> Iterator[list[Question]]:
        """A question is asked once however many wait for it, and is withdrawn when the last of them leaves."""
        for candidate in candidates:
            self._waiters[candidate.key] += 1
            if candidate.key not in self._open:
                self._open[candidate.key] = asyncio.create_task(self._ask(candidate))
        try:
            yield [self._open[candidate.key] for candidate in candidates]
        finally:
            for candidate in candidates:
                self._waiters[candidate.key] -= 1
                if not self._waiters[candidate.key]:
                    del self._waiters[candidate.key]
                    self._open.pop(candidate.key).cancel()

    async def _ask(self, candidate: Candidate) -> JudgeError | None:
        async with self._slots:
            if candidate.key in self._answers:
                return None
            try:
                self._remember(candidate.key, await self.supervisor.rank(candidate))
            except JudgeError as error:
                if isinstance(error, TooLong):
                    self._remember(candidate.key, None)
                return error
        return None

    def _remember(self, key: str, keep: float | None) -> None:
        self._answered += 1
        self._answers[key] = keep
        if len(self._answers) > _REMEMBERED:
            self._answers.popitem(last=False)


def _largest(candidates: Sequence[Candidate]) -> list[Candidate]:
    distinct = {candidate.key: candidate for candidate in candidates}
    return heapq.nlargest(MOST_CANDIDATES, distinct.values(), key=lambda candidate: candidate.saving)
