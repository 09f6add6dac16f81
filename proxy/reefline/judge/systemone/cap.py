"""The daily cap on calls to a hosted judge. It is counted in the store, so restarts and instances share it."""

import time

from reefline.errors import StoreError
from reefline.judge.errors import Capped, Unavailable
from reefline.store.base import Store


class DailyCap:
    def __init__(self, store: Store, limit: int) -> None:
        self.limit = limit
        self._store = store
        self._day = ""
        self._used = 0

    @property
    def left(self) -> int:
        """As far as this process knows."""
        return max(0, self.limit - (self._used if self._day == _today() else 0))

    @property
    def refusal(self) -> str:
        return f"the cap of {self.limit} calls a day is used up until 00:00 UTC (judge_daily_cap)"

    async def take(self) -> None:
        """Count a call before it is made. A call that cannot be counted is not made."""
        if not self.left:
            raise Capped(self.refusal)
        day = _today()
        try:
            used = await self._store.values.increment(f"judge-calls:{day}", 2 * 86_400)
        except StoreError as error:
            raise Unavailable(f"cannot count the call against the daily cap: {error}") from error
        self._day, self._used = day, used
        if used > self.limit:
            raise Capped(self.refusal)


def _today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())
