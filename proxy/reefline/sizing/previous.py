"""What is remembered of a request, for the one that extends it."""

import asyncio
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import Struct

from reefline.sizing.pressure import Calibration
from reefline.store.base import PlanBinding
from reefline.wire.body import RequestBody


class Counted(NamedTuple):
    calibration: Calibration = Calibration()
    tokens: int = 0
    """Of the request as it was sent. Zero if that is unknown."""
    cached: bool = False
    """Whether the provider has shown a prompt cache in this conversation."""


class PreviousRequest(Struct, frozen=True):
    time: float
    depth: int
    media: int
    opening: bytes
    """The hash of the conversation's opening turn, as it first came."""
    project: str
    binding: PlanBinding | None
    size: int
    served: bool
    declined_at: int
    """The size at which a relief under this plan was last declined."""
    counted: asyncio.Future[Counted]

    @property
    def plan_id(self) -> str:
        return self.binding.plan if self.binding else ""

    async def figures(self) -> Counted:
        """Several requests may wait for them, so one whose client leaves must not cancel them."""
        return self.counted.result() if self.counted.done() else await asyncio.shield(self.counted)


class PreviousRequests:
    def __init__(self) -> None:
        self._by_hash = LRUCache[tuple[bytes, str], PreviousRequest](8192)

    def find(self, body: RequestBody, model: str) -> PreviousRequest | None:
        """A first turn extends nothing, even if another conversation opened with the same words."""
        for link in reversed(body.links) if body.last_model_end() else ():
            if previous := self._by_hash.get((link.clockless_hash, model)):
                return previous
        return None

    def note(self, body: RequestBody, model: str, previous: PreviousRequest) -> None:
        self._by_hash[body.links[-1].clockless_hash, model] = previous
        if answered := body.last_model_end():  # for clients that rewrite what follows the model's last turn
            self._by_hash[body.links[answered - 1].clockless_hash, model] = previous
