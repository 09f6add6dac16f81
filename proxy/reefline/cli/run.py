"""`reefline run`: an agent behind a proxy of its own."""

import argparse
import logging
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import EVERYTHING, add_settings
from reefline.cli.serve import run_loop
from reefline.cli.status_line import summary
from reefline.errors import ReeflineError, SettingsError
from reefline.launch import CLIENTS
from reefline.launch.client import Command
from reefline.launch.routing import refuse_redirection
from reefline.settings.model import Settings

_LISTENING = ("host", "port", "workers", "access_token", "trusted_network", "allowed_hosts")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"%(prog)s [settings] {{{','.join(CLIENTS)}}} [ARGS]\n       %(prog)s [settings] -- COMMAND [ARGS]"
    about = "The agent, or any program that reads the SDKs' base-URL variables. All that follows is passed to it"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help=about)
    add_settings(parser, *(name for name in EVERYTHING if name not in _LISTENING))


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    from reefline.launch.session import run_behind_proxy

    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not words:
        raise SettingsError(f"name an agent ({', '.join(CLIENTS)}), or give any command after --")
    if not (program := shutil.which(words[0])):
        raise ReeflineError(f"cannot find the program {words[0]}. Install it, or give its path")
    refuse_redirection(settings)
    logging.getLogger().addHandler(logging.NullHandler())  # the terminal is the agent's
    logging.captureWarnings(True)
    command = Command(os.path.abspath(program), words[1:], dict(os.environ), Path.cwd())
    try:
        code, server = run_loop(run_behind_proxy(command, settings))
    except OSError as error:
        raise ReeflineError(f"cannot run {words[0]}: {error}") from error
    failures = server.tape.failures if server.tape else []
    last = summary(msgspec.to_builtins(server.totals)) + (f". {server.tape.summary()}" if server.tape else "")
    with suppress(OSError):  # the terminal may be gone
        for line in (*dict.fromkeys(failures), last):
            print(f"reefline: {printable(line)}", file=sys.stderr, flush=True)
    if failures and not code:  # an agent may shrug off a miss, and a test must not
        return 1
    if code == -signal.SIGINT:  # a shell leaves its loop only if the command itself died of this
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return code if code >= 0 else 128 - code
