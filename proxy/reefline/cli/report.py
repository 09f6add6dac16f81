"""`reefline report`: what Reefline saved, and what it cost."""

import argparse
import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from typing import get_args

import msgspec

from reefline._util.figures import counted, dollars
from reefline.cli.filters import add_filters, count, moment, query_of
from reefline.cli.options import add_json, add_settings
from reefline.cli.tables import cell, percent, size, table
from reefline.journal.report import (
    CONVERSATION_ROWS,
    MIN_CONVERSATIONS,
    MIN_REQUESTS,
    By,
    Comparison,
    Report,
    build,
)
from reefline.journal.summary import Summary
from reefline.judge import Standing, standings
from reefline.settings.model import Settings
from reefline.store import opened
from reefline.store.counters import Tally

OUTCOMES = {
    "relieved": "shortened by a new plan",
    "planned": "shortened by an earlier plan",
    "untouched": "needed no relief",
    "declined": "over the trigger, but declined",
    "passed": "passed through unread",
    "refused": "refused as too long",
    "would-refuse": "could not have been made to fit",
    "failed": "went on after a failure",
}
HEADINGS = {
    "model": "By model",
    "day": "By day (UTC)",
    "conversation": "By conversation (the last active first, each in whole; -n or --until reaches older ones)",
}
EVENTS = {
    "client_compacted": ("Compactions", "by the client itself"),
    "output_lowered_to": ("Output limit", "lowered to make room"),
    "truncated": ("Truncated", "by the server, without saying so"),
    "fault": ("Faults", "in Reefline; `reefline log` names them"),
}
_IDENTITY = ("Started", "Agent", "Project", "Session", "Model")
_BASELINES = {"compaction": "compaction", "window": "full window", "mixed": "both"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_filters(parser)
    parser.add_argument("--by", choices=get_args(By), default="model", help="The table's rows (default model)")
    about = f"How many rows --by conversation has (default {CONVERSATION_ROWS})"
    parser.add_argument("-n", "--last", type=count, default=CONVERSATION_ROWS, metavar="N", help=about)
    parser.add_argument("--split", type=moment, metavar="WHEN", help="Compare the time before this with the time after")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    async def read() -> tuple[Report, list[Standing]]:
        async with opened(settings) as store:
            query = await query_of(arguments, store)
            return await build(store, query, arguments.by, arguments.split, arguments.last), await standings(store)

    report, judges = asyncio.run(read())
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(report) | {"judge_records": msgspec.to_builtins(judges)}))
    else:
        print("\n\n".join(_sections(report, judges)))
    return 0


def _sections(report: Report, judges: Sequence[Standing]) -> Iterator[str]:
    yield f"{_range(report)}\n{report.state}"
    if one := report.conversation:
        yield _section("Conversation", list(zip(("Id", *_IDENTITY), (one.name, *_identity(one)), strict=True)))
    if not report.outcomes:
        return
    if report.total.requests and (report.total.tokens_received or not report.shadow):
        yield _savings("With Reefline", report.total)
    if report.shadow:
        yield _savings("In shadow mode, what would have been", report.shadow)
    yield _rows(report)
    outcomes = [
        (count, about, _counts(report.reasons.get(name, {}), ""))
        for name, about in OUTCOMES.items()
        if (count := report.outcomes.get(name))
    ]
    yield _section("Requests" + " (in shadow mode, as they would have been)" * bool(report.shadow), outcomes, [0])
    if report.edits:
        edits = [(each.reason, each.edits, each.tokens, each.repeated, each.recalled) for each in report.edits]
        columns = ("reason", "edits", "tokens removed", "calls repeated", "recalled")
        yield _section("Edits, and the price of being wrong", [columns, *edits], range(1, 5))
    misses, thinking = report.cache_misses, report.thinking_dropped
    share = percent(report.subagent_token_share)
    overflows = report.overflows
    held = f", {n:,} of them where the provider holds the history" if (n := overflows["held_history"]) else ""
    effects = [
        ("Overflows", f"{overflows['recovered']:,} recovered, {overflows['refused']:,} refused{held}"),
        *((EVENTS[name][0], f"{n:,} {EVENTS[name][1]}") for name, n in report.events.items() if n),
        ("Cache misses", f"{misses['edit']:,} from our edits, {misses['expiry']:,} expired, {misses['other']:,} other"),
        ("Thinking dropped", f"{thinking['blocks']:,} blocks, summed over {thinking['requests']:,} requests"),
        ("Judge", _counts(report.judge, "not consulted")),
        *(("", judge.summary) for judge in judges),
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


def _identity(row: Summary) -> list[object]:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(row.started))
    return [started, *(text or None for text in (row.agent, row.project, row.session, row.model))]


def _rows(report: Report) -> str:
    named = any(row.started is not None for row in report.rows)
    heading = [report.by, *(name.lower() for name in _IDENTITY if named)]
    lines: list[Sequence[object]] = [[*heading, "requests", "tokens cut", "cost", "saved", "against", "avoided"]]
    for row in report.rows:
        names = [row.name, *(_identity(row) if named else ())]
        if not row.shadow or row.shadow.requests < row.requests:
            lines.append([*names, *_figures(row, _BASELINES[row.baseline])])
        if row.shadow:
            lines.append([f"{row.name} (shadow)", *names[1:], *_figures(row.shadow, "real bill")])
    return _section(HEADINGS[report.by], lines, range(len(heading), len(heading) + 4))


def _figures(row: Summary, against: str) -> list[object]:
    avoided = {"compaction": row.compactions_avoided, "refusal": row.refusals_avoided}
    gains = ", ".join(counted(number, noun) for noun, number in avoided.items() if number)
    return [row.requests, row.tokens_saved, dollars(row.cost), dollars(row.money_saved), against, gains or None]


def _savings(title: str, summary: Summary) -> str:
    verdict, tokens, data = summary.verdict, summary.tokens_received, summary.bytes_received
    rows = [("Money", f"{verdict.money} {verdict.against}")]
    if summary.money_saved:
        broken = f", of which {dollars(summary.cache_broken)} for caches that cuts broke," * bool(summary.cache_broken)
        rows.append(("", f"{dollars(summary.cost)}{broken} against {dollars(summary.cost_without)}"))
    if verdict.gains:
        rows.append(("Gained", verdict.gains.removesuffix(".")))
    cut = f"{summary.tokens_saved:,} of the {tokens:,} tokens received"
    cut += f", and {size(summary.bytes_saved)} of {size(data)}" if summary.bytes_saved else ""
    return _section(title, [*rows, ("Cut", cut)])


def _comparison(comparison: Comparison) -> str:
    rows: list[Sequence[object]] = [("", "conversations", "requests", "cost a request", "cached", "errors")]
    for side in comparison.sides:
        shares = percent(side.cached_share), percent(side.error_share)
        rows.append((side.name, side.conversations, side.requests, dollars(side.cost_per_request, 1), *shares))
    verdict = (
        f"{comparison.finding.capitalize()}. That is a correlation: the two sides did different work."
        if comparison.finding
        else f"Too little data for a verdict: each side needs {MIN_CONVERSATIONS} conversations and {MIN_REQUESTS} "
        "requests. Any difference is only a correlation."
    )
    return f"{_section(comparison.name, rows, range(1, 6))}\n  {verdict}"
