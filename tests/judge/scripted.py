"""A `/v1/systemone` server whose behaviour is a function, and candidates to ask it about."""

import asyncio

from aiohttp import web

from reefline.judge.question import READINESS
from reefline_rules.conversation import Address
from reefline_rules.plan import Candidate


def candidate(key, saving=1000, **evidence):
    parts = {"task": "Fix the parser", "call": f"cat <{key}>", "excerpt": "def parse(): ...", "after": "Now the tests"}
    return Candidate(key, Address(1, 0), saving, **parts | evidence)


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
