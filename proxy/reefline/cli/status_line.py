"""`reefline status --line`. A status bar runs it all the time, so it reads the one setting that it needs by itself."""

import argparse
import os
from collections.abc import Mapping

from reefline.server.instances import Instance, running
from reefline.settings import files

_LINE_TIMEOUT_S = 0.1
_MISHAPS = {"overflows": "overflow", "refusals": "refusal", "failures": "failure"}


def run(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="reefline status --line", allow_abbrev=False)
    parser.add_argument("--state-dir")
    parser.add_argument("--config")
    flags = vars(parser.parse_known_args(words)[0])
    print(f"reefline: {_line(running(files.configured_state_path(flags, os.environ)))}")
    return 0


def summary(totals: Mapping[str, int]) -> str:
    if not totals["requests"]:
        return "no request has come through the proxy"
    parts = [_counted(totals["requests"], "request"), _counted(totals["reliefs"], "relief")]
    if (saved := totals["tokens_in"] - totals["tokens_out"]) > 0:
        parts.append(f"{saved / totals['tokens_in']:.0%} of input tokens cut")
    parts += [_counted(totals[name], noun) for name, noun in _MISHAPS.items() if totals[name]]
    return ", ".join(parts)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _line(instances: list[Instance]) -> str:
    """Of the run that this is called from, or else of the newest proxy."""
    if not instances:
        return "not running"
    own = next((each for each in instances if str(each.pid) == os.environ.get("REEFLINE_RUN")), instances[0])
    if not (status := own.ask("status?brief", timeout=_LINE_TIMEOUT_S)):
        return "busy"
    judge = status["judge"]["state"]
    notes = [", shadow" * status["settings"]["shadow"], f", judge {judge}" * (judge in ("loading", "failed"))]
    return summary(status["totals"]) + "".join(notes)
