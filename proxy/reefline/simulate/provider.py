"""A provider reduced to its arithmetic: it counts a request, and bills it through a prompt cache."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import StatisticsError, linear_regression
from typing import NamedTuple
from urllib.parse import quote

from reefline.simulate.history import Turn
from reefline.sizing import prompt_cache
from reefline.sizing.pressure import prior_ratio
from reefline.store.counters import Bill
from reefline.wire.json_spans import Json

_LEAST_CACHED = 1024
_RATIOS = (0.5, 3.0)
_MOST_UNLOGGED = 100_000


class Wire(NamedTuple):
    path: str
    usage: Callable[[int, int, int], Json]
    """A reply that reports the input, the part of it that was cached, and the output."""

    def model_name(self, model: str) -> str:
        """A path cannot hold the maker that a gateway puts before a model's name."""
        return model.rpartition("/")[2] if "{model}" in self.path else model

    def path_for(self, model: str) -> str:
        return self.path.format(model=quote(model or "unknown", safe=":@"))


def _anthropic_usage(total: int, cached: int, output: int) -> Json:
    return {"usage": {"input_tokens": total - cached, "cache_read_input_tokens": cached, "output_tokens": output}}


def _openai_usage(input_name: str, output_name: str) -> Callable[[int, int, int], Json]:
    return lambda total, cached, output: {
        "usage": {input_name: total, f"{input_name}_details": {"cached_tokens": cached}, output_name: output}
    }


WIRES = {
    "anthropic": Wire("/v1/messages", _anthropic_usage),
    "bedrock": Wire("/model/{model}/invoke", _anthropic_usage),
    "chat": Wire("/v1/chat/completions", _openai_usage("prompt_tokens", "completion_tokens")),
    "responses": Wire("/v1/responses", _openai_usage("input_tokens", "output_tokens")),
    "gemini": Wire(
        "/v1beta/models/{model}:generateContent",
        lambda total, cached, output: {
            "usageMetadata": {
                "promptTokenCount": total,
                "cachedContentTokenCount": cached,
                "candidatesTokenCount": output,
            }
        },
    ),
    "converse": Wire(
        "/model/{model}/converse",
        lambda total, cached, output: {
            "usage": {"inputTokens": total - cached, "cacheReadInputTokens": cached, "outputTokens": output}
        },
    ),
    "ollama": Wire(
        "/api/chat", lambda total, _, output: {"done": True, "prompt_eval_count": total, "eval_count": output}
    ),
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

    def tokens(self, local: int | None) -> int:
        """Of a request, or of a part that it starts with."""
        return 0 if local is None else round(local * self.ratio) + self.unlogged


class Cache:
    """Holds each request whole, and its system text and tools apart, for as long as that model's provider does."""

    def __init__(self) -> None:
        self._held: dict[tuple[object, bytes], tuple[float, int]] = {}

    def use(self, turn: Turn, keys: Iterable[bytes], local: int) -> int | None:
        """Take in a request of `local` tokens by Reefline's count, and return how many were cached, if any part was.

        `keys` stand for its history and for each shorter one, longest first.
        """
        root, keys = turn.head.key, iter(keys)
        whole = next(keys)
        longest = next((key for key in chain([whole], keys) if (root, key) in self._held), b"")
        cached = None
        for key in ((root, longest), (root, b"")):
            used, tokens = self._held.get(key, (None, 0))
            if used is not None and not prompt_cache.has_expired(turn.step.model, turn.head.body, turn.time - used):
                self._held[key], cached = (turn.time, tokens), min(tokens, local)
                break
        self._held[root, whole], self._held[root, b""] = (turn.time, local), (turn.time, turn.fixed)
        return cached


def bill(tokens: int, cached: int, output: int) -> Bill:
    """What is not read from the cache is written to it. Where that has no price of its own, it costs plain input."""
    if tokens < _LEAST_CACHED:
        return Bill(tokens, 0, 0, output)
    cached = cached if cached >= _LEAST_CACHED else 0
    return Bill(0, cached, tokens - cached, output)
