"""`reefline demo`."""

import argparse
import asyncio
import logging
import tempfile
import textwrap

import msgspec

from reefline import demo
from reefline._util.figures import dollars
from reefline._util.terminal import printable
from reefline.cli.options import add_json
from reefline.cli.tables import table
from reefline.journal.explain import facts
from reefline.server.app import serving
from reefline.server.process import run_loop
from reefline.settings.model import Settings
from reefline.testing.standin import Provider

_LINES_SHOWN = 14
_WIDTH = 116


def configure(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument("--dashboard", action="store_true", help="Go on serving the dashboard, on the demo's data")
    parser.add_argument("--state-dir", metavar="DIR", help="Keep the demo's state here, not in a temporary folder")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    """The user's settings are left aside, so that the demo touches neither their providers nor their state."""
    logging.getLogger("reefline").addHandler(logging.NullHandler())
    with tempfile.TemporaryDirectory(prefix="reefline-demo-") as folder:
        run_loop(_demo(arguments, arguments.state_dir or folder))
    return 0


async def _demo(arguments: argparse.Namespace, state_dir: str) -> None:
    async with Provider() as provider, serving(demo.settings(provider, state_dir), quiet=True) as server:
        shown = await demo.play(provider, server)
        if arguments.json:
            extra = {"dashboard": server.dashboard_url} if arguments.dashboard else {}
            print(msgspec.json.encode(msgspec.to_builtins(shown) | extra).decode(), flush=True)
        else:
            print(printable("\n\n".join(_sections(shown))))
            if arguments.dashboard:
                print(f"\nDashboard: {server.dashboard_url}\nPress Ctrl-C to stop.", flush=True)
        if arguments.dashboard:
            await asyncio.Event().wait()


def _sections(shown: demo.Shown) -> list[str]:
    session, cut, recovered = shown.session, shown.cut, shown.recovered
    reliefs = [
        (relief.turn, relief.received, relief.forwarded, ", ".join(f"{n} {why}" for why, n in relief.reasons.items()))
        for relief in session.reliefs
    ]
    what = f"a result of {cut.tool}" if cut.tool else "its oldest steps"
    parts = {"The long run": shown.conversations[0], "The overflow": shown.conversations[1], "In all": shown.cost}
    costs = [(name, dollars(part.cost), part.verdict) for name, part in parts.items()]
    return [
        f"A scripted coding agent works for {session.turns} turns. The proxy is real; the provider is a stand-in\n"
        f"with a window of {session.window:,} tokens. Nothing leaves this machine, and no key is needed.",
        f"1. Before and after\n\n  Alone, the agent hits the wall at turn {session.wall}. Through Reefline, "
        f"{session.answered} of {session.turns} turns are answered.\n  The first {session.untouched} go byte for byte; "
        f"the largest request has {session.largest:,} tokens. The reliefs:",
        table([("turn", "received", "forwarded", "cuts in force"), *reliefs], right=(0, 1, 2), indent="  "),
        f"2. A cut, and its original\n\n  What the model was sent for {what}:",
        _quoted(cut.sent),
        f"  What `reefline recall {cut.id}` gives back:",
        _quoted(cut.original),
        "3. An overflow, recovered\n\n  Another model is deployed with a smaller window than its name suggests. "
        "The provider refuses:",
        _quoted(recovered.provider_said),
        f"  Reefline learns the window, cuts {recovered.received:,} tokens to {recovered.forwarded:,} and sends again. "
        f"The agent sees only a {recovered.status}.",
        "4. A refusal, explained\n\n  The user pastes a huge log. What a user wrote is never cut, "
        "so the agent gets an overflow error:",
        _quoted(shown.refused.message.partition(" Reefline")[0]),
        "\n".join(
            textwrap.fill(text, _WIDTH, initial_indent=f"  {heading:<17}", subsequent_indent=" " * 19)
            for heading, text in facts(shown.refused.record)
        ),
        "5. What it cost",
        table([("", "cost", "compared"), *costs], right=(1,), indent="  "),
        _wrapped(" ".join([f"Reliefs broke the prompt cache on {session.cache_breaks} turns.", *shown.caveats])),
        "Next: `reefline run claude` (or codex, opencode, gemini), or `reefline serve`.",
    ]


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="  ")


def _quoted(text: str) -> str:
    lines = text.expandtabs(4).splitlines()
    more = [f"  ... and {len(lines) - _LINES_SHOWN} more lines"] if len(lines) > _LINES_SHOWN else []
    shown = (piece for line in lines[:_LINES_SHOWN] for piece in textwrap.wrap(line, _WIDTH) or [""])
    return "\n".join([*(f"  | {line}".rstrip() for line in shown), *more])
