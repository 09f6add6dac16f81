"""How full a request is, in the provider's tokens: its last figure for this conversation, plus what is new."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from reefline._util.lru import Lru
from reefline.settings.model import Policy
from reefline.sizing.windows import Window
from reefline.store.base import PlanBinding
from reefline.wire.body import RequestBody

_TARGET_OF_TRIGGER = 11 / 16
# The provider's tokens for each of o200k's, until its replies say better. The first match counts.
_PRIOR_RATIOS = (
    (re.compile(r"claude-(3|\w+-4([-.][0-6])?(?![-.]?\d\b))"), 1.25),
    (re.compile(r"claude"), 1.6),
    (re.compile(r""), 1.0),
)
_PRIOR_WEIGHT = 300.0
_MEMORY_TOKENS = 100_000  # how much of the past a learned ratio averages over
_LEAST_GROWTH = 50
_LEAST_RATIO, _MOST_RATIO = 0.3, 4.0


class Limits(NamedTuple):
    """In the provider's tokens. None means unknown."""

    usable: int | None
    trigger: int | None
    target: int

    @classmethod
    def of(cls, policy: Policy, window: Window | None, output: int) -> "Limits":
        usable = window.usable(output) if window else None

        def tokens(size: float | None) -> int | None:
            if size and size > 1:
                return int(size) if usable is None or size <= usable else None
            return int(size * usable) if size and usable is not None else None

        trigger = tokens(policy.trigger) or tokens(0.8)
        if trigger is None:
            return cls(usable, None, 0)
        target = tokens(policy.target)
        return cls(usable, trigger, target if target and target < trigger else int(trigger * _TARGET_OF_TRIGGER))


class Scale(Struct, frozen=True):
    """Turns Reefline's count into the provider's: through the anchor, and at `ratio` beyond it."""

    ratio: float
    local: int = 0
    reported: int = 0

    def to_provider(self, local: int) -> int:
        if local < self.local:
            return round(local * self.reported / self.local)
        return self.reported + round((local - self.local) * self.ratio)

    def part(self, local: int) -> int:
        """For a piece of a request."""
        return round(local * (self.reported / self.local if self.local else self.ratio))

    def to_local(self, tokens: int) -> int:
        if tokens < self.reported:
            return round(tokens * self.local / self.reported)
        return self.local + round((tokens - self.reported) / self.ratio)


class Count(NamedTuple):
    """One request by Reefline's ruler, with its bytes."""

    unit: str
    local: int
    size: int


class Anchor(NamedTuple):
    model: str
    ours: Count
    reported: int


@dataclass(slots=True)
class PreviousRequest:
    """What is remembered of a request, for those that extend it."""

    time: float
    depth: int
    model: str
    claim: PlanBinding | None
    size: int
    anchor: Anchor | None
    declined_at: int
    """The size at which a relief under this plan was last declined."""
    tokens: int = 0
    """Zero until the request has been counted."""
    cached: bool = False
    """Whether the provider has shown a prompt cache in this conversation."""

    @property
    def plan_id(self) -> str:
        return self.claim.plan if self.claim else ""


class TokenEstimator:
    def __init__(self) -> None:
        self._seen: Lru[bytes, PreviousRequest] = Lru(8192)
        self._sums: Lru[tuple[str, str], tuple[float, float]] = Lru(1024)

    def last(self, history: RequestBody) -> PreviousRequest | None:
        for link in reversed(history.links):
            if seen := self._seen.get(link.chain):
                return seen
        return None

    def note(self, history: RequestBody, seen: PreviousRequest) -> None:
        self._seen.put(history.links[-1].chain, seen)
        if answered := history.answered():  # for clients that rewrite what follows the model's last turn
            self._seen.put(history.links[answered - 1].chain, seen)

    def scale(self, model: str, anchor: Anchor | None, now: Count) -> Scale:
        reported, local = self._sums_of(model, now.unit)
        if not anchor or anchor.model != model:
            return Scale(reported / local)
        then = anchor.ours
        anchored = then.local if then.unit == now.unit else now.local * then.size // now.size
        return Scale(reported / local, max(anchored, 1), anchor.reported)

    def learn(self, model: str, before: Anchor | None, count: Count, reported: int) -> Anchor | None:
        """Take in a provider's figure. One that is far too low, as from a server that truncates, changes nothing."""
        if reported < max(1, _LEAST_RATIO * count.local):
            return before
        grown, growth = reported, count.local
        if before and before.model == model and before.ours.unit == count.unit and before.ours.local <= count.local:
            grown, growth = reported - before.reported, count.local - before.ours.local
        if growth >= _LEAST_GROWTH and _LEAST_RATIO <= grown / growth <= _MOST_RATIO:
            past_reported, past_local = self._sums_of(model, count.unit)
            kept = min(1.0, _MEMORY_TOKENS / (past_local + growth))
            self._sums.put((model, count.unit), (past_reported * kept + grown, past_local * kept + growth))
        return Anchor(model, count, reported)

    def _sums_of(self, model: str, unit: str) -> tuple[float, float]:
        if sums := self._sums.get((model, unit)):
            return sums
        prior = next(ratio for pattern, ratio in _PRIOR_RATIOS if pattern.search(model)) if unit == "o200k" else 1.0
        return prior * _PRIOR_WEIGHT, _PRIOR_WEIGHT
