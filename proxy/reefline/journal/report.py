"""Is it helping? The journal's totals, priced and compared, as `reefline report --json` prints them."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from reefline.journal.prices import price
from reefline.store import Query, Store
from reefline.store.counters import Tally, labelled
from reefline.store.rollups import SLOT, Cohort, Line, Period, Rollups, total

MIN_CONVERSATIONS = 10
MIN_REQUESTS = 100
CONVERSATION_ROWS = 20
NANO = 10**9  # tallies hold whole numbers, so money goes in as billionths of a dollar

# The counters that a summary reads, each with the one that stands for it when a request was sent as it came.
_AS_RECEIVED = {"tokens_out": "tokens_in", "bytes_out": "bytes_in", "usd:with": "usd:without"}
_PLAIN = ("conversations", "requests", "errors", "input", "cached", "priced", "usd:broken", *_AS_RECEIVED.values())
_FIGURES = {name: name for name in _PLAIN} | _AS_RECEIVED

By = Literal["model", "day", "conversation"]


class Summary(Struct):
    """Some requests in total. Money is an estimate in US dollars, and None where nothing could be priced."""

    name: str
    conversations: int
    requests: int
    tokens_received: int
    tokens_saved: int
    bytes_received: int
    bytes_saved: int
    cost: float | None
    cost_without: float | None
    cache_broken: float | None
    money_saved: float | None  # net of `cache_broken`; it may be negative
    cost_per_request: float | None
    cached_share: float | None
    error_share: float | None


class Reason(Struct):
    """The edits made for one reason, and the signs that they were wrong."""

    reason: str
    edits: int
    tokens: int
    repeated: int
    recalled: int


class Comparison(Struct):
    """A correlation, never a cause. `finding` is None when a side has too little data."""

    name: str
    sides: tuple[Summary, Summary]
    finding: str | None


class Report(Struct, kw_only=True):
    since: float | None
    until: float | None
    total: Summary
    shadow: Summary | None  # what would have been saved; not part of `total`
    by: By
    rows: list[Summary]
    state: str
    outcomes: Tally
    reasons: dict[str, Tally]
    judge: Tally
    edits: list[Reason]
    overflows: Tally
    cache_misses: Tally
    thinking_dropped: Tally
    comparisons: list[Comparison]
    subagents: Summary
    subagent_token_share: float | None
    caveats: list[str]


class _Dated(NamedTuple):
    start: float
    line: Line


async def build(store: Store, query: Query, by: By = "model", split: float | None = None) -> Report:
    dated = await _read(store, query)
    lines = _of(dated)
    real, shadow = ([line for line in lines if line.source.shadow is mode] for mode in (False, True))
    tally = total(lines)
    relieved, unrelieved = (
        _summary("relieved", _of(dated, "relieved")),
        _summary("unrelieved", _of(dated, "unrelieved")),
    )
    comparisons = [_compare("Relieved beside unrelieved conversations", relieved, unrelieved)]
    if split is not None:
        before = _summary("before", _of(await _read(store, query._replace(until=min(split, query.until)))))
        after = _summary("after", _of(await _read(store, query._replace(since=max(split, query.since)))))
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(split))
        comparisons.append(_compare(f"After beside before {date}", after, before))
    subagents = _summary("sub-agents", [line for line in lines if line.source.subagent])
    outcomes = labelled(tally, "outcome")
    return Report(
        since=query.since or None,
        until=None if math.isinf(query.until) else query.until,
        total=_summary("total", real),
        shadow=_summary("shadow", shadow, would_have=True) if shadow else None,
        by=by,
        rows=await _rows(store, query, by, dated),
        state=_state(tally, total(real)),
        outcomes=outcomes,
        reasons={outcome: found for outcome in outcomes if (found := labelled(tally, f"reason:{outcome}"))},
        judge=labelled(tally, "judge"),
        edits=_edits(tally),
        overflows={"recovered": tally.get("recovered", 0), "refused": tally.get("outcome:refused", 0)},
        cache_misses={"edit": 0, "expiry": 0, "other": 0} | labelled(tally, "miss"),
        thinking_dropped={"requests": tally.get("thinking_requests", 0), "blocks": tally.get("thinking_blocks", 0)},
        comparisons=comparisons,
        subagents=subagents,
        subagent_token_share=_ratio(subagents.tokens_received, tally.get("tokens_in", 0)),
        caveats=_caveats(tally),
    )


async def _read(store: Store, query: Query) -> list[_Dated]:
    periods: Iterable[Period]
    if query.conversation is None:
        periods = await store.journal.periods(query.since, query.until)
    else:
        rollups = Rollups()
        async for page in store.journal.records(query):
            rollups.add_records(page)
        periods = (period for period in rollups.periods.values() if period.span == SLOT)
    return [
        _Dated(period.start, _priced(line, period.start))
        for period in periods
        for line in period.lines
        if query.model in (None, line.source.model)
    ]


def _priced(line: Line, moment: float) -> Line:
    if metered := line.tally.get("metered"):
        if dollars := price(line.tally, line.source.route, line.source.model, moment):
            line.tally |= {f"usd:{account}": round(amount * NANO) for account, amount in dollars.items()}
            line.tally["priced"] = metered
        else:
            line.tally[f"unpriced:{line.source.model}"] = metered
    return line


def _of(dated: Iterable[_Dated], cohort: Cohort = "all") -> list[Line]:
    return [each.line for each in dated if each.line.cohort == cohort]


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _summary(name: str, lines: Sequence[Line], would_have: bool = False) -> Summary:
    """Shadow requests were billed as they came and saved nothing, except in the summary of what they would have."""
    tally: defaultdict[str, int] = defaultdict(int)
    for line in lines:
        for figure, as_received in _FIGURES.items():
            tally[figure] += line.tally.get(as_received if line.source.shadow and not would_have else figure, 0)

    def dollars(amount: float) -> float | None:
        return amount / NANO if tally["priced"] else None

    return Summary(
        name=name,
        conversations=tally["conversations"],
        requests=tally["requests"],
        tokens_received=tally["tokens_in"],
        tokens_saved=tally["tokens_in"] - tally["tokens_out"],
        bytes_received=tally["bytes_in"],
        bytes_saved=tally["bytes_in"] - tally["bytes_out"],
        cost=dollars(tally["usd:with"]),
        cost_without=dollars(tally["usd:without"]),
        cache_broken=dollars(tally["usd:broken"]),
        money_saved=dollars(tally["usd:without"] - tally["usd:with"]),
        cost_per_request=dollars(tally["usd:with"] / max(tally["priced"], 1)),
        cached_share=_ratio(tally["cached"], tally["input"]),
        error_share=_ratio(tally["errors"], tally["requests"]),
    )


async def _rows(store: Store, query: Query, by: By, dated: Sequence[_Dated]) -> list[Summary]:
    if by == "conversation" and query.conversation is None:
        recent = await store.journal.conversations(query, CONVERSATION_ROWS)
        return [_summary(each.id, [_priced(line, each.last) for line in each.lines]) for each in recent]
    groups = defaultdict(list)
    for start, line in dated:
        if line.cohort == "all" and line.tally.get("requests"):
            day = time.strftime("%Y-%m-%d", time.gmtime(start))
            groups[{"day": day, "model": line.source.model, "conversation": query.conversation}[by]].append(line)
    rows = [_summary(name or "(none)", lines) for name, lines in groups.items()]
    return sorted(rows, key=lambda row: row.name if by == "day" else -row.tokens_received)


def _edits(tally: Tally) -> list[Reason]:
    figures = [labelled(tally, figure) for figure in ("edits", "edit_tokens", "repeated", "recalled")]
    reasons = dict.fromkeys(reason for figure in figures for reason in figure)
    return [Reason(reason, *(figure.get(reason, 0) for figure in figures)) for reason in reasons]


def _shortened(tally: Tally) -> int:
    return tally.get("outcome:relieved", 0) + tally.get("outcome:planned", 0)


def _state(tally: Tally, real: Tally) -> str:
    """One sentence that tells a dormant proxy from a working one."""
    requests = tally.get("requests", 0)
    if not requests:
        return "No requests in this range."
    if shortened := _shortened(real):
        reliefs = real.get("outcome:relieved", 0)
        return f"Working: {shortened:,} of {requests:,} requests were shortened, and {reliefs:,} made a new plan."
    blind = tally.get("no_trigger", 0)
    causes = {
        "ran in shadow mode, and would have been shortened": _shortened(tally),
        "had no known window (set --window)": blind,
        "stayed under the trigger": tally.get("outcome:untouched", 0) - blind,
        "were over the trigger, but relief was declined": tally.get("outcome:declined", 0),
        "were not histories that Reefline can edit": tally.get("outcome:passed", 0),
        "were refused": tally.get("outcome:refused", 0),
        "met a failure in Reefline": tally.get("outcome:failed", 0),
    }
    why = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    return f"Dormant: no request was shortened. {why}."


def _compare(name: str, first: Summary, second: Summary) -> Comparison:
    if any(side.conversations < MIN_CONVERSATIONS or side.requests < MIN_REQUESTS for side in (first, second)):
        return Comparison(name, (first, second), None)
    one, other = first.cost_per_request, second.cost_per_request
    findings = [f"{one / other:.2f} times the cost a request"] if one is not None and other else []
    findings.append(f"{first.error_share:.1%} errors against {second.error_share:.1%}")
    return Comparison(name, (first, second), f"{first.name} had {' and '.join(findings)}")


def _caveats(tally: Tally) -> list[str]:
    caveats = ["Money is an estimate at list prices, from the usage that providers reported."]
    if unmetered := tally.get("served", 0) - tally.get("metered", 0):
        caveats.append(f"{unmetered:,} replies reported no usage, and are left out of the money.")
    if unpriced := labelled(tally, "unpriced"):
        models = ", ".join(name or "(none)" for name in list(unpriced)[:5])
        caveats.append(f"{sum(unpriced.values()):,} requests are left out of the money for want of a price: {models}.")
    if beyond := tally.get("beyond_window"):
        caveats.append(
            f"{beyond:,} requests would not have fitted as they came. The money compares each with a full window, "
            "not with what the client might have done instead, such as compacting."
        )
    return caveats
