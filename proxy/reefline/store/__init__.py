"""Plans, originals and the journal: in the state folder, or in Valkey or Redis."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from reefline.errors import SettingsError
from reefline.settings.model import Settings
from reefline.store.base import Archived, PlanBinding, Query, Store

__all__ = ["Archived", "PlanBinding", "Query", "Store", "open_store", "opened"]


def open_store(settings: Settings) -> Store:
    """Nothing is opened until the first call, so a proxy starts even while its store is broken."""
    if not settings.store:
        from reefline.store.sqlite.state import open_sqlite

        return open_sqlite(settings.state_path)
    if not find_spec("redis"):
        raise SettingsError("store needs Reefline's redis extra: pip install redis")
    from reefline.store.redis.state import open_redis

    return open_redis(settings.store)


@asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator[Store]:
    store = open_store(settings)
    try:
        yield store
    finally:
        await store.close()
