"""How full a request is, in the provider's tokens: its last believable figure, plus what is new."""

import re
from dataclasses import dataclass, replace
from statistics import median_low
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import Struct

# The provider's tokens for each of o200k's, until its replies say better. The first match counts.
_PRIOR_RATIOS = (
    (re.compile(r"claude-(3|\w+-4([-.][0-6])?(?![-.]?\d\b))"), 1.25),
    (re.compile(r"claude"), 1.6),
    (re.compile(r""), 1.0),
)
_PRIOR_WEIGHT = 300.0
_MEMORY_TOKENS = 100_000  # how much of its past a conversation's ratio averages over
_VOTERS = 9  # conversations, whose middle ratio a new one starts from
_LEAST_GROWTH, _TELLING_GROWTH, _VOTING_SIZE = 50, 200, 2000
_LEAST_RATIO, _MOST_RATIO = 0.3, 4.0
_HIDDEN_TOKENS = 3000  # what a provider may add that the request does not show


class Count(NamedTuple):
    """One request, as Reefline counts it."""

    unit: str
    local: int
    """Its text, in that unit."""
    size: int
    """In bytes."""
    media: int = 0
    guessed: int = 0


class Scale(Struct, frozen=True):
    """Turns Reefline's count of text into the provider's: through the anchor, and at `ratio` beyond it."""

    ratio: float
    local: int = 0
    reported: int = 0
    media: float = 1.0
    """The provider's tokens for each that the rules for media give."""

    def tokens(self, count: Count) -> int:
        return self.to_provider(count.local) + round(count.media * self.media)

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


@dataclass(frozen=True, slots=True)
class Figure:
    """What a provider said of a request's size, and what is known of how it counts."""

    count: Count
    reported: int
    output: int = 0
    messages: int = 0
    summed: bool = False
    """The reply shows that hosted tools ran, so the figure may cover several passes."""
    hosted_tools: bool = False
    truncates_at: int | None = None
    may_shrink: bool = False
    """The provider drops parts by itself that Reefline counts, such as old thinking."""


class Anchor(NamedTuple):
    """The last figure that was believed in one conversation."""

    figure: Figure
    scale: Scale
    weight: float
    """How many of Reefline's tokens `scale.ratio` rests on."""


class Calibration(NamedTuple):
    anchor: Anchor | None = None
    doubted: Figure | None = None
    """A figure that was out of reason. If the next one agrees with it, both were right."""


class Verdict(NamedTuple):
    calibration: Calibration
    believed: bool
    truncated: bool = False


def prior_ratio(model: str, unit: str) -> float:
    return next(ratio for pattern, ratio in _PRIOR_RATIOS if pattern.search(model)) if unit == "o200k" else 1.0


