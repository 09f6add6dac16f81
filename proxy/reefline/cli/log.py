"""`reefline log`: the journal, one request a line."""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import get_args

import msgspec
from rich.cells import cell_len

from reefline.cli.filters import add_filters, count, query_of
from reefline.cli.options import add_json, add_settings
from reefline.cli.tables import cell, percent
from reefline.formats.record import Outcome, Record
from reefline.journal import explain
from reefline.settings.model import Settings
from reefline.store import Query, Store, opened
from reefline.store.counters import is_held

SHOWN = 40
POLL_S = 0.25
COLUMNS = {"time": 14, "id": 8, "conversation": 12, "model": 20, "status": -6, "received": -9, "forwarded": -9}
COLUMNS |= {"full": -4, "cached": -6, "outcome": 0}
Printer = Callable[[Sequence[Record]], None]


def configure(parser: argparse.ArgumentParser) -> None:
    about = f"Only the newest N; by default {SHOWN}, or all with --json, --since or --until"
    parser.add_argument("-n", "--last", type=count, metavar="N", help=about)
    parser.add_argument("-f", "--follow", action="store_true", help="Go on printing requests as they end")
    add_filters(parser)
    parser.add_argument("--outcome", action="append", choices=get_args(Outcome), help="Only these; may be repeated")
    parser.add_argument("--caller", metavar="NAME", help="Only this caller")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    asyncio.run(_show(arguments, settings))
    return 0


async def _show(arguments: argparse.Namespace, settings: Settings) -> None:
    async with opened(settings) as store:
        query = await query_of(arguments, store)
        everything = arguments.json or query[:2] != Query()[:2]
        last = SHOWN if arguments.last is None and not everything else arguments.last
        query = query._replace(caller=arguments.caller, outcomes=arguments.outcome or ())
        show = _print_json if arguments.json else _print_lines
        if not arguments.json:
            print(_line(list(COLUMNS)))
        cursor, started = await store.journal.end(), time.time()
        shown: set[str] = set()  # those that may also come after the cursor

        def show_past(records: Sequence[Record]) -> None:
            show(records)
            shown.update(each.id for each in records if each.time + each.timings.total / 1000 > started - 600)

        if last is None:
            async for page in store.journal.records(query):
                show_past(page)
        else:
            show_past(await store.journal.newest(query, last))
        if arguments.follow:
            await _follow(store, cursor, lambda new: show([r for r in new if query.matches(r) and r.id not in shown]))
        elif not cursor and not arguments.json:
            print("The journal is empty: no request has gone through a proxy with this store.", file=sys.stderr)


async def _follow(store: Store, cursor: int, show: Printer) -> None:
    while True:
        sys.stdout.flush()
        records, cursor = await store.journal.after(cursor)
        show(records)
        if not records:
            await asyncio.sleep(POLL_S)


def _print_json(records: Sequence[Record]) -> None:
    lines = msgspec.json.Encoder().encode_lines(records)
    if sys.stdout.isatty() and not lines.isascii():  # JSON lets some characters that act on a terminal stand raw
        lines = "".join(json.dumps(msgspec.to_builtins(record)) + "\n" for record in records).encode()
    sys.stdout.buffer.write(lines)


def _print_lines(records: Sequence[Record]) -> None:
    for record in records:
        usage = record.usage
        values = (
            time.strftime("%m-%d %H:%M:%S", time.localtime(record.time)),
            record.id[:8],
            record.conversation[:12] or None,
            record.model or None,
            record.status,
            record.tokens_in or None,
            record.tokens_out or None,
            percent(record.tokens_out / record.usable if record.usable else None),
            percent(usage.cached / usage.input if usage and usage.input else None),
            _outcome(record),
        )
        print(_line([cell(value) for value in values]))


def _line(cells: Sequence[str]) -> str:
    """Rows stream, so their columns have fixed widths; a negative one aligns to the right."""
    pads = [(" " * (abs(width) - cell_len(text)), width) for text, width in zip(cells, COLUMNS.values(), strict=True)]
    return "  ".join(pad + text if n < 0 else text + pad for text, (pad, n) in zip(cells, pads, strict=True)).rstrip()


def _outcome(record: Record) -> str:
    reasons = Counter(edit.reason for edit in record.edits)
    would_be = record.shadow and record.outcome in ("relieved", "planned", "refused") and not is_held(record)
    parts = [
        ("would be " if would_be else "") + record.outcome + (f" ({record.reason})" if record.reason else ""),
        record.outcome in ("relieved", "declined") and record.trigger and f"trigger {explain.trigger(record)}",
        record.outcome != "refused" and not explain.is_turned_away(record) and explain.error(record),
        record.client_compacted and "the client compacted",
        record.output_lowered_to and f"output limit lowered to {record.output_lowered_to:,}",
        record.truncated and "truncated by the server",
        record.fault and f"fault in {record.fault}",
        record.outcome == "passed" and f"{record.method} {record.path}",
        record.shadow and "shadow",
        record.counting and "count only",
        ", ".join(f"{count} {reason}" for reason, count in reasons.most_common()),
        record.judge and record.judge.outcome != "off" and f"judge {record.judge.outcome}",
        record.overflows and f"overflowed {record.overflows}x",
        record.cache_miss and f"cache miss: {record.cache_miss}",
        *(f"{regret.kind} after {regret.reason}" for regret in record.regrets if not record.shadow),
        *record.warnings,
    ]
    return "; ".join(part for part in parts if isinstance(part, str) and part)
