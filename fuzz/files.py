"""Readers of files that users bring. A file is either read, or refused with an error meant for the user."""

import asyncio
import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import zstandard

from fuzz.damage import Choices, damaged, encoded, scratched
from fuzz.wire import TURNS
from reefline.cli import main
from reefline.server.app import serving
from reefline.settings.model import Settings
from reefline.tape import file
from reefline.tape.reading import loads
from reefline.tape.text import layout
from reefline.testing.standin import Agent, Provider
from tests.simulate.logs import claude_rows, codex_rows


@cache
def _tape() -> list[Any]:
    async def record(path: Path) -> None:
        async with Provider() as provider:
            options: dict[str, Any] = {"port": 0, "judge": "off", "tokenizer": "bytes", "window": 1500}
            settings = Settings(upstream=provider.url, record=str(path), state_dir=str(path.parent), **options)
            async with serving(settings, quiet=True) as server:
                agent = Agent("anthropic", TURNS, server.url)
                agent.envelope.pop("tools")
                await agent.play(every=len(TURNS))

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(record(path := Path(folder, "seed.tape")))
        return [json.loads(line) for line in file.read(path)[0].splitlines()]


def _lines(documents: list[Any]) -> bytes:
    return b"".join(encoded(document) + b"\n" for document in documents)


def _run(words: list[str], **files: bytes) -> None:
    """Run a command on files, and check that it prints nothing that acts on a terminal."""
    output = io.TextIOWrapper(buffer := io.BytesIO(), encoding="utf-8", write_through=True)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(output), redirect_stderr(output):
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        main([*(str(Path(folder, word)) if word in files else word for word in words), "--state-dir", folder])
    assert b"\x1b" not in buffer.getvalue() and b"a fault in Reefline" not in buffer.getvalue()


def tapes(data: bytes) -> None:
    choices = Choices(data)
    words = choices.of((["show", "new"], ["show", "new", "2"], ["show", "new", "--json"], ["diff", "old", "new"]))
    text = _damaged_text(choices) if choices.below(2) else _lines(damaged(_tape(), choices))
    _run(["tape", *words], old=_lines(_tape()), new=scratched(choices.of((bytes, zstandard.compress))(text), choices))


def _damaged_text(choices: Choices) -> bytes:
    tape = loads(Path(), _lines(_tape()))
    lines = (layout.HEADER + tape.as_text(tape.exchanges, timed=True)).splitlines(keepends=True)
    at, other = choices.below(len(lines)), choices.of(lines)
    lines[at] = choices.of((b"", other, other + lines[at], scratched(lines[at], choices)))
    return b"".join(lines)


def logs(data: bytes) -> None:
    choices = Choices(data)
    rows = choices.of((claude_rows, codex_rows, lambda turns: [json.loads(Agent("chat", turns).body(4))]))(TURNS)
    flags = ["--window", "1500", "--judge", "off", "--tokenizer", "bytes"]
    _run(["simulate", "log", *flags], log=scratched(_lines(damaged(rows, choices)), choices))
