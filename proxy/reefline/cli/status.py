"""`reefline status`."""

import argparse
import asyncio
import json
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from reefline.cli.options import add_json, add_settings
from reefline.cli.status_line import summary
from reefline.cli.tables import table
from reefline.server.instances import running
from reefline.settings.model import FIELDS, Settings
from reefline.store import opened

_SHOWN_APART = ("host", "port", "upstream", "routes", "judge", "window", "trigger", "tokenizer")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--line", action="store_true", help="Print one short line, for a status bar")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    instances = running(settings.state_path)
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


def _described(status: Mapping[str, Any]) -> str:
    settings, judge = status["settings"], status["judge"]
    usual = Settings().model_dump(mode="json")
    changed = [name for name in FIELDS if name not in _SHOWN_APART and settings[name] and settings[name] != usual[name]]
    trigger = settings["trigger"] or 0.8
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
    async def latest() -> Any:
        async with opened(settings) as store:
            return msgspec.to_builtins(await store.journal.latest(["relieved"]))

    return asyncio.run(latest())


def _relief_line(relief: Mapping[str, Any] | None) -> str:
    if not relief:
        return "No relief so far."
    sizes = f"{relief['tokens_in']:,} -> {relief['tokens_out']:,} tokens" + " in shadow mode" * relief["shadow"]
    return f"Last relief: {_when(relief['time'])}, {relief['model']}, {sizes}. See `reefline explain {relief['id']}`."


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
