"""`reefline explain`."""

import argparse
import asyncio
import json
from collections import Counter
from datetime import datetime

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import add_json, add_settings
from reefline.errors import ReeflineError
from reefline.formats.plan import StoredPlan
from reefline.formats.record import Record
from reefline.journal.explain import facts
from reefline.settings.model import Settings
from reefline.store import opened

_OUTCOMES = {
    "passed": "forwarded as it came, since it is not a history that Reefline can edit",
    "untouched": "forwarded byte for byte",
    "planned": "shortened in the same way as the request before it",
    "relieved": "shortened by a new plan",
    "declined": "over the trigger, but no new plan was made",
    "refused": "refused as too long",
    "failed": "forwarded under its last plan or unchanged, after a failure in Reefline",
}
_EDITS_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="A request's id from `reefline log`, or the start of it")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    record, origin = asyncio.run(_find(arguments.id, settings))
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(record)))
    else:
        print("\n".join(f"{heading:<16}{printable(text)}" for heading, text in _lines(record, origin)))
    return 0


async def _find(id: str | None, settings: Settings) -> tuple[Record, Record]:
    """The request, and the one whose relief made its plan, which may be itself."""
    async with opened(settings) as store:
        record = (
            await store.journal.record(id)
            if id
            else await store.journal.latest(("refused", "relieved")) or await store.journal.latest()
        )
        if not record:
            unknown = f"no one request has the id {id}: `reefline log` lists them"
            raise ReeflineError(unknown if id else "the journal is empty")
        plan = record.plan and not record.edits and await store.plans.plan(record.plan)
        origin = plan and await store.journal.record(StoredPlan.decode(plan).request)
    return record, origin or record


def _lines(record: Record, origin: Record) -> list[tuple[str, str]]:
    when = datetime.fromtimestamp(record.time).isoformat(" ", "seconds")
    outcome = _OUTCOMES[record.outcome] + (f" ({record.reason})" if record.reason else "")
    lines = [
        ("Request", f"{record.id} at {when}: {record.method} {record.path}, answered {record.status}"),
        ("Model", f"{record.model or 'unknown'} on route {record.route}, conversation {record.conversation or 'none'}"),
        ("Outcome", f"in shadow mode, so forwarded as it came; otherwise {outcome}" if record.shadow else outcome),
        *facts(record),
    ]
    if record.trigger:
        lines.append(("Trigger", f"{record.trigger:,} tokens"))
    if usage := record.usage:
        miss = f"; cache missed: {record.cache_miss}" if record.cache_miss else ""
        lines.append(("Provider", f"{usage.input:,} tokens in, {usage.cached:,} cached, {usage.output:,} out{miss}"))
    if record.overflows:
        lines.append(("Overflows", f"{record.overflows} from the provider"))
    if record.thinking:
        lines.append(("Thinking", f"{record.thinking_dropped} blocks dropped ({record.thinking})"))
    if judge := record.judge:
        answers = f"{judge.keep} keep, {judge.shorten} shorten, {judge.uncertain} uncertain"
        lines.append(("Judge", f"{judge.outcome} in {judge.ms:.0f} ms: {answers}"))
    if origin is not record:
        lines.append(("Plan", f"made for request {origin.id}"))
    if origin.edits:
        reasons = Counter(edit.reason for edit in origin.edits)
        lines.append(("Edits", ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())))
        for edit in sorted(origin.edits, key=lambda edit: edit.tokens_after - edit.tokens_before)[:_EDITS_SHOWN]:
            sizes = f"{edit.tokens_before:,} -> {edit.tokens_after:,}"
            lines.append(("", f"{edit.id} {edit.reason} {edit.tool} (message {edit.message}): {sizes}"))
    return lines + [("Warning", warning) for warning in record.warnings]
