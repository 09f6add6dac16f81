"""Follows each conversation, keeps the judge's record, and advises reliefs as far as that record allows."""

import asyncio
import time
from dataclasses import dataclass, field

from cachetools import LRUCache

from reefline.formats.record import Consultation
from reefline.judge.asker import Asked, Asker
from reefline.judge.notebook import Notebook, gap_between_reliefs, leans, written_in
from reefline.judge.record import Records, Score
from reefline.judge.situation import Situation
from reefline.store.base import Store
from reefline_rules import judging

# The most questions at a time, by the judge's standing. One that failed its trial is still asked, so it can recover.
QUESTIONS = {"trusted": 256, "on trial": 64, "failed": 16}
CLEAR = 0.1  # the journal counts an answer nearer than this to a half as uncertain
_CONVERSATIONS = 128


@dataclass(slots=True)
class _Followed:
    notebook: Notebook = field(default_factory=Notebook)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    missed: bool = False
    """A relief came that did not wait for questions to be chosen."""


class Advisor:
    def __init__(self, asker: Asker, record_name: str, store: Store | None) -> None:
        self.asker, self.records = asker, Records(record_name, store)
        self._followed = LRUCache[tuple[str, str], _Followed](_CONVERSATIONS)

    async def observe(self, situation: Situation) -> None:
        room = max(0, situation.trigger - situation.size)
        followed = self._follow(situation)
        async with followed.lock:
            await self._read_on(followed.notebook, situation)
            if followed.missed:
                followed.missed, room = False, 0
            if followed.notebook.is_time_to_ask(room, _gap(situation)):
                await self.records.refresh()
                asked = await self._choose(followed.notebook, situation, room)
                self.asker.ask_ahead(asked, spare_cap=self.records.score(situation.model).trusted)
        await self.records.save()

    async def advise(self, situation: Situation) -> tuple[dict[str, float], Consultation]:
        began, followed = time.perf_counter(), self._follow(situation)
        notebook, report = followed.notebook, Consultation("background")
        await self.records.refresh()
        score = self.records.score(situation.model)
        async with followed.lock:
            await self._read_on(notebook, situation)
            report.cached = sum(verdict.keep is not None for verdict in notebook.current(0, _gap(situation)).values())
            asked = await self._choose(notebook, situation, 0) if score.trusted else []
        if score.trusted:
            report.outcome, report.detail, report.asked = await self.asker.ask_now(asked)
        else:
            followed.missed, supervisor = True, self.asker.supervisor
            report.detail = supervisor.detail or "the judge is not trusted with this model, so it is not waited for"
        current = list(notebook.current(0, _gap(situation)).values())
        answers = [verdict.keep for verdict in current if verdict.keep is not None]
        report.keep = sum(round(keep - 0.5, 6) >= CLEAR for keep in answers)
        report.shorten = sum(round(0.5 - keep, 6) >= CLEAR for keep in answers)
        report.uncertain, report.skipped = len(answers) - report.keep - report.shorten, len(current) - len(answers)
        report.weight, verdicts = round(score.weight, 3), dict[str, float]()
        if found := leans(current, score):
            messages, options = situation.messages, situation.options
            verdicts = await situation.run(lambda p: judging.verdicts_for(p.transcript(messages, options), found))
        report.ms = round((time.perf_counter() - began) * 1000, 1)
        return verdicts, report

    def _follow(self, situation: Situation) -> _Followed:
        if not (followed := self._followed.get(key := (situation.conversation, situation.model))):
            followed = self._followed[key] = _Followed()
        return followed

    async def _read_on(self, notebook: Notebook, situation: Situation) -> None:
        """Label verdicts by what the model has written since the last look."""
        messages = situation.messages
        if (new := notebook.read_on(messages)) and notebook.verdicts:
            for number, written in (await situation.run(lambda _: written_in(messages, new))).items():
                if (score := notebook.settle(number, written)).comparisons:
                    self.records.add(situation.model, score, turn=f"{situation.conversation}:{number}")
        notebook.expire()

    async def _choose(self, notebook: Notebook, situation: Situation, room: int) -> list[Asked]:
        messages, budget, options, model = situation.messages, situation.budget, situation.options, situation.model
        score, current = self.records.score(model), notebook.current(room, _gap(situation))
        known = {key for key, verdict in current.items() if not verdict.is_wanted}
        found = leans(list(current.values()), score)
        limit = QUESTIONS["trusted" if score.trusted else "on trial" if score.on_trial else "failed"]
        questions = await situation.run(
            lambda p: judging.questions(p.transcript(messages, options), budget, options, found, known, limit)
        )
        verdicts = notebook.open(questions, room, _gap(situation))

        def count() -> None:
            self.records.add(model, Score(verdicts=1))

        return [Asked(question, verdict, count) for question, verdict in zip(questions, verdicts, strict=True)]


def _gap(situation: Situation) -> int:
    return gap_between_reliefs(situation.trigger, situation.budget)
