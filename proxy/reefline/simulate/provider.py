"""A provider reduced to its arithmetic: it counts a request, and bills it through a prompt cache."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from statistics import StatisticsError, linear_regression
from typing import NamedTuple

from reefline.sizing import prompt_cache
from reefline.sizing.pressure import prior_ratio
from reefline.store.counters import Bill
from reefline.wire.body import RequestBody
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Role

_LEAST_CACHED = 1024
_RATIOS = (0.5, 3.0)
_MOST_UNLOGGED = 100_000
# Each dialect's way to report the input, the part of it that was cached, and the output.
USAGE: dict[str, Callable[[int, int, int], Json]] = {
    "anthropic": lambda total, cached, output: {
        "usage": {"input_tokens": total - cached, "cache_read_input_tokens": cached, "output_tokens": output}
    },
    "chat": lambda total, cached, output: {
        "usage": {
            "prompt_tokens": total,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens": output,
        }
    },
    "responses": lambda total, cached, output: {
        "usage": {"input_tokens": total, "input_tokens_details": {"cached_tokens": cached}, "output_tokens": output}
    },
    "gemini": lambda total, cached, output: {
        "usageMetadata": {"promptTokenCount": total, "cachedContentTokenCount": cached, "candidatesTokenCount": output}
    },
}


class Meter(NamedTuple):
    """Turns Reefline's count into the provider's."""

    ratio: float
    unlogged: int = 0
    """What every request held that the file does not, such as tool definitions."""

    @classmethod
    def fitted(cls, model: str, unit: str, figures: Sequence[tuple[int, int]]) -> "Meter":
        """From pairs of Reefline's count and the provider's, if they make sense; else by the model's usual ratio."""
        usual = cls(prior_ratio(model, unit))
        low, high = _RATIOS
        pairs = [(ours, theirs) for ours, theirs in figures if low * ours <= theirs <= high * ours + _MOST_UNLOGGED]
        try:
            slope, intercept = linear_regression([ours for ours, _ in pairs], [theirs for _, theirs in pairs])
        except StatisticsError:
            return usual
        return cls(slope, max(0, round(intercept))) if low <= slope <= high else usual

    def tokens(self, local: int) -> int:
        return round(local * self.ratio) + self.unlogged if local else 0


class Cache:
    """Holds each request whole, and its system text and tools apart, for as long as that model's provider does."""

    def __init__(self) -> None:
        self._held: dict[tuple[object, bytes], tuple[float, int]] = {}

    def use(self, history: RequestBody, model: str, local: int, time: float) -> int:
        """Take in a request of `local` tokens by Reefline's count, and return how many of them were cached."""
        system = takewhile(lambda entry: entry.message.role is Role.SYSTEM, history.entries)
        opening = [*history.preamble.values(), *system]
        root = model, *(entry.identity for entry in opening)
        longest = next(
            (link.content_hash for link in reversed(history.links) if (root, link.content_hash) in self._held), b""
        )
        cached = 0
        for key in ((root, longest), (root, b"")):
            if key in self._held and not prompt_cache.has_expired(model, history, time - self._held[key][0]):
                cached = self._held[key][1]
                self._held[key] = time, cached
                break
        self._held[root, history.links[-1].content_hash] = time, local
        self._held[root, b""] = time, sum(entry.tokens for entry in opening)
        return min(cached, local)


def bill(tokens: int, cached: int, output: int) -> Bill:
    """What is not read from the cache is written to it. Where that has no price of its own, it costs plain input."""
    if tokens < _LEAST_CACHED:
        return Bill(tokens, 0, 0, output)
    cached = cached if cached >= _LEAST_CACHED else 0
    return Bill(0, cached, tokens - cached, output)
