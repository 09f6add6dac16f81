"""Tells what each file is by its content, and reads it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from reefline.errors import ReeflineError
from reefline.simulate.claude_log import ClaudeLog
from reefline.simulate.codex_log import CodexLog
from reefline.simulate.requests import Requests, from_tape, is_body
from reefline.simulate.steps import MISSHAPEN, Source
from reefline.tape.bodies import NOT_JSON
from reefline.tape.file import is_tape
from reefline.tape.reading import load
from reefline.wire.json_spans import Json

_LOGS: tuple[type[ClaudeLog] | type[CodexLog], ...] = (ClaudeLog, CodexLog)
_IN_FOLDERS = (".jsonl", ".tape")
_ROWS_TO_TELL = 200
_FOREIGN = "it is not a Claude Code log, a Codex log, a request body or a tape"


def find(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the logs and tapes below it."""
    found = []
    for path in paths:
        inside = sorted(each for each in path.rglob("*") if each.suffix in _IN_FOLDERS and each.is_file())
        if path.is_dir() and not inside:
            raise ReeflineError(f"{path} holds no {' or '.join(_IN_FOLDERS)} files")
        found += inside or [path]
    return list(dict.fromkeys(found))


def read(paths: Sequence[Path]) -> Iterator[Source]:
    """Saved bodies come last, as one source, since each file may hold one request of the same conversation."""
    bodies, names, notes = Requests(), list[str](), list[str]()
    for path in paths:
        try:
            with path.open("rb") as file:
                source = _read(path, file, bodies)
        except OSError as error:
            raise ReeflineError(f"cannot read {path}: {error.strerror}") from error
        if source.steps is bodies.steps:
            names.append(source.name)
            notes += source.notes
        else:
            yield source
    if names:
        name = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
        yield Source(name, "request bodies", bodies.steps, notes=notes)


def _read(path: Path, file: Any, bodies: Requests) -> Source:
    if is_tape(file.peek(64)):
        return from_tape(load(path))
    skipped: list[int] = []
    rows = _rows(file, skipped)
    opening = list(islice(rows, _ROWS_TO_TELL))
    reader = next((log() for _, row in opening for log in _LOGS if log.recognises(row)), None)
    if not (reader or any(is_body(row) for _, row in opening)):
        return Source(str(path), "", [], notes=[_FOREIGN if opening or skipped else "it is empty"])
    for number, row in chain(opening, rows):
        try:
            (reader.take if reader else bodies.add_body)(row)
        except (*MISSHAPEN, *NOT_JSON, StopIteration):
            skipped.append(number)
    source = Source(str(path), reader.kind, reader.steps()) if reader else Source(str(path), "", bodies.steps)
    if skipped:
        more = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        source.notes.append(f"left out line {min(skipped)}{more} of {path.name}: unfinished or unreadable")
    return source


def _rows(file: BinaryIO, skipped: list[int]) -> Iterator[tuple[int, Json]]:
    """The objects in JSON lines, or in one document that may span many lines."""
    first = file.readline()
    lines: Iterable[bytes] = chain([first], file)
    if _parsed(first) is None:
        whole = first + file.read()
        lines = whole.splitlines() if _parsed(whole) is None else [whole]
    for number, line in enumerate(lines, 1):
        match _parsed(line):
            case dict(row):
                yield number, row
            case [{"role": _}, *_] as messages:
                yield number, {"messages": messages}
            case list(items):
                yield from ((number, item) for item in items if isinstance(item, dict))
            case _ if line.strip():
                skipped.append(number)


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
