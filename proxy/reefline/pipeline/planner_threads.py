"""Runs the planner beside the event loop."""

import asyncio
from bisect import bisect
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING, TypeVar

from reefline.wire.body import RequestBody

if TYPE_CHECKING:
    from reefline_rules.planner import Planner

T = TypeVar("T")
_LANE_BYTES = (1_500_000, 6_000_000, 24_000_000)
_BUSY_JOBS = 2


class PlannerThreads:
    """Each class of size has a thread, so that a small relief never waits behind a much larger one."""

    def __init__(self) -> None:
        self._lanes = [ThreadPoolExecutor(1, "planner") for _ in range(len(_LANE_BYTES) + 1)]
        self._turns = [asyncio.Lock() for _ in self._lanes]
        self._jobs = Counter[int]()
        self._warming = False

    @cached_property
    def _planner(self) -> "Planner":
        from reefline_rules.planner import Planner  # it is slow to import, and many runs never need it

        return Planner()

    async def run(self, body: RequestBody, job: "Callable[[Planner], T]", short: bool = False) -> T:
        """Long jobs queue outside the thread, so that a `short` one waits behind one of them at most."""
        self._jobs[lane := lane_of(body)] += 1
        try:
            async with nullcontext() if short else self._turns[lane]:
                return await asyncio.get_running_loop().run_in_executor(self._lanes[lane], lambda: job(self._planner))
        finally:
            self._jobs[lane] -= 1

    def read_ahead(self, body: RequestBody, size: int) -> asyncio.Future[None]:
        """Starts on a body's new messages at once. Nobody has to wait for it: a fault shows again in the relief.

        It stops when a smaller body has work for the planner, since the two would take turns at the GIL.
        """
        lane = lane_of(body)
        messages = takewhile(lambda _: not any(self._jobs[smaller] for smaller in range(lane)), body.newest_first())
        self._jobs[lane] += 1
        job = asyncio.wrap_future(self._lanes[lane].submit(lambda: self._planner.prepare(messages, size)))

        def done(_: object) -> None:
            self._jobs[lane] -= 1
            _ = job.cancelled() or job.exception()

        job.add_done_callback(done)
        return job

    def warm_up(self) -> None:
        """Load the planner in the background, so that the first relief does not wait for it."""
        if not self._warming:
            self._warming = True
            self._lanes[0].submit(lambda: (self._planner, import_module("reefline_rules.ranking.trees").fitted()))

    def is_busy(self, body: RequestBody) -> bool:
        """Work that can be skipped must not queue up before a relief, holding its request in memory."""
        return self._jobs[lane_of(body)] >= _BUSY_JOBS

    def close(self) -> None:
        for lane in self._lanes:
            lane.shutdown(wait=False, cancel_futures=True)


def lane_of(body: RequestBody) -> int:
    return bisect(_LANE_BYTES, body.links[-1].end)
