"""`reefline status`."""

import argparse
import asyncio
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict

from reefline.cli.options import add_json, add_settings
from reefline.cli.serve import describe_trigger
from reefline.cli.status_line import summary
from reefline.cli.tables import table
from reefline.judge import standings
from reefline.server.instances import running
from reefline.settings.model import FIELDS, Settings
from reefline.sizing.windows.lesson_book import LessonBook
from reefline.store import opened

_SHOWN_APART = ("host", "port", "workers", "upstream", "routes", "judge", "window", "prefer", "trigger", "tokenizer")
_PATIENCE_S = 3.0
_LESSONS_SHOWN = 20
_PREFERENCES = {"auto": "auto: cost for a model that has a price, and context for any other"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--line", action="store_true", help="Print one short line, for a status bar")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    proxies, unreachable = [], []
    for instance in running(settings.state_path):
        if status := instance.ask("status", timeout=_PATIENCE_S):
            proxies.append(status | {"dashboard": instance.dashboard_url})
        else:
            unreachable.append({"pid": instance.pid, "url": instance.url})
    stored = asyncio.run(_from_the_store(settings))
    if arguments.json:
        print(json.dumps({"proxies": proxies, "unreachable": unreachable, **stored}))
        return 0
    parts = [*map(_described, proxies), *(table([[_silent(each)]]) for each in unreachable)]
    nothing = f"No proxy is running on {settings.state_path}. Start one with `reefline serve` or `run`."
    print(*(parts or [table([[nothing]])]), *_stored_parts(stored), sep="\n\n")
    return 0


def _described(status: Mapping[str, Any]) -> str:
    settings, judge = status["settings"], status["judge"]
    usual = Settings().model_dump(mode="json")
    changed = [name for name in FIELDS if name not in _SHOWN_APART and settings[name] and settings[name] != usual[name]]
    workers = f"{len(status['workers'])} of {settings['workers']} running: {', '.join(map(str, status['workers']))}"
    rows = [
        ("Proxy", f"{status['url']} (process {status['pid']}, since {_when(status['started'])})"),
        *([("Workers", workers)] if status["workers"] else []),
        ("Dashboard", status["dashboard"]),
        ("Configuration", ", ".join(settings["config_files"]) or "no file"),
        *(("Route", f"{name} -> {base}") for name, base in status["routes"].items()),
        ("Window", f"{settings['window']:,} tokens" if settings["window"] else "by model"),
        *(
            ("", f"{model}: {window['size']:,} tokens ({window['source']})")
            for model, window in status["windows"].items()
            if window["size"]
        ),
        ("Trigger", describe_trigger(settings["trigger"], settings["prefer"])),
        ("Prefers", _PREFERENCES.get(settings["prefer"], settings["prefer"])),
        ("Counting", status["tokenizer"]),
        *(("Setting", f"{name} = {json.dumps(settings[name], ensure_ascii=False)}") for name in changed),
        ("Judge", judge["detail"] if judge["state"] == "off" else f"{judge['state']}: {judge['detail']}"),
        ("So far", summary(status["totals"])),
    ]
    return table(rows)


def _silent(proxy: Mapping[str, Any]) -> str:
    return (
        f"A proxy is running at {proxy['url']} (process {proxy['pid']}), but does not answer from here. "
        "It may be busy, or in another container or network."
    )


async def _from_the_store(settings: Settings) -> Any:
    """What holds whether or not a proxy is running."""
    async with opened(settings) as store:
        lessons = await LessonBook(store.values).read()
        found = {
            "lessons": [asdict(lesson) | {"summary": lesson.describe()} for lesson in lessons],
            "judge_records": await standings(store),
            "last_relief": await store.journal.latest(["relieved"]),
        }
        return msgspec.to_builtins(found)


def _stored_parts(stored: Mapping[str, Any]) -> Iterator[str]:
    if lessons := stored["lessons"]:
        rows = [[f"{lesson['summary']}, until {_when(lesson['until'])}"] for lesson in lessons[-_LESSONS_SHOWN:]]
        more = [[f"and {len(lessons) - len(rows):,} older ones; --json lists all"]] if len(lessons) > len(rows) else []
        yield "Learned from providers and clients (`reefline forget` clears it):\n" + table(rows + more, indent="  ")
    if records := stored["judge_records"]:
        yield table([[record["summary"]] for record in records])
    yield table([[_relief_line(stored["last_relief"])]])


def _relief_line(relief: Mapping[str, Any] | None) -> str:
    if not relief:
        return "No relief so far."
    sizes = f"{relief['tokens_in']:,} -> {relief['tokens_out']:,} tokens" + " in shadow mode" * relief["shadow"]
    return f"Last relief: {_when(relief['time'])}, {relief['model']}, {sizes}. See `reefline explain {relief['id']}`."


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
