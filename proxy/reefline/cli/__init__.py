"""The `reefline` command.

Each command is a module of this package, imported only when it runs. It has `configure(parser)`, which declares its
arguments, and `run(arguments, settings)`, which returns the exit code.
"""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from reefline import __version__
from reefline.errors import ReeflineError, SettingsError

# Start-up and a relief make many objects that live on, and would be swept again and again.
_COLLECT_AFTER = 10_000, 10, 50

COMMANDS = {
    "serve": "Run the proxy",
    "run": "Run an agent behind the proxy",
    "demo": "Show the whole job on a built-in conversation, with no key",
    "simulate": "Show what Reefline would have done to a tape or an agent's own log",
    "log": "Show the journal",
    "explain": "Explain one request; by default the last refusal or relief",
    "report": "Total up what Reefline saved and what it cost",
    "status": "Show the live state",
    "forget": "Clear what has been learned from refusals and compactions",
    "doctor": "Check the set-up",
    "recall": "Print an original, exactly",
    "mcp": "Serve the recall tool to an agent, over stdio",
    "handoff": "Print a brief from which a new conversation can go on",
    "tape": "Show or compare tapes",
    "judge": "Probe or serve the judge",
}


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(*_COLLECT_AFTER)
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        code = _run(words)
        sys.stdout.flush()
    except ReeflineError as error:
        from reefline._util.terminal import printable

        print(f"reefline: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, SettingsError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 141
    return code


def _run(words: list[str]) -> int:
    if words[:1] == ["status"] and "--line" in words and not {"-h", "--help"} & set(words):
        from reefline.cli import status_line

        return status_line.run(words[1:])
    parser = argparse.ArgumentParser(
        prog="reefline", description="Keeps an agent's requests inside its model's context window."
    )
    parser.add_argument("--version", action="version", version=f"reefline {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="_command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=False)
        if words[:1] == [name]:
            import_module(f"reefline.cli.{name}").configure(command)
    arguments = parser.parse_args(words or ["--help"])

    from reefline.cli.options import settings_of

    return int(import_module(f"reefline.cli.{arguments._command}").run(arguments, settings_of(arguments)))
