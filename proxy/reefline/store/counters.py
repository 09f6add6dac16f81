"""What one request adds to the totals: named counters, which sum over any set of requests.

A name is `figure` or `figure:label`. Bills are counted in tokens, and priced only when a report is made.
Users' stores hold these names: add new ones, and rename none.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct

from reefline.formats.record import Record, Usage
from reefline.store.baseline import SUMMARY_TOKENS, Baseline

Tally = dict[str, int]

# The input sizes above which some model's price steps up. Bills are kept apart by the band that they fall in.
BANDS = (32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000, 524_288)
SHORTENED = ("relieved", "planned")


class Bill(NamedTuple):
    """Tokens by their price. `fresh` input was neither read from the cache nor written to it."""

    fresh: int
    cached: int
    written: int
    output: int


class Previous(Struct):
    """What the estimate needs to know of a conversation's earlier requests."""

    tokens_in: int = 0
    saved: int = 0
    largest: int = 0
    edits: set[str] = set()
    """The last plan's edits, abridged. A relief lists them again, and each is counted once."""


def add(total: Tally, part: Tally, sign: int = 1) -> None:
    for name, value in part.items():
        total[name] = total.get(name, 0) + sign * value


def labelled(tally: Tally, figure: str) -> Tally:
    """One figure's counters by label, largest first."""
    prefix = f"{figure}:"
    found = [(name.removeprefix(prefix), value) for name, value in tally.items() if value and name.startswith(prefix)]
    return dict(sorted(found, key=lambda pair: (-pair[1], pair[0])))


def was_refused(record: Record) -> bool:
    """Whether the client was told that the request is too long. In shadow mode, only the provider tells it so."""
    if record.shadow:
        return bool(record.overflows) or (record.outcome == "refused" and is_held(record))
    return record.outcome == "refused"


def is_error(record: Record) -> bool:
    """A 426 only turns a client from a WebSocket to HTTP."""
    return record.status >= 400 and record.status != 426


def is_held(record: Record) -> bool:
    """Whether the provider holds the history, so that the request has nothing to shorten."""
    return record.reason.startswith("held-history")


def was_served(record: Record) -> bool:
    """Whether a model read this request."""
    return not record.counting and not was_refused(record) and (record.status < 400 or record.usage is not None)


def tokens_saved(record: Record) -> int:
    """What a plan took out of a request, or in shadow mode would have."""
    return 0 if record.outcome == "refused" else record.tokens_in - record.tokens_out


def count(tally: defaultdict[str, int], record: Record, previous: Previous) -> None:
    if record.counting:
        tally["counting"] += 1
        return
    tally["requests"] += 1
    tally[f"outcome:{record.outcome}"] += 1
    if record.shadow and was_refused(record):
        tally["shadow_refused"] += 1
        tally["beyond_window"] += record.outcome in SHORTENED
    if record.client_compacted:
        tally["client_compacted"] += 1
        tally["compactions"] += record.shadow and record.outcome in SHORTENED
    for name in ("fault", "output_lowered_to", "truncated"):
        if getattr(record, name):
            tally[name] += 1
    if record.reason:
        tally[f"reason:{record.outcome}:{record.reason.partition(':')[0][:60]}"] += 1  # details follow a colon
    if is_error(record):
        tally["errors"] += 1
    if record.outcome == "untouched" and record.trigger is None:
        tally["no_trigger"] += 1
    if record.overflows and was_served(record):
        tally["recovered"] += 1
    if record.cache_miss:
        tally[f"miss:{record.cache_miss}"] += 1
    if record.thinking_dropped:
        tally["thinking_requests"] += 1
        tally["thinking_blocks"] += record.thinking_dropped
    if record.judge:
        tally[f"judge:{record.judge.outcome}"] += 1
    for regret in () if record.shadow else record.regrets:  # in shadow mode the agent missed nothing
        tally[f"{regret.kind}:{regret.reason}"] += 1
    if record.edits:
        edits = {f"{edit.message}:{edit.id[-6:]}": edit for edit in record.edits}
        for key, edit in edits.items():
            if key not in previous.edits:
                tally[f"edits:{edit.reason}"] += 1
                tally[f"edit_tokens:{edit.reason}"] += edit.tokens_before - edit.tokens_after
        previous.edits = set(edits)
    if was_served(record):
        _count_sizes(tally, record, previous)


