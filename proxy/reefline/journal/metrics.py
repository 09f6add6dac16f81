"""Prometheus metrics. Worker processes that share a `PROMETHEUS_MULTIPROC_DIR` report their sum."""

import os
from collections.abc import Iterator
from functools import cache

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from reefline.formats.record import Record
from reefline.store.counters import is_held, tokens_saved, was_refused, was_served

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
    "refusals": ("Requests whose client was told that they are too long", ()),
    "faults": ("Requests that met a failure in Reefline", ()),
    "outgrown": ("Shortened requests of main agents that would not have fitted as they came", ()),
    "held_history": ("Requests whose history the provider holds", ("dialect",)),
    "shadow_tokens": ("Estimated input tokens that would have been cut, in shadow mode", ()),
    "judge_consultations": ("Reliefs that consulted the judge", ("outcome",)),
}
HISTOGRAMS = {
    "prepare": "Reefline's work before a request leaves",
    "relief": "The making of a new plan",
    "first_byte": "The wait for the first byte of a reply",
}


class Totals(Struct):
    """Since this proxy started. In shadow mode, reliefs and tokens are what would have been."""

    requests: int
    reliefs: int
    overflows: int
    refusals: int
    failures: int
    tokens_in: int
    tokens_out: int
    outgrown: int
    held: dict[str, int]


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        counters = {name: Counter(f"reefline_{name}", *row, registry=registry) for name, row in COUNTERS.items()}
        self._histograms = {
            name: Histogram(f"reefline_{name}_seconds", about, buckets=SECONDS, registry=registry)
            for name, about in HISTOGRAMS.items()
        }
        self._series = cache(lambda name, labels: counters[name].labels(*labels) if labels else counters[name])
        self._seen: dict[str, dict[str, str]] = {"model": {}, "reason": {}}

    def observe(self, record: Record) -> None:
        add = self._add
        add("requests", 1, record.dialect, record.outcome, f"{record.status // 100}xx")
        if was_served(record):
            model = self._label("model", record.model)
            add("tokens", record.tokens_in, model, "received")
            add("tokens", record.tokens_in if record.shadow else record.tokens_out, model, "forwarded")
            add("bytes", record.bytes_in, "received")
            add("bytes", record.bytes_in if record.shadow else record.bytes_out, "forwarded")
            add("shadow_tokens", record.shadow and tokens_saved(record))
            outgrown = record.tokens_in > (record.usable or record.window or record.tokens_in)
            add("outgrown", outgrown and bool(record.plan) and not (record.shadow or record.subagent))
            for kind in record.usage.__struct_fields__ if record.usage else ():
                add("usage_tokens", getattr(record.usage, kind), model, kind)
        if record.outcome == "declined":
            add("declines", 1, self._label("reason", record.reason.partition(":")[0]))
        for edit in record.edits:
            add("edits", 1, self._label("reason", edit.reason))
        for regret in record.regrets:
            add("regrets", 1, regret.kind, self._label("reason", regret.reason))
        add("cache_misses", bool(record.cache_miss), record.cache_miss)
        add("judge_consultations", bool(record.judge), record.judge.outcome if record.judge else "")
        add("refusals", was_refused(record))
        add("faults", bool(record.fault) or record.outcome == "failed")
        add("held_history", is_held(record), record.dialect)
        add("overflows", record.overflows)
        add("thinking_dropped", record.thinking_dropped)
        for name, histogram in self._histograms.items():
            if milliseconds := getattr(record.timings, name):
                histogram.observe(milliseconds / 1000)

    def collect(self) -> Iterator[Metric]:
        shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        for metric in (MultiProcessCollector(None) if shared else self._registry).collect():  # type: ignore[no-untyped-call]
            metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
            if metric.name.startswith("reefline_"):  # a program that embeds Reefline may share the folder
                yield metric

    def totals(self) -> Totals:
        samples = [sample for metric in self.collect() for sample in metric.samples]

        def total(name: str, **labels: str) -> int:
            named = (sample for sample in samples if sample.name == f"reefline_{name}_total")
            return round(sum(sample.value for sample in named if labels.items() <= sample.labels.items()))

        return Totals(
            requests=total("requests"),
            reliefs=total("requests", outcome="relieved"),
            overflows=total("overflows"),
            refusals=total("refusals"),
            failures=total("faults"),
            tokens_in=total("tokens", side="received"),
            tokens_out=total("tokens", side="forwarded") - total("shadow_tokens"),
            outgrown=total("outgrown"),
            held={s.labels["dialect"]: round(s.value) for s in samples if s.name == "reefline_held_history_total"},
        )

    def render(self) -> bytes:
        return generate_latest(self)

    def _add(self, name: str, amount: int, *labels: str) -> None:
        if amount > 0:
            self._series(name, labels).inc(amount)

    def _label(self, name: str, value: str) -> str:
        """Clients choose model names, so only the first few get a series of their own."""
        seen, value = self._seen[name], value[:80]
        if value not in seen and len(seen) < MAX_LABEL_VALUES:
            seen[value] = value.encode(errors="replace").decode()
        return seen.get(value, "other")
