"""`reefline serve`."""

import argparse
import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import Sequence

from reefline import __version__
from reefline.cli.options import EVERYTHING, add_settings
from reefline.errors import SettingsError
from reefline.server.access import Gate
from reefline.server.instances import Instance
from reefline.server.process import log_to_stderr, run_loop
from reefline.server.sockets import bound, origin_of
from reefline.settings.model import Settings
from reefline_rules import policy


def configure(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, *EVERYTHING)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if settings.workers > 1 and (settings.record or settings.replay):
        raise SettingsError("a tape is recorded and replayed in order, by one process: use --workers 1 with it")
    if settings.workers > 1 and sys.platform == "win32":
        raise SettingsError("workers must be 1 on Windows")
    gate = Gate(settings)  # it refuses an unguarded public address, before that is opened
    log_to_stderr()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the planner uses no BLAS, whose threads spin as numpy loads
    # The port opens before the proxy is imported, so a client that was started with it waits and is not refused.
    with bound(settings.host, settings.port) as sockets:
        if settings.workers == 1:
            return run_loop(_serve(settings, sockets))
        instance = Instance(os.getpid(), origin_of(settings.host, sockets), gate.operator_token)
        return asyncio.run(_supervise(settings, instance, sockets))


def describe_trigger(trigger: float | None, prefer: str) -> str:
    """Where relief starts for a model that has no settings of its own."""
    if trigger:
        return f"{trigger:,.0f} tokens" if trigger > 1 else f"{trigger:.0%} of the usable size"
    shares = {
        name: " to ".join(dict.fromkeys([f"{each.earliest:.0%}", f"{each.trigger:.0%}"]))
        for name, each in policy.DEFAULTS.items()
    }
    share, unpriced = shares["context" if prefer == "context" else "cost"], shares["context"]
    other = f" ({unpriced} for a model without a price)" if prefer == "auto" and unpriced != share else ""
    return f"{share} of the usable size{other}, or sooner if the client would compact first"


async def _serve(settings: Settings, sockets: Sequence[socket.socket]) -> int:
    stop = _set_by_a_signal()
    from reefline.server.app import serving

    async with serving(settings, sockets=sockets) as server:
        gc.freeze()
        tape = [server.tape.banner] if server.tape else []
        print(_banner(server.settings, server.instance, server.judge.banner, *tape), flush=True)
        await stop.wait()
    if server.tape:
        print(server.tape.summary())
    return 1 if server.tape and server.tape.failures else 0


async def _supervise(settings: Settings, instance: Instance, sockets: Sequence[socket.socket]) -> int:
    stop = _set_by_a_signal()
    from reefline.server.workers.supervisor import supervising

    async with supervising(settings, instance, sockets) as judge:
        print(_banner(settings, instance, judge, f"Workers: {settings.workers}"), flush=True)
        await stop.wait()
    return 0


def _set_by_a_signal() -> asyncio.Event:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process without waiting for streams
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return stop


def _banner(settings: Settings, instance: Instance, *more: str) -> str:
    from reefline.transport.routes import Router

    router = Router(settings)
    base = f"{instance.url}/t/TOKEN" if settings.access_token or settings.callers else instance.url
    named = {f"/{name}": route for name, route in router.named.items()}
    routes = [f"  {name:<10} -> {route.base}" for name, route in (router.defaults | named).items()]
    window = f"{settings.window:,} tokens" if settings.window else "by model"
    return "\n".join(
        [
            f"Reefline {__version__} is listening on {instance.url}" + (" in shadow mode" if settings.shadow else ""),
            "Set your agent's base URL:",
            f"  ANTHROPIC_BASE_URL={base}",
            f"  OPENAI_BASE_URL={base}/v1",
            f"  GOOGLE_GEMINI_BASE_URL={base}",
            *([] if settings.replay and not settings.record_misses else ["Routes:", *routes]),
            *([f"Settings: {', '.join(settings.config_files)}"] if settings.config_files else []),
            f"Window: {window}; relief starts at {describe_trigger(settings.trigger, settings.prefer)}",
            *more,
            f"Dashboard: {instance.dashboard_url}",
        ]
    )
