"""`reefline run`: an agent behind a proxy of its own."""

import argparse
import logging
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import EVERYTHING, add_settings
from reefline.cli.status_line import summary
from reefline.errors import ReeflineError, SettingsError
from reefline.launch import CLIENTS, PROGRAMS
from reefline.launch.client import Command
from reefline.launch.routing import refuse_redirection
from reefline.settings.model import Settings

if TYPE_CHECKING:
    from reefline.server.app import Server

_LISTENING = ("host", "port", "workers", "access_token", "trusted_network", "allowed_hosts")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"%(prog)s [settings] {{{','.join(CLIENTS)}}} [ARGS]\n       %(prog)s [settings] -- COMMAND [ARGS]"
    about = "The agent, or any program that reads the SDKs' base-URL variables. All that follows is passed to it"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=about)
    add_settings(parser, *(name for name in EVERYTHING if name not in _LISTENING))


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    from reefline.launch.session import run_behind_proxy
    from reefline.server.process import run_loop

    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        raise SettingsError(f"name an agent ({', '.join(CLIENTS)}), or give any command after --")
    if not (program := shutil.which(words[0]) or shutil.which(PROGRAMS.get(words[0], words[0]))):
        raise ReeflineError(f"cannot find the program {words[0]}. Install it, or give its path")
    refuse_redirection(settings)
    logging.getLogger().addHandler(logging.NullHandler())  # the terminal is the agent's
    logging.captureWarnings(True)
    command = Command(os.path.abspath(program), words[1:], dict(os.environ), Path.cwd())
    try:
        code, server, resume = run_loop(run_behind_proxy(command, settings, _announce))
    except OSError as error:
        raise ReeflineError(f"cannot run {words[0]}: {error}") from error
    failures = server.tape.failures if server.tape else []
    tape, *details = server.tape.summary().splitlines() if server.tape else [""]
    last = filter(None, (summary(msgspec.to_builtins(server.totals)), tape, *_advice(server, resume)))
    for line in (*dict.fromkeys(failures), *details, ". ".join(last)):
        _say(line)
    if failures and not code:  # an agent may shrug off a miss, and a test must not
        return 1
    if code == -signal.SIGINT:  # a shell leaves its loop only if the command itself died of this
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return code if code >= 0 else 128 - code


def _announce(server: "Server") -> None:
    _say(f"the dashboard is at {server.dashboard_url} while this runs")


def _advice(server: "Server", resume: str) -> Iterator[str]:
    from reefline.wire.dialects import DIALECTS

    totals = server.totals
    if server.settings.shadow and totals.reliefs:
        yield "That is what would have been: in shadow mode, every request was sent as it came"
    if totals.held:
        switches = (each.switch for name in totals.held for each in DIALECTS[name].server_histories)
        yield "The provider holds this history, so Reefline cannot shorten it: " + ", or ".join(dict.fromkeys(switches))
    if totals.outgrown:
        how = f": reefline run {resume}" if resume else ""
        yield f"This history has outgrown the model's window, so resume it through Reefline{how}"


def _say(line: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        print(f"reefline: {printable(line)}", file=sys.stderr, flush=True)
