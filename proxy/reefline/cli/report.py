"""`reefline report`: what Reefline saved, and what it cost."""

import argparse
import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from typing import get_args

import msgspec

from reefline.cli.filters import add_filters, moment, query_of
from reefline.cli.options import add_json, add_settings
from reefline.cli.tables import cell, dollars, percent, size, table
from reefline.journal.report import (
    CONVERSATION_ROWS,
    MIN_CONVERSATIONS,
    MIN_REQUESTS,
    By,
    Comparison,
    Report,
    Summary,
    build,
)
from reefline.settings.model import Settings
from reefline.store import opened
from reefline.store.counters import Tally

OUTCOMES = {
    "relieved": "got a new plan",
    "planned": "went under an earlier plan",
    "untouched": "needed no relief",
    "declined": "were over the trigger, but declined",
    "passed": "passed through unread",
    "refused": "were refused",
    "failed": "went on after a failure",
}
HEADINGS = {
    "model": "By model",
    "day": "By day (UTC)",
    "conversation": f"By conversation (up to {CONVERSATION_ROWS} that were last active, each in whole)",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_filters(parser)
    parser.add_argument("--by", choices=get_args(By), default="model", help="The table's rows (default model)")
    parser.add_argument("--split", type=moment, metavar="WHEN", help="Compare the time before this with the time after")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    async def read() -> Report:
        async with opened(settings) as store:
            return await build(store, await query_of(arguments, store), arguments.by, arguments.split)

    report = asyncio.run(read())
    print(json.dumps(msgspec.to_builtins(report)) if arguments.json else "\n\n".join(_sections(report)))
    return 0


def _sections(report: Report) -> Iterator[str]:
    yield f"{_range(report)}\n{report.state}"
    if not report.outcomes:
        return
    if report.total.requests:
        yield _savings("Saved", report.total)
    if report.shadow:
        yield _savings("Would have saved, in shadow mode", report.shadow)
    heading = (report.by, "requests", "tokens received", "saved", "cost", "saved")
    rows = [
        (r.name, r.requests, r.tokens_received, r.tokens_saved, dollars(r.cost), dollars(r.money_saved))
        for r in report.rows
    ]
    yield _section(HEADINGS[report.by], [heading, *rows], range(1, 6))
    outcomes = [
        (count, about, _counts(report.reasons.get(name, {}), ""))
        for name, about in OUTCOMES.items()
        if (count := report.outcomes.get(name))
    ]
    yield _section("Requests", outcomes, [0])
    if report.edits:
        edits = [(each.reason, each.edits, each.tokens, each.repeated, each.recalled) for each in report.edits]
        columns = ("reason", "edits", "tokens removed", "calls repeated", "recalled")
        yield _section("Edits, and the price of being wrong", [columns, *edits], range(1, 5))
    misses, thinking = report.cache_misses, report.thinking_dropped
    share = percent(report.subagent_token_share)
    effects = [
        ("Overflows", f"{report.overflows['recovered']:,} recovered, {report.overflows['refused']:,} refused"),
        ("Cache misses", f"{misses['edit']:,} from our edits, {misses['expiry']:,} expired, {misses['other']:,} other"),
        ("Thinking dropped", f"{thinking['blocks']:,} blocks, summed over {thinking['requests']:,} requests"),
        ("Judge", _counts(report.judge, "not consulted")),
        ("Sub-agents", f"{report.subagents.requests:,} requests, {share} of the tokens received"),
    ]
    yield _section("Also", effects)
    yield from map(_comparison, report.comparisons)
    yield "\n".join(map(cell, report.caveats))


def _range(report: Report) -> str:
    bounds = [
        f"{word} {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(moment))}"
        for word, moment in (("from", report.since), ("until", report.until))
        if moment
    ]
    return f"Requests {' '.join(bounds)}" if bounds else "All requests"


def _section(title: str, rows: Sequence[Sequence[object]], right: Sequence[int] = ()) -> str:
    return f"{title}\n{table(rows, right, indent='  ')}"


def _counts(counts: Tally, otherwise: str) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or otherwise


def _savings(title: str, summary: Summary) -> str:
    def of(part: float, whole: float) -> str:
        return percent(part / whole if whole else None)

    money = "no request could be priced"
    if summary.cost_without is not None:
        money = f"estimate: {dollars(summary.cost)} against {dollars(summary.cost_without)} without Reefline"
        money += f", net of {dollars(summary.cache_broken)} of cache that edits broke" if summary.cache_broken else ""
    tokens, data = summary.tokens_received, summary.bytes_received
    rows = [
        ("Tokens", summary.tokens_saved, f"{of(summary.tokens_saved, tokens)} of {tokens:,}"),
        ("Bytes", size(summary.bytes_saved), f"{of(summary.bytes_saved, data)} of {size(data)}"),
        ("Money", dollars(summary.money_saved), money),
    ]
    return _section(title, rows, [1])


def _comparison(comparison: Comparison) -> str:
    rows: list[Sequence[object]] = [("", "conversations", "requests", "cost a request", "cached", "errors")]
    for side in comparison.sides:
        shares = percent(side.cached_share), percent(side.error_share)
        rows.append((side.name, side.conversations, side.requests, dollars(side.cost_per_request), *shares))
    verdict = (
        f"{comparison.finding.capitalize()}. That is a correlation: the two sides did different work."
        if comparison.finding
        else f"Too little data for a verdict: each side needs {MIN_CONVERSATIONS} conversations and {MIN_REQUESTS} "
        "requests. Any difference is only a correlation."
    )
    return f"{_section(comparison.name, rows, range(1, 6))}\n  {verdict}"
