"""Fixtures that run a test against both stores, and records to fill them with."""

import itertools
import time

import pytest

from reefline.formats.record import Record
from reefline.settings.model import Settings
from reefline.store import open_store
from tests.store.redis_server import RedisServer

_serials = itertools.count()


def record(**fields):
    defaults = {"id": f"{next(_serials) * 2654435761 % 2**32:08x}cafe", "time": time.time(), "status": 200}
    return Record(**defaults | {"outcome": "untouched", "conversation": "c1", "model": "m"} | fields)


@pytest.fixture(params=["sqlite", "redis"])
def settings(request, tmp_path):
    if request.param == "sqlite":
        yield Settings(state_dir=str(tmp_path / "state"))
        return
    with RedisServer(tmp_path, durable=False) as server:
        yield Settings(state_dir=str(tmp_path / "state"), store=server.url)


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    stores = []

    def open_one(settings):
        stores.append(open_store(settings))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


@pytest.fixture
def store(settings, opened):
    return opened(settings)


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some seconds."""

    def move(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return move
