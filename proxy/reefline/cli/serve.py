"""`reefline serve`."""

import argparse
import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from reefline import __version__
from reefline.cli.options import EVERYTHING, add_settings
from reefline.settings.model import Settings
from reefline.transport.routes import Router

if TYPE_CHECKING:
    from reefline.server.app import Server

T = TypeVar("T")

_SWITCH_INTERVAL_S = 0.0001  # how long the planner's thread may keep the event loop waiting


def configure(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, *EVERYTHING)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("reefline").addHandler(handler)
    logging.getLogger("reefline").setLevel(logging.INFO)
    return run_loop(_serve(settings))


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """For a process that is Reefline's own, so that the interpreter may be tuned for it."""
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


async def _serve(settings: Settings) -> int:
    from reefline.server.app import serving

    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process without waiting for streams
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    async with serving(settings) as server:
        gc.freeze()
        print(_banner(server), flush=True)
        await stop.wait()
    if server.tape:
        print(server.tape.summary())
    return 1 if server.tape and server.tape.failures else 0


def _banner(server: "Server") -> str:
    settings, router = server.settings, Router(server.settings)
    base = f"{server.origin}/t/TOKEN" if server.gate.guarded else server.origin
    named = {f"/{name}": route for name, route in router.named.items()}
    routes = [f"  {name:<10} -> {route.base}" for name, route in (router.defaults | named).items()]
    window = f"{settings.window:,} tokens" if settings.window else "by model"
    size = settings.trigger or 0.8
    trigger = f"{size:,.0f} tokens" if size > 1 else f"{size:.0%} of the usable size"
    return "\n".join(
        [
            f"Reefline {__version__} is listening on {server.origin}" + (" in shadow mode" if settings.shadow else ""),
            "Set your agent's base URL:",
            f"  ANTHROPIC_BASE_URL={base}",
            f"  OPENAI_BASE_URL={base}/v1",
            f"  GOOGLE_GEMINI_BASE_URL={base}",
            *([] if server.tape and server.tape.offline else ["Routes:", *routes]),
            *([server.tape.banner] if server.tape else []),
            *([f"Settings: {settings.config}"] if settings.config else []),
            f"Window: {window}; relief starts at {trigger}",
            server.judge.banner,
            f"Dashboard: {server.dashboard_url}",
        ]
    )
