"""`reefline report`: what Reefline saved, and what it cost."""

import argparse
import asyncio
import json
from typing import get_args

import msgspec

from reefline.cli.filters import add_filters, moment, query_of
from reefline.cli.options import add_json, add_settings
from reefline.report import Report, build, render
from reefline.report.figures import By
from reefline.settings import Settings
from reefline.store import opened


def configure(parser: argparse.ArgumentParser) -> None:
    add_filters(parser)
    parser.add_argument("--by", choices=get_args(By), default="model", help="The table's rows (default model)")
    parser.add_argument("--split", type=moment, metavar="WHEN", help="Compare the time before this with the time after")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    async def read() -> Report:
        async with opened(settings) as store:
            return await build(store, await query_of(arguments, store), arguments.by, arguments.split)

    report = asyncio.run(read())
    print(json.dumps(msgspec.to_builtins(report)) if arguments.json else render(report))
    return 0
