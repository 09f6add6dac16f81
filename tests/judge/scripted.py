"""A `/v1/systemone` server whose behaviour is a function, questions to ask it, and a way to ask them directly."""

import asyncio

from aiohttp import web

from reefline.judge.asker import Asked, Asker
from reefline.judge.notebook import Verdict
from reefline.judge.question import READINESS
from reefline.judge.sources import source_for
from reefline.judge.supervisor import Supervisor
from reefline_rules.judging import Question


def question(key, **fields):
    evidence = {"task": "Fix the parser", "latest": "Now the tests", "call": f"cat <{key}>", "passage": "def parse():"}
    return Question(key, **{"chance": 0.1, "marks": frozenset()} | evidence | fields)


class Asking:
    """A started judge, without the conversations and the record."""

    def __init__(self, settings, store, laya=None):
        self.supervisor = Supervisor(source_for(settings, store, laya), quiet=False)
        self.asker, self.verdicts = Asker(self.supervisor, settings.judge_deadline), {}
        self._tasks = [asyncio.create_task(job) for job in (self.asker.work_ahead(), self.supervisor.run())]

    @property
    def state(self):
        return self.supervisor.state

    async def started(self):
        await self.supervisor.started.wait()
        return self.state

    def ask_ahead(self, questions, spare_cap=False):
        self.asker.ask_ahead(self._asked(questions), spare_cap)

    async def consult(self, questions):
        outcome = await self.asker.ask_now(asked := self._asked(questions))
        return {each.question.key: each.verdict.keep for each in asked if each.verdict.keep is not None}, outcome

    async def close(self):
        self.supervisor.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _asked(self, questions):
        return [Asked(each, self.verdicts.setdefault(each.key, Verdict(each.key)), list) for each in questions]


def answer(keep, **usage):
    odds = {"A": keep, "B": 1 - keep}
    return web.json_response({"answers": {"still_used": {"type": "choice", "probabilities": odds}}, "usage": usage})


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


class Scripted:
    """`reply(state)` and `ready()` give a probability of keep, a response, or an event to wait for."""

    def __init__(self):
        self.url = ""
        self.reply = lambda state: 0.9
        self.ready = lambda: 0.5
        self.requests = []
        self.states = []
        self.headers = {}
        self.open = 0

    @property
    def keys(self):
        return [state.split("<")[1].split(">")[0] for state in self.states]

    async def handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers = request.headers
        if body["state"] == READINESS:
            outcome = self.ready()
        else:
            self.states.append(body["state"])
            outcome = self.reply(body["state"])
        if isinstance(outcome, asyncio.Event):
            self.open += 1
            try:
                await outcome.wait()
            finally:
                self.open -= 1
            outcome = 0.9
        if outcome is None:
            request.transport.abort()
            return web.Response()
        return answer(outcome) if isinstance(outcome, float) else outcome
