"""`reefline status`. A status bar runs `--line` all the time, so that path imports next to nothing."""

import argparse
import json
import os
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from reefline.cli.options import add_json, add_settings
from reefline.cli.tables import table
from reefline.server.instances import Instance, running
from reefline.settings import TYPES, Settings

_LINE_TIMEOUT_S = 0.1
_MISHAPS = {"overflows": "overflow", "refusals": "refusal", "failures": "failure"}
_SHOWN_APART = ("host", "port", "upstream", "routes", "judge", "window", "trigger", "tokenizer")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--line", action="store_true", help="Print one short line, for a status bar")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    instances = running(settings)
    if arguments.line:
        print(f"reefline: {_line(instances)}")
        return 0
    proxies = [
        status | {"dashboard": f"{instance.url}/_reefline/#token={instance.token}"}
        for instance in instances
        if (status := instance.ask("status"))
    ]
    relief = _last_relief(settings)
    if arguments.json:
        print(json.dumps({"proxies": proxies, "last_relief": relief}))
    else:
        nothing = table([[f"No proxy is running on {settings.state_path}. Start one with `reefline serve` or `run`."]])
        print(*(map(_described, proxies) if proxies else [nothing]), table([[_relief_line(relief)]]), sep="\n\n")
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
    if not (status := own.ask("status", timeout=_LINE_TIMEOUT_S)):
        return "busy"
    judge = status["judge"]["state"]
    notes = [", shadow" * status["settings"]["shadow"], f", judge {judge}" * (judge in ("loading", "failed"))]
    return summary(status["totals"]) + "".join(notes)


def _described(status: Mapping[str, Any]) -> str:
    settings, judge = status["settings"], status["judge"]
    usual = json.loads(msgspec.json.encode(Settings()))
    changed = [name for name in TYPES if name not in _SHOWN_APART and settings[name] and settings[name] != usual[name]]
    trigger = settings["trigger"]
    rows = [
        ("Proxy", f"{status['url']} (process {status['pid']}, since {_when(status['started'])})"),
        ("Dashboard", status["dashboard"]),
        ("Configuration", settings["config"] or "no file"),
        *(("Route", f"{name} -> {base}") for name, base in status["routes"].items()),
        ("Window", f"{settings['window']:,} tokens" if settings["window"] else "by model"),
        *(
            ("", f"{model}: {window['size']:,} tokens ({window['source']})")
            for model, window in status["windows"].items()
            if window["size"]
        ),
        ("Trigger", f"{trigger:,.0f} tokens" if trigger > 1 else f"{trigger:.0%} of the usable size"),
        ("Counting", status["tokenizer"]),
        *(("Setting", f"{name} = {json.dumps(settings[name], ensure_ascii=False)}") for name in changed),
        ("Judge", judge["detail"] if judge["state"] == "off" else f"{judge['state']}: {judge['detail']}"),
        ("So far", summary(status["totals"])),
    ]
    return table(rows)


def _last_relief(settings: Settings) -> Any:
    import asyncio

    from reefline.store import opened

    async def latest() -> Any:
        async with opened(settings) as store:
            return msgspec.to_builtins(await store.latest(["relieved"]))

    return asyncio.run(latest())


def _relief_line(relief: Mapping[str, Any] | None) -> str:
    if not relief:
        return "No relief so far."
    sizes = f"{relief['tokens_in']:,} -> {relief['tokens_out']:,} tokens" + " in shadow mode" * relief["shadow"]
    return f"Last relief: {_when(relief['time'])}, {relief['model']}, {sizes}. See `reefline explain {relief['id']}`."


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
