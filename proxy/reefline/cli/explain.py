"""`reefline explain`: what became of one request, and with `--sent` what the model got in place of each cut."""

import argparse
import asyncio
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from reefline._util.redact import redact
from reefline._util.terminal import printable
from reefline.cli.options import add_json, add_settings
from reefline.cli.tables import cell
from reefline.errors import ReeflineError
from reefline.formats.record import Record
from reefline.journal import cuts, explain
from reefline.settings.model import Settings
from reefline.store import Store, opened

_CUTS_SHOWN = 10
_TOOL_AND_FILE = re.compile(r"\S+ [\w…./\\-]+\.\w{1,5}")


def configure(parser: argparse.ArgumentParser) -> None:
    about = "A request's id, or the start of it, from `reefline log` or a reply's X-Reefline-Request header"
    parser.add_argument("id", nargs="?", help=about)
    parser.add_argument("--sent", action="store_true", help="Print the text that stood in place of each cut")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    async def read() -> str:
        async with opened(settings) as store:
            record = await _find(store, arguments.id, ("relieved",) if arguments.sent else ("refused", "relieved"))
            if arguments.sent:
                return await _sent(store, record, arguments.json)
            return json.dumps(msgspec.to_builtins(record)) if arguments.json else await _described(store, record)

    print(asyncio.run(read()))
    return 0


async def _find(store: Store, id: str | None, outcomes: Sequence[str]) -> Record:
    journal = store.journal
    if record := await journal.record(id) if id else await journal.latest(outcomes) or await journal.latest():
        return record
    raise ReeflineError(f"no one request has the id {id}: `reefline log` lists them" if id else "the journal is empty")


async def _sent(store: Store, record: Record, as_json: bool) -> str:
    texts = []
    if record.plan:
        stored = await cuts.plan_of(store, record)
        entries = await cuts.outline(stored, await cuts.origin_of(store, record, stored), cuts.Originals(store))
        texts = [(entry, cuts.sent_for(stored, entry)) for entry in entries]
    if as_json:
        listed = [msgspec.to_builtins(entry) | {"sent": text} for entry, text in texts]
        return json.dumps({"request": record.id, "shadow": record.shadow, "cuts": listed})
    if not texts:
        return f"Nothing was cut from request {record.id}."
    lead = ["In shadow mode, the request was forwarded as it came. This would have been sent."] * record.shadow
    return "\n\n".join(
        [*lead, *(f"==> {cell(_label(entry, entry.title))}\n{printable(text)}" for entry, text in texts)]
    )


def _public_title(entry: cuts.Entry) -> str:
    """A command may hold a secret of any shape, and this output gets pasted into bug reports. `--sent` shows it."""
    is_plain = entry.id == cuts.FOLDED or _TOOL_AND_FILE.fullmatch(entry.title)
    return redact(entry.title if is_plain else entry.tool or entry.reason)


def _label(entry: cuts.Entry, title: str) -> str:
    ids = " ".join(part.id for part in entry.parts) if entry.id == cuts.FOLDED else entry.id
    sizes = f"{entry.tokens_before:,} -> {entry.tokens_after:,} tokens"
    return f"{title} ({entry.reason}, message {entry.message}): {sizes}, {ids}"


async def _described(store: Store, record: Record) -> str:
    lines, origin, entries = _lines(record), record, []
    with suppress(ReeflineError):  # a record can outlast its plan
        stored = await cuts.plan_of(store, record)
        origin = await cuts.origin_of(store, record, stored)
        entries = await cuts.outline(stored, origin, cuts.Originals(store))
    if origin is not record:
        lines.append(("Plan", f"made for request {origin.id}"))
    reasons = Counter(edit.reason for edit in origin.edits)
    lines.append(("Edits", ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())))
    largest = sorted(entries, key=lambda entry: entry.tokens_after - entry.tokens_before)[:_CUTS_SHOWN]
    lines += [("", _label(entry, _public_title(entry))) for entry in largest]
    if entries:
        lines.append(("", f"`reefline explain {record.id} --sent` prints what stood in their place"))
    lines += [("Warning", warning) for warning in explain.warnings(record)]
    return "\n".join(f"{heading:<16}{cell(text)}" for heading, text in lines if text)


def _lines(record: Record) -> list[tuple[str, str]]:
    when = datetime.fromtimestamp(record.time).isoformat(" ", "seconds")
    client = {"": record.agent, "in ": record.project, "session ": record.session}
    lines = [
        ("Request", f"{record.id} at {when}: {record.method} {record.path}, answered {record.status}"),
        ("Model", f"{record.model or 'unknown'} on route {record.route}, conversation {record.conversation or 'none'}"),
        ("Client", ", ".join(word + text for word, text in client.items() if text)),
        ("Outcome", explain.outcome(record) + (f" ({record.reason})" if record.reason else "")),
    ]
    facts = explain.facts(record)
    if facts[0][0] != "Cause":
        lines += [("Error", explain.error(record)), ("Trigger", explain.trigger(record))]
    lines += [*facts, *explain.events(record)]
    if usage := record.usage:
        miss = f"; cache missed: {record.cache_miss}" if record.cache_miss else ""
        lines.append(("Provider", f"{usage.input:,} tokens in, {usage.cached:,} cached, {usage.output:,} out{miss}"))
    if record.overflows:
        lines.append(("Overflows", f"{record.overflows} from the provider"))
    if record.thinking:
        lines.append(("Thinking", f"{record.thinking_dropped} blocks dropped ({record.thinking})"))
    if judge := record.judge:
        answers = f"{judge.keep} keep, {judge.shorten} shorten, {judge.uncertain} uncertain"
        lines.append(("Judge", f"{judge.outcome} in {judge.ms:.0f} ms, with a weight of {judge.weight:.2f}: {answers}"))
    return lines
