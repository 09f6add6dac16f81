"""Reads clients' own configuration, as they would."""

import json
from collections.abc import Callable, Iterable, Mapping
from io import StringIO
from pathlib import Path
from typing import Any

import json5
from dotenv import dotenv_values

from reefline.errors import SettingsError
from reefline.launch.client import Command
from reefline.launch.routing import is_local

Table = dict[str, Any]


def dotenv(text: str) -> Table:
    return dotenv_values(stream=StringIO(text))


def parsed(text: str, source: object, parse: Callable[[str], Any] = json5.loads) -> Table:
    """A file that cannot be understood stops the run, since it may say where a key belongs."""
    try:
        table = parse(text) if text.strip() else {}
    except ValueError as error:
        raise SettingsError(f"cannot read {source}: {error}") from None
    if not isinstance(table, dict):
        raise SettingsError(f"cannot read {source}: it must hold an object")
    return table


def read(path: Path, parse: Callable[[str], Any] = json5.loads) -> Table:
    """Empty if there is no such file. json5 takes comments but is slow, so a file that may be large needs `json`."""
    try:
        return parsed(path.read_text("utf-8-sig", "surrogateescape"), path, parse) if path.is_file() else {}
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error


def at(table: Any, *path: str) -> Any:
    for name in path:
        table = table.get(name) if isinstance(table, dict) else None
    return table


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Table:
    both = dict(under)
    for name, value in over.items():
        nested = isinstance(value, dict) and isinstance(both.get(name), dict)
        both[name] = merged(both[name], value) if nested else value
    return both


def written(path: Path, table: Table) -> Path:
    path.write_text(json.dumps(table))
    return path


def confirmed(url: str, variable: str, path: Path, command: Command) -> str:
    """A URL from a project's file. Whether the client would trust that file can't be known, so the user must say."""
    if not is_local(url) and command.environ.get(variable) != url:
        raise SettingsError(
            f"{path} sets {variable}, and a project's file may not choose where your keys go. "
            f"Set {variable} in your environment to the address that this run should use"
        )
    return url


def from_dotenv(paths: Iterable[Path], variable: str, command: Command) -> str | None:
    """The value in the first of these files that exists. Those directly in the home folder are the user's own."""
    path = next((path for path in paths if path.is_file()), None)
    if not path or not (url := read(path, dotenv).get(variable)):
        return None
    own = command.home in (path.parent, path.parent.parent if path.parent.name.startswith(".") else None)
    return str(url) if own else confirmed(url, variable, path, command)
