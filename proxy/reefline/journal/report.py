"""Is it helping? The journal's totals, priced and compared, as `reefline report --json` prints them."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from reefline._util.figures import counted
from reefline.journal.summary import Summary, of_conversation, priced, ratio, summarise
from reefline.store import Query, Store
from reefline.store.baseline import SUMMARY_TOKENS
from reefline.store.counters import Tally, add, labelled
from reefline.store.rollups import SLOT, Cohort, Line, Period, Rollups, total

MIN_CONVERSATIONS = 10
MIN_REQUESTS = 100
CONVERSATION_ROWS = 20

By = Literal["model", "day", "conversation"]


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
    events: Tally
    cache_misses: Tally
    thinking_dropped: Tally
    comparisons: list[Comparison]
    subagents: Summary
    subagent_token_share: float | None
    caveats: list[str]
    conversation: Summary | None  # the whole of the one that was asked for


class _Dated(NamedTuple):
    start: float
    line: Line


async def build(
    store: Store, query: Query, by: By = "model", split: float | None = None, rows: int = CONVERSATION_ROWS
) -> Report:
    dated = await _read(store, query)
    lines = _of(dated)
    real, shadow = ([line for line in lines if line.source.shadow is mode] for mode in (False, True))
    tally = _happened(real, shadow)
    relieved, unrelieved = (
        summarise("relieved", _of(dated, "relieved")),
        summarise("unrelieved", _of(dated, "unrelieved")),
    )
    comparisons = [_compare("Relieved beside unrelieved conversations", relieved, unrelieved)]
    if split is not None:
        before = summarise("before", await lines_in(store, query._replace(until=min(split, query.until))))
        after = summarise("after", await lines_in(store, query._replace(since=max(split, query.since))))
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(split))
        comparisons.append(_compare(f"After beside before {date}", after, before))
    subagents = summarise("sub-agents", [line for line in lines if line.source.subagent])
    outcomes = labelled(tally, "outcome")
    asked = await store.journal.conversations(Query(conversation=query.conversation), 1) if query.conversation else []
    return Report(
        since=query.since or None,
        until=None if math.isinf(query.until) else query.until,
        total=summarise("total", real),
        shadow=summarise("shadow", shadow, would_have=True) if shadow else None,
        by=by,
        rows=await _rows(store, query, by, dated, rows),
        state=_state(tally, total(real)),
        outcomes=outcomes,
        reasons={outcome: found for outcome in outcomes if (found := labelled(tally, f"reason:{outcome}"))},
        judge=labelled(tally, "judge"),
        edits=_edits(tally),
        overflows={
            "recovered": tally.get("recovered", 0),
            "refused": tally.get("outcome:refused", 0) + tally.get("shadow_refused", 0),
            "held_history": sum(tally.get(f"reason:{name}:held-history", 0) for name in ("refused", "would-refuse")),
        },
        events={name: tally.get(name, 0) for name in ("client_compacted", "fault", "output_lowered_to", "truncated")},
        cache_misses={"edit": 0, "expiry": 0, "other": 0} | labelled(tally, "miss"),
        thinking_dropped={"requests": tally.get("thinking_requests", 0), "blocks": tally.get("thinking_blocks", 0)},
        comparisons=comparisons,
        subagents=subagents,
        subagent_token_share=ratio(subagents.tokens_received, tally.get("tokens_in", 0)),
        caveats=caveats(lines),
        conversation=of_conversation(asked[0]) if asked else None,
    )


async def lines_in(store: Store, query: Query) -> list[Line]:
    """The priced totals of some requests."""
    return _of(await _read(store, query))


def _happened(real: Sequence[Line], shadow: Sequence[Line]) -> Tally:
    """A refusal in shadow mode never reached the client, so it goes under another name."""
    tally = total(real)
    add(tally, {name.replace(":refused", ":would-refuse"): count for name, count in total(shadow).items()})
    return tally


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
        _Dated(period.start, priced(line, period.start))
        for period in periods
        for line in period.lines
        if query.model in (None, line.source.model)
    ]


def _of(dated: Iterable[_Dated], cohort: Cohort = "all") -> list[Line]:
    return [each.line for each in dated if each.line.cohort == cohort]


async def _rows(store: Store, query: Query, by: By, dated: Sequence[_Dated], most: int) -> list[Summary]:
    if by == "conversation" and query.conversation is None:
        return [of_conversation(each) for each in await store.journal.conversations(query, most)]
    groups = defaultdict(list)
    for start, line in dated:
        if line.cohort == "all" and line.tally.get("requests"):
            day = time.strftime("%Y-%m-%d", time.gmtime(start))
            groups[{"day": day, "model": line.source.model, "conversation": query.conversation}[by]].append(line)
    rows = [summarise(name or "(none)", lines) for name, lines in groups.items()]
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
        "ran in shadow mode, and could not have been made to fit": tally.get("outcome:would-refuse", 0),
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


def caveats(lines: Sequence[Line]) -> list[str]:
    """What the money leaves out, and what it assumes."""
    tally, real = total(lines), total(line for line in lines if not line.source.shadow)
    said = ["Money is an estimate at list prices, from the usage that providers reported."]
    if unmetered := tally.get("served", 0) - tally.get("metered", 0):
        said.append(f"Left out of the money, since the reply reported no usage: {counted(unmetered, 'request')}.")
    if unpriced := labelled(tally, "unpriced"):
        models = ", ".join(name or "(none)" for name in list(unpriced)[:5])
        said.append(
            f"Left out of the money, for want of a price: {counted(sum(unpriced.values()), 'request')} ({models})."
        )
    if real.get("client_compacts") and _shortened(real):
        said.append(
            f"The client's own compaction is a model: at its limit the client pays for a summary of {SUMMARY_TOKENS:,} "
            "tokens, goes on from a fifth of that limit, and does the same work. What a summary loses is not priced."
        )
    if beyond := real.get("beyond_window"):
        said.append(
            f"{counted(beyond, 'request')} would not have fitted without Reefline. A refusal stops the work and costs "
            "nothing, so each is priced as if it had been served with a full window and a cache that never broke."
        )
    if any(line.source.shadow for line in lines):
        said.append(
            "In shadow mode, the other side is what was really billed. Where the client compacted, both sides go on "
            "from its summary, which flatters Reefline: it would have kept more."
        )
    return said