class TokenEstimator:
    """A conversation's figures set its own scale. They reach others only as one vote among several."""

    def __init__(self) -> None:
        self._votes = LRUCache[tuple[str, str], dict[str, float]](1024)

    def scale(self, model: str, anchor: Anchor | None, now: Count) -> Scale:
        if anchor and anchor.figure.count.unit == now.unit:
            return anchor.scale
        ratio = median_low([prior_ratio(model, now.unit), *self._votes.get((model, now.unit), {}).values()])
        if not anchor:
            return Scale(ratio)
        local = max(now.local * anchor.figure.count.size // now.size, 1)  # the vocabulary has loaded since
        return Scale(ratio, local, anchor.scale.reported, anchor.scale.media)

    def weigh(self, model: str, conversation: str, before: Calibration, figure: Figure) -> Verdict:
        """Take in a reply's usage, if it is within reason."""
        scale, window = self.scale(model, before.anchor, figure.count), figure.truncates_at
        expected, stalled = scale.tokens(figure.count), _has_stalled(before.anchor, figure)
        low = figure.reported < max(1, _LEAST_RATIO * figure.count.local)
        if window and (stalled or (figure.reported < 0.85 * expected and expected > 0.9 * window)):
            over = replace(figure, reported=max(expected, window + 1))
            return Verdict(Calibration(_anchored(before.anchor, scale, over)), False, True)
        if low or (figure.summed and figure.reported > 1.1 * expected):
            return Verdict(Calibration(before.anchor), False)
        if stalled or figure.reported > _most(before.anchor, scale, figure):
            if not (before.doubted and _agree(before.doubted, figure)):
                return Verdict(Calibration(before.anchor, figure), False, stalled and figure.reported > _HIDDEN_TOKENS)
            scale = Scale((figure.reported - before.doubted.reported) / _growth(before.doubted, figure))
            return Verdict(Calibration(_anchored(None, scale, figure, trusted=True)), True)
        anchor = _anchored(before.anchor, scale, figure)
        if anchor.weight > _VOTING_SIZE:
            votes = self._votes.setdefault((model, figure.count.unit), {})
            votes[conversation] = anchor.scale.ratio
            if len(votes) > _VOTERS:
                del votes[next(iter(votes))]
        return Verdict(Calibration(anchor), True)

    def refused_at(self, model: str, before: Calibration, figure: Figure) -> Calibration:
        """Take in the size that a refusal names or proves."""
        return Calibration(_anchored(before.anchor, self.scale(model, before.anchor, figure.count), figure))


def _growth(earlier: Figure, figure: Figure) -> int:
    """In text. Negative if the two cannot be compared."""
    old, new = earlier.count, figure.count
    return new.local - old.local if (old.unit, old.media) == (new.unit, new.media) else -1


def _has_stalled(anchor: Anchor | None, figure: Figure) -> bool:
    """Whether the request grew and the provider's figure did not."""
    if not anchor or figure.may_shrink or (growth := _growth(anchor.figure, figure)) < _TELLING_GROWTH:
        return False
    return figure.reported - anchor.figure.reported < 0.1 * growth


def _most(anchor: Anchor | None, scale: Scale, figure: Figure) -> float:
    """The largest figure that is within reason. No byte is more than one token."""
    count, expected = figure.count, scale.tokens(figure.count)
    slack = _HIDDEN_TOKENS + (anchor.figure.output if anchor else 0)  # hidden reasoning may come back as input
    if count.guessed > (anchor.figure.count.guessed if anchor else 0):
        return float("inf")
    if figure.hosted_tools:
        return 1.5 * expected + slack
    if not anchor or count.size < anchor.figure.count.size:
        return max(count.size, 2 * expected) + slack
    then = anchor.figure
    return then.reported + max(count.size - then.count.size, 2 * (expected - then.reported)) + slack


def _agree(earlier: Figure, figure: Figure) -> bool:
    if (growth := _growth(earlier, figure)) <= 0:
        return False
    most = max(_MOST_RATIO, 2 * earlier.reported / max(earlier.count.local, 1))
    return _LEAST_RATIO <= (figure.reported - earlier.reported) / growth <= most


def _anchored(before: Anchor | None, scale: Scale, figure: Figure, trusted: bool = False) -> Anchor:
    """Where the media have changed, they take the blame for the error, so that they teach nothing about text."""
    count, ratio, weight = figure.count, scale.ratio, before.weight if before else _PRIOR_WEIGHT
    media, same_media = scale.media, count.media == (before.figure.count.media if before else 0)
    if count.media and not same_media:
        media = max(figure.reported - scale.to_provider(count.local), count.media / 20) / count.media
    text = max(figure.reported - round(count.media * media), 1)
    grown, growth = text, count.local
    if before and _growth(before.figure, figure) >= 0:
        grown, growth = text - before.scale.reported, count.local - before.scale.local
    elif count.media:
        growth = 0
    most = max(_MOST_RATIO, 2 * before.scale.reported / before.scale.local if before else 0)
    if not trusted and growth >= _LEAST_GROWTH and _LEAST_RATIO <= grown / growth <= most:
        past = weight * min(1.0, _MEMORY_TOKENS / (weight + growth))
        ratio, weight = (ratio * past + grown) / (past + growth), past + growth
    return Anchor(figure, Scale(ratio, max(count.local, 1), text, media), weight)
