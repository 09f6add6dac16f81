import asyncio
from collections import Counter

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from reefline.judge import Judge, supervisor
from reefline.settings import sources
from tests.judge.scripted import Scripted


class Counters:
    """The part of a store that the judge uses."""

    def __init__(self):
        self.counts, self.values = Counter(), self

    async def increment(self, name, ttl_s):
        self.counts[name] += 1
        return self.counts[name]


@pytest.fixture
async def judge_with(monkeypatch, tmp_path):
    """Makes started judges from settings. They recover from a fault after 20 ms."""
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_S", 0.02)
    monkeypatch.delenv("REEFLINE_JUDGE_KEY", raising=False)
    (tmp_path / "empty.toml").touch()
    judges = []

    async def make(store=None, **flags):
        judges.append(Judge(sources.load({"config": tmp_path / "empty.toml", **flags}, {}), store or Counters()))
        await judges[-1].start()
        return judges[-1]

    yield make
    await asyncio.gather(*(judge.close() for judge in judges))


@pytest.fixture
async def scripted():
    script = Scripted()
    app = web.Application()
    app.router.add_post("/v1/systemone", script.handle)
    async with TestServer(app) as server:
        script.url = str(server.make_url(""))
        yield script
