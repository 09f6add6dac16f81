"""`reefline tape show` and `reefline tape diff`."""

import argparse
import json
from pathlib import Path
from typing import Any

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import add_json, add_settings
from reefline.cli.tables import cell, size, table
from reefline.errors import ReeflineError
from reefline.settings.model import Settings
from reefline.tape import lines
from reefline.tape.compare import Change, compare
from reefline.tape.matching.difference import parsed
from reefline.tape.reading import Recorded, Tape, load

_HEADINGS = ("#", "Request", "Model", "Status", "Outcome", "Sent", "Received", "Forwarded", "Reply", "ms")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    show = actions.add_parser("show", help="List a tape's exchanges, or print one in full", allow_abbrev=False)
    show.add_argument("tape", type=Path)
    show.add_argument("number", type=int, nargs="?", help="The exchange to print in full, from 1")
    diff = actions.add_parser("diff", help="Compare two tapes; exits with 1 if they differ", allow_abbrev=False)
    diff.add_argument("old", type=Path)
    diff.add_argument("new", type=Path)
    for action, names in ((show, ()), (diff, ("match_ignore", "match_ignore_fields"))):
        add_json(action)
        add_settings(action, *names)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.action == "diff":
        changes = list(compare(load(arguments.old), load(arguments.new), settings))
        said = "\n".join(map(_describe, changes)) or "The tapes hold the same exchanges."
        print(json.dumps(msgspec.to_builtins(changes), indent=2) if arguments.json else printable(said))
        return 1 if changes else 0
    tape = load(arguments.tape)
    if arguments.number is None:
        overview = _overview(tape)
        print(json.dumps(overview, indent=2) if arguments.json else _listing(tape, overview))
    elif 1 <= arguments.number <= len(tape.exchanges):
        whole = _whole(tape.exchanges[arguments.number - 1])
        print(json.dumps(whole, indent=2) if arguments.json else printable(_in_full(whole)))
    else:
        raise ReeflineError(f"{tape.path} has no exchange {arguments.number}: it holds {len(tape.exchanges)}")
    return 0


def _overview(tape: Tape) -> dict[str, Any]:
    recordings = msgspec.to_builtins([run.recording for run in tape.runs])
    return {"cut": tape.cut, "recordings": recordings, "exchanges": list(map(_summary, tape.exchanges))}


def _summary(recorded: Recorded) -> dict[str, Any]:
    exchange, reply, size_of = recorded.exchange, recorded.exchange.reply, recorded.run.size
    return {
        "number": recorded.number,
        "test": recorded.run.recording.test,
        **{name: getattr(exchange, name) for name in ("time", "ms", "method", "route", "target")},
        **{name: getattr(recorded.figures, name, None) for name in ("model", "outcome", "tokens_in", "tokens_out")},
        "status": reply.status if reply else None,
        "ending": reply.ending if reply else "left",
        "attempts": len(exchange.attempts),
        "bytes_in": size_of(exchange.body),
        "bytes_out": size_of(exchange.attempts[-1].body) if exchange.attempts else 0,
        "reply_bytes": sum(count for _, count in reply.chunks) if reply else 0,
    }


def _listing(tape: Tape, overview: dict[str, Any]) -> str:
    is_shared = any(run.recording.test for run in tape.runs)
    rows = [
        (
            each["number"],
            f"{each['method']} {each['target']}",
            each["model"] or None,
            cell(each["status"]) + ("" if each["ending"] == "complete" else f" ({each['ending']})"),
            each["outcome"],
            each["attempts"],
            *(size(each[name]) for name in ("bytes_in", "bytes_out", "reply_bytes")),
            each["ms"] if each["ms"] or not tape.is_text else None,
            *([each["test"]] if is_shared else []),
        )
        for each in overview["exchanges"]
    ]
    headings = (*_HEADINGS, "Test") if is_shared else _HEADINGS
    state = "; it was cut short" if tape.cut else "" if rows else "; it is empty"
    closing = f"{len(rows):,} exchanges in {size(tape.path.stat().st_size)}{state}."
    return f"{table([headings, *rows], right=(0, 5, 6, 7, 8, 9))}\n\n{closing}" if rows else closing


def _whole(recorded: Recorded) -> dict[str, Any]:
    exchange = recorded.exchange
    attempts = [
        {
            "headers": attempt.headers,
            "unchanged": attempt.body == exchange.body,
            "body": parsed(parts.join()),
            "error": attempt.error,
            "reply": _reply(attempt.reply),
        }
        for attempt, parts in zip(exchange.attempts, recorded.forwarded(), strict=True)
    ]
    request = {"headers": exchange.headers, "body": parsed(recorded.parts().join())}
    return _summary(recorded) | {"request": request, "forwarded": attempts, "reply": _reply(exchange.reply)}


def _reply(reply: lines.Reply | None) -> dict[str, Any] | None:
    if not reply:
        return None
    return msgspec.structs.asdict(reply) | {"body": parsed(reply.readable())}


def _in_full(whole: dict[str, Any]) -> str:
    def section(title: str, message: dict[str, Any]) -> str:
        body = "(the body as received)" if message.get("unchanged") else message["body"]
        text = body.replace("\r\n", "\n") if isinstance(body, str) else json.dumps(body, indent=2, ensure_ascii=False)
        return "\n".join([f"== {title}", *(f"{name}: {value}" for name, value in message["headers"]), "", text])

    def answer(title: str, reply: dict[str, Any]) -> str:
        return section(f"{title}: {reply['status']}, {len(reply['chunks'])} chunks, {reply['ending']}", reply)

    sections = [section(f"Received: {whole['method']} {whole['target']}", whole["request"])]
    for number, attempt in enumerate(whole["forwarded"], 1):
        sections.append(section(f"Forwarded to {whole['route']}, attempt {number}", attempt))
        if attempt["reply"]:
            sections.append(answer("Reply that the client did not see", attempt["reply"]))
        elif attempt["error"]:
            sections.append(f"== Failed: {attempt['error']}")
    sections.append(answer("Reply", whole["reply"]) if whole["reply"] else "== The client left before any reply")
    return "\n\n".join(sections)


def _describe(change: Change) -> str:
    if change.part == "exchange":
        sign, number = ("-", change.old) if change.old else ("+", change.new)
        return f"Exchange {number} is only on the {'old' if change.old else 'new'} tape\n  {sign} {change.where}"
    numbers = str(change.old) if change.old == change.new else f"{change.old} (now {change.new})"
    title = "Settings" if change.part == "settings" else f"Exchange {numbers}, {change.part}"
    return f"{title}: {change.where}\n  - {change.was}\n  + {change.now}"
