"""Prometheus metrics. Observing is plain arithmetic; the client library is loaded only when someone scrapes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from reefline.formats.record import Record
from reefline.store.counters import was_served

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_LABEL_VALUES = 50
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)

COUNTERS = {
    "requests": ("Requests, by what Reefline did and the class of their status", ("dialect", "outcome", "status")),
    "tokens": ("Estimated input tokens, as received and as forwarded", ("model", "side")),
    "bytes": ("Request bodies, as received and as forwarded", ("side",)),
    "usage_tokens": ("Tokens as the provider reported them; input includes the cached", ("model", "kind")),
    "edits": ("Edits in new plans", ("reason",)),
    "declines": ("Requests over the trigger that got no new plan", ("reason",)),
    "overflows": ("Size refusals from providers", ()),
    "cache_misses": ("Prompt cache misses", ("cause",)),
    "regrets": ("Calls repeated and originals recalled after a cut", ("kind", "reason")),
    "thinking_dropped": ("Thinking blocks that edits invalidated, counted in each request", ()),
    "judge_consultations": ("Reliefs that consulted the judge", ("outcome",)),
}
HISTOGRAMS = {
    "prepare": "Reefline's work before a request leaves",
    "relief": "The making of a new plan",
    "first_byte": "The wait for the first byte of a reply",
}


class Metrics:
    def __init__(self) -> None:
        self._counts: dict[str, defaultdict[tuple[str, ...], int]] = {name: defaultdict(int) for name in COUNTERS}
        self._buckets = {name: [0] * (len(SECONDS) + 1) for name in HISTOGRAMS}
        self._sums = dict.fromkeys(HISTOGRAMS, 0.0)
        self._seen: dict[str, dict[str, str]] = {"model": {}, "reason": {}}

    def observe(self, record: Record) -> None:
        counts = self._counts
        counts["requests"][record.dialect, record.outcome, f"{record.status // 100}xx"] += 1
        if was_served(record):
            self._observe_sizes(record)
        if record.outcome == "declined":
            counts["declines"][(self._label("reason", record.reason.partition(":")[0]),)] += 1
        for edit in record.edits:
            counts["edits"][(self._label("reason", edit.reason),)] += 1
        for regret in record.regrets:
            counts["regrets"][regret.kind, self._label("reason", regret.reason)] += 1
        if record.cache_miss:
            counts["cache_misses"][(record.cache_miss,)] += 1
        if record.judge:
            counts["judge_consultations"][(record.judge.outcome,)] += 1
        counts["overflows"][()] += record.overflows
        counts["thinking_dropped"][()] += record.thinking_dropped
        for name, buckets in self._buckets.items():
            if seconds := getattr(record.timings, name) / 1000:
                buckets[bisect_left(SECONDS, seconds)] += 1
                self._sums[name] += seconds

    def _observe_sizes(self, record: Record) -> None:
        model = self._label("model", record.model)
        tokens, sizes, reported = self._counts["tokens"], self._counts["bytes"], self._counts["usage_tokens"]
        tokens[model, "received"] += record.tokens_in
        tokens[model, "forwarded"] += record.tokens_in if record.shadow else record.tokens_out
        sizes[("received",)] += record.bytes_in
        sizes[("forwarded",)] += record.bytes_in if record.shadow else record.bytes_out
        if record.usage:
            for kind in record.usage.__struct_fields__:
                reported[model, kind] += getattr(record.usage, kind)

    def _label(self, name: str, value: str) -> str:
        """Clients choose model names, so only the first few get a series of their own."""
        seen, value = self._seen[name], value[:80]
        if value not in seen and len(seen) < MAX_LABEL_VALUES:
            seen[value] = value.encode(errors="replace").decode()
        return seen.get(value, "other")

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        for name, (about, labels) in COUNTERS.items():
            counter = CounterMetricFamily(f"reefline_{name}", about, labels=labels)
            for values, count in self._counts[name].copy().items():  # a scrape may run in another thread
                counter.add_metric(values, count)
            yield counter
        for name, about in HISTOGRAMS.items():
            buckets = list(zip([*map(str, SECONDS), "+Inf"], accumulate(self._buckets[name]), strict=True))
            yield HistogramMetricFamily(f"reefline_{name}_seconds", about, buckets, self._sums[name])

    def render(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)
