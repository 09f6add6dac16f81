"""`reefline judge probe`, `serve` and `export`."""

import argparse
import asyncio
import shlex
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import JUDGE, add_json, add_settings
from reefline.errors import ReeflineError
from reefline.judge import Probe, probe, runtimes
from reefline.judge.local.process import LocalLaya
from reefline.judge.sources import read_key
from reefline.judge.systemone.profiles import PATH
from reefline.settings.model import Settings
from reefline.store import open_store

if TYPE_CHECKING:
    from reefline.judge.export import Exported, Exporter
    from reefline.simulate.steps import Source

EXPORT_WINDOW = 32_000


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    about = "Ask the judge one question and print how long it took; exit with 1 if it does not answer"
    probing = actions.add_parser("probe", help=about, description=f"{about}.", allow_abbrev=False)
    add_json(probing)
    add_settings(probing, *JUDGE, "ca_file")
    about = f"Offer local Laya to other programs, at {PATH} on loopback"
    serving = actions.add_parser("serve", help=about, description=f"{about}.", allow_abbrev=False)
    serving.add_argument("--port", type=int, default=8485, help="Port to listen on; 0 takes a free one (default 8485)")
    add_settings(serving, "judge_model", "judge_key_env")
    about = "Write labelled, redacted questions from past conversations, for laya-train"
    more = f"It asks as a proxy would under --window, which is {EXPORT_WINDOW:,} unless set."
    exporting = actions.add_parser("export", help=about, description=f"{about}. {more}", allow_abbrev=False)
    exporting.add_argument("logs", nargs="+", type=Path, metavar="LOGS", help="Files or folders that simulate reads")
    about = "The folder for train.jsonl and held-out.jsonl (default judge-data)"
    exporting.add_argument("--out", type=Path, default=Path("judge-data"), metavar="FOLDER", help=about)
    add_json(exporting)
    add_settings(exporting, "window", "trigger", "target", "pins", "output_patterns", "redact")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.action == "serve":
        asyncio.run(_serve(settings, arguments.port))
        return 0
    if arguments.action == "export":
        exported = _export(arguments.logs, arguments.out, settings)
        print(msgspec.json.encode(exported).decode() if arguments.json else printable(_describe(exported)))
        return 0
    result = asyncio.run(_probe(settings))
    if arguments.json:
        print(msgspec.json.encode(result).decode())
    elif result.ok:
        print(printable(f"Ready: {result.detail} answered in {result.latency_ms:.0f} ms"))
    else:
        _note(f"Not ready: {result.detail}")
    return 0 if result.ok else 1


def _note(words: str) -> None:
    print(printable(words), file=sys.stderr)


async def _probe(settings: Settings) -> Probe:
    store = open_store(settings)
    try:
        return await probe(settings, store, _note)
    finally:
        await store.close()


async def _serve(settings: Settings, port: int) -> None:
    runtime = runtimes.for_judge("laya")
    assert runtime
    laya = LocalLaya(runtime, runtimes.checkpoint(settings.judge_model), _note)
    key = read_key(settings)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ReeflineError(f"cannot listen on port {port}: {error}. Choose another with --port") from error

    async def announce() -> None:
        access = f"the key in {settings.judge_key_env}" if key else f"no key (set {settings.judge_key_env} to need one)"
        print(f"Serving Laya at http://127.0.0.1:{listener.getsockname()[1]}{PATH} with {access}", flush=True)
        await asyncio.Event().wait()

    with listener:
        _note(f"Loading {laya.model} on {runtime}")
        await laya.run(listener, key, announce)


def _export(logs: list[Path], folder: Path, settings: Settings) -> "Exported":
    from reefline.judge.export import Exporter
    from reefline.simulate import files
    from reefline_rules.plan import Budget, Options
    from reefline_rules.policy import limits

    window = settings.window or EXPORT_WINDOW
    sizes = limits(window, "cost", settings.trigger, settings.target)
    options = Options(pins=settings.pins, output_patterns=settings.output_patterns)
    exporter = Exporter(
        sizes.trigger or window, Budget(sizes.target, window, room=sizes.room or None), options, settings.redact
    )
    for source in files.read(files.find(logs)):
        for note in source.notes or ["it holds no request to a model"] * (not source.steps):
            _note(f"{source.name}: {note}")
        asyncio.run(_read(source, exporter))
    return exporter.write(folder)


async def _read(source: "Source", exporter: "Exporter") -> None:
    from reefline.wire.body_reader import BodyReader
    from reefline.wire.json_spans import OverLimit, Unreadable
    from reefline.wire.media import rule_for
    from reefline.wire.messages import Counter, MessageCache, count
    from reefline.wire.tokens import BYTES

    cache, unread = MessageCache(), 0
    bodies = BodyReader(cache)
    for step in source.steps:
        try:
            history = await bodies.read(step.dialect, "", step.body())
            answer = [cache.message(step.dialect, raw) for raw in step.answer]
        except (Unreadable, OverLimit):
            unread += 1
            continue
        await history.load(counter := Counter(BYTES, rule_for(step.model)))
        await count(answer, counter)
        exporter.take(history.opening().content_hash.hex(), history.messages(), [entry.message for entry in answer])
    exporter.end_log()
    if unread:
        _note(f"{source.name}: left out {unread} requests whose history Reefline cannot read")


def _describe(exported: "Exported") -> str:
    apart, train, held_out = exported.held_out_conversations, exported.train, exported.held_out
    origin = f"{apart} of the {exported.conversations} conversations" if apart else "the end of the only conversation"
    return (
        f"Wrote {exported.train_questions:,} questions to {train}.\n"
        f"Held out {exported.held_out_questions:,} in {held_out}, from {origin}.\n"
        "They quote your conversations, less what looks like a secret. To train Laya and use it:\n"
        f"  laya-train --data {shlex.quote(train)} --eval {shlex.quote(held_out)} --shuffle-options --out my-judge\n"
        "  reefline serve --judge laya --judge-model ./my-judge"
    )
