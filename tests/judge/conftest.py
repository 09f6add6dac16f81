import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from reefline.judge import supervisor
from reefline.settings import sources
from reefline.settings.model import Settings
from reefline.store import opened
from tests.judge.scripted import Asking, Scripted


@pytest.fixture
async def store(tmp_path):
    async with opened(Settings(state_dir=str(tmp_path / "state"))) as store:
        yield store


@pytest.fixture
async def judge_with(monkeypatch, tmp_path, store):
    """Starts judges from settings, to be asked directly. They recover from a fault after 20 ms."""
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_S", 0.02)
    monkeypatch.delenv("REEFLINE_JUDGE_KEY", raising=False)
    (tmp_path / "empty.toml").touch()
    judges = []

    def make(store=store, laya=None, **flags):
        judges.append(Asking(sources.load({"config": tmp_path / "empty.toml", **flags}, {}), store, laya))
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


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.judge.checkpoint import build

    return build(tmp_path_factory.mktemp("laya"))
