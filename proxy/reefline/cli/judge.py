"""`reefline judge probe` and `reefline judge serve`."""

import argparse
import asyncio
import socket
import sys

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


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.action == "serve":
        asyncio.run(_serve(settings, arguments.port))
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
