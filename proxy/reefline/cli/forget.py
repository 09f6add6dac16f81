"""`reefline forget`."""

import argparse
import asyncio
import json
from fnmatch import fnmatchcase

import msgspec

from reefline._util.terminal import printable
from reefline.cli.options import add_json, add_settings
from reefline.settings.model import Settings
from reefline.sizing.windows.lesson_book import LessonBook
from reefline.sizing.windows.lessons import Lesson
from reefline.store import opened


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="*", help="Only for the models that match this glob")
    add_json(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    forgotten = asyncio.run(_forget(settings, arguments.model))
    if arguments.json:
        print(json.dumps({"forgotten": msgspec.to_builtins(forgotten)}))
    else:
        print(
            *(printable(f"Forgot {lesson.describe()}") for lesson in forgotten)
            if forgotten
            else ["Nothing to forget."],
            sep="\n",
        )
    return 0


async def _forget(settings: Settings, glob: str) -> list[Lesson]:
    async with opened(settings) as store:
        book = LessonBook(store.values)
        forgotten = [lesson for lesson in await book.read() if fnmatchcase(lesson.model, glob)]
        await book.write(lambda lessons: [lesson for lesson in lessons if lesson not in forgotten])
    return forgotten