def _count_sizes(tally: defaultdict[str, int], record: Record, previous: Previous) -> None:
    saved, baseline = tokens_saved(record), Baseline.of(record)
    tally["served"] += 1
    tally["tokens_in"] += record.tokens_in
    tally["tokens_out"] += record.tokens_in - saved
    tally["bytes_in"] += record.bytes_in
    tally["bytes_out"] += record.bytes_out
    tally["first_byte_ms"] += round(record.timings.first_byte)
    if baseline.compacts:
        tally["client_compacts"] += 1
    # A request that went as it came shows what really happens without Reefline, so it needs no model.
    modelled = bool(saved) and not record.shadow
    before = max(previous.largest, previous.tokens_in)
    compacted = modelled and before > 0 and baseline.compactions(record.tokens_in) > baseline.compactions(before)
    if compacted:
        tally["compactions"] += 1
    if modelled and (record.reason == "overflow" or baseline.refuses(record.tokens_in)):
        tally["beyond_window"] += 1
    if usage := record.usage:
        tally["metered"] += 1
        tally["input"] += usage.input
        tally["cached"] += usage.cached
        actual = _bill(usage, usage.input, usage.cached)
        _charge(tally, "with", _shadowed(record, usage, saved) if record.shadow else actual)
        for bill in _unrelieved(record, usage, previous, compacted) if modelled else [actual]:
            _charge(tally, "without", bill)
        if modelled and record.cache_miss == "edit":
            lost, band = max(usage.input - _added(record, previous) - usage.cached, 0), bisect_left(BANDS, usage.input)
            tally[f"broken:{band}:{'written' if usage.cache_write else 'fresh'}"] += lost
            tally[f"broken:{band}:cached"] -= lost
    previous.tokens_in, previous.saved, previous.largest = record.tokens_in, saved, max(before, record.tokens_in)


def _added(record: Record, previous: Previous) -> int:
    return max(record.tokens_in - previous.tokens_in, 0) if previous.tokens_in else 0


def _bill(usage: Usage, size: int, cached: int) -> Bill:
    """The bill for an input of another size, from a provider that caches as it did for `usage`."""
    size = max(size, 0)
    cached = max(0, min(cached, size))
    unwritten = max(usage.input - usage.cached - usage.cache_write, 0)
    written = max(size - cached - unwritten, 0) if usage.cache_write else 0
    return Bill(size - cached - written, cached, written, usage.output)


def _unrelieved(record: Record, usage: Usage, previous: Previous, compacted: bool) -> list[Bill]:
    """What the baseline would have been billed for this turn: the request, and before it any compaction."""
    baseline, saved = Baseline.of(record), tokens_saved(record)
    size = baseline.size(record.tokens_in) + usage.input - record.tokens_out  # corrected by the provider's count
    size = size if baseline.compacts else max(size, usage.input)
    warm = record.cache_miss == "edit" or (usage.cached and not record.cache_miss)
    if compacted:
        old = baseline.size(previous.tokens_in)
        summary = _bill(usage, old, old if warm else usage.cached)._replace(output=SUMMARY_TOKENS)
        return [summary, _bill(usage, size, baseline.fixed if warm else usage.cached)]
    if record.cache_miss == "edit":
        return [_bill(usage, size, size - _added(record, previous))]
    if not warm:
        return [_bill(usage, size, usage.cached)]
    first_sent = max(saved - previous.saved, 0) if record.outcome == "relieved" else 0
    return [_bill(usage, size, size - (usage.input - usage.cached) - first_sent)]


def _shadowed(record: Record, usage: Usage, saved: int) -> Bill:
    """What the request would have cost under its plan. A new plan loses the cache of every message."""
    kept = min(Baseline.of(record).fixed, usage.cached) if record.outcome == "relieved" else usage.cached - saved
    return _bill(usage, usage.input - saved, kept)


def _charge(tally: defaultdict[str, int], account: str, bill: Bill) -> None:
    band = bisect_left(BANDS, bill.fresh + bill.cached + bill.written)
    for name, tokens in zip(_NAMES[account][band], bill, strict=True):
        if tokens:
            tally[name] += tokens


_NAMES = {
    account: [[f"{account}:{band}:{kind}" for kind in Bill._fields] for band in range(len(BANDS) + 1)]
    for account in ("with", "without")
}
