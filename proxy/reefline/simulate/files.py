"""Tells what each file is by its content, and reads it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from reefline.errors import ReeflineError
from reefline.simulate.logs import LOGS
from reefline.simulate.requests import Requests, from_tape, is_body
from reefline.simulate.steps import MISSHAPEN, Source
from reefline.tape.bodies import NOT_JSON
from reefline.tape.file import is_tape
from reefline.tape.reading import load
from reefline.wire.json_spans import Json

_IN_FOLDERS = tuple(dict.fromkeys(["*.tape", *(name for log in LOGS for name in log.file_names)]))
_ROWS_TO_TELL = 200
_FOREIGN = (
    f"it is not a request body, a tape, or a log of {', '.join(log.agent for log in LOGS[:0:-1])} or {LOGS[0].agent}"
)
_NOT_JSON = object()


def find(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the logs and tapes below it."""
    found = []
    for path in paths:
        inside = {each for each in path.rglob("*") if any(map(each.match, _IN_FOLDERS)) and each.is_file()}
        if path.is_dir() and not inside:
            raise ReeflineError(f"{path} holds no logs or tapes: no file in it is named {' or '.join(_IN_FOLDERS)}")
        # Gemini CLI copies a session from .json to .jsonl when it is resumed.
        found += sorted(each for each in inside if each.with_name(f"{each.name}l") not in inside) or [path]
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


def _read(path: Path, file: BufferedReader, bodies: Requests) -> Source:
    if is_tape(start := file.peek(64)):
        return from_tape(load(path))
    broken: list[int] = []
    unknown: list[int] = []
    with TextIOWrapper(file, json.detect_encoding(start), errors="replace") as text:
        rows = _rows(text, broken)
        opening = list(islice(rows, _ROWS_TO_TELL))
        log = next((log() for log in LOGS if any(log.recognises(row) for _, row in opening)), None)
        if not (log or any(is_body(row) for _, row in opening)):
            return Source(str(path), "", [], notes=[_why_not(bool(opening), broken, start)])
        for number, row in chain(opening, rows):
            try:
                (log.take if log else bodies.add_body)(row)
            except (*MISSHAPEN, *NOT_JSON, StopIteration):
                unknown.append(number)
    source = Source(str(path), "", bodies.steps)
    if log:
        try:
            source = Source(str(path), f"{log.agent} log", log.steps(), log.windows)
            source.compactions, source.user_agent = log.compactions, log.user_agent
        except (*MISSHAPEN, *NOT_JSON):
            unknown.append(1)
        if unknown and (source.steps is bodies.steps or not source.steps):
            return Source(str(path), "", [], notes=[_FOREIGN])
    for numbers, why in ((broken, "unfinished, or not JSON"), (unknown, "in a form that simulate does not know")):
        if numbers:
            more = f" and {len(numbers) - 1} more" if numbers[1:] else ""
            source.notes.append(f"left out line {min(numbers)}{more} of {path.name}: {why}")
    return source


def _why_not(has_rows: bool, broken: list[int], start: bytes) -> str:
    if has_rows or not broken:
        return _FOREIGN if has_rows else "it is empty"
    like_json = start.decode(json.detect_encoding(start), errors="replace").lstrip().startswith(("{", "["))
    return "it starts as JSON does, but is unfinished or not valid" if like_json else _FOREIGN


def _rows(file: TextIO, broken: list[int]) -> Iterator[tuple[int, Json]]:
    """The objects in JSON lines, or in one document that may span many lines."""
    first = file.readline()
    values: Iterable[Any] = chain([opening := _parsed(first)], map(_parsed, file))
    if opening is _NOT_JSON or not first.strip():
        whole = first + file.read()
        values = [value] if (value := _parsed(whole)) is not _NOT_JSON else map(_parsed, whole.split("\n"))
    for number, value in enumerate(values, 1):
        match value:
            case dict(row):
                yield number, row
            case [{"parts": _}, *_] as contents:
                yield number, {"contents": contents}
            case [{"role": _}, *_] as messages:
                yield number, {"messages": messages}
            case list(items):
                yield from ((number, item) for item in items if isinstance(item, dict))
            case _ if value is _NOT_JSON:
                broken.append(number)


def _parsed(text: str) -> Any:
    """None for a blank line."""
    try:
        return json.loads(text) if text.strip() else None
    except (ValueError, RecursionError):
        return _NOT_JSON
