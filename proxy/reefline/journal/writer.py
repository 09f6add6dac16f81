"""Carries records to the store in batches, off the path of requests."""

import asyncio
import logging
from collections import deque

from reefline.errors import StoreError
from reefline.formats.record import Record
from reefline.journal.metrics import Metrics
from reefline.store.base import Store

log = logging.getLogger("reefline")

_BATCH_S = 0.05
_RETRY_S = 1.0
_MOST_WAITING = 20_000


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: deque[Record] = deque(maxlen=_MOST_WAITING)
        self._writer: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._failing = False
        self.metrics = Metrics()

    def add(self, record: Record) -> None:
        self.metrics.observe(record)
        self._waiting.append(record)
        self._writer = self._writer or asyncio.create_task(self._write())

    async def flush(self) -> None:
        """Records that the store does not take wait for the next try."""
        async with self._writing:
            batch, self._waiting = self._waiting, deque(maxlen=_MOST_WAITING)
            try:
                if batch:
                    await self._store.journal.append(list(batch))
                self._failing = False
            except StoreError as error:
                if not self._failing:
                    log.warning("The journal cannot be written, so the newest records wait in memory: %s", error)
                batch.extend(self._waiting)
                self._waiting, self._failing = batch, True

    async def close(self) -> None:
        await self.flush()
        if self._writer:
            self._writer.cancel()

    async def _write(self) -> None:
        try:
            while self._waiting:
                await asyncio.sleep(_RETRY_S if self._failing else _BATCH_S)
                await self.flush()
        finally:
            self._writer = None
