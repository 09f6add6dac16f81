"""Reads clients' own configuration, as they would."""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import json5

from reefline.errors import SettingsError

Table = dict[str, Any]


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


def table_at(table: Any, *path: str) -> Table:
    found = at(table, *path)
    return found if isinstance(found, dict) else {}


def tables(table: Any, *path: str) -> dict[str, Table]:
    """The entries at this path that are tables themselves."""
    return {name: each for name, each in table_at(table, *path).items() if isinstance(each, dict)}


def system_folder(linux: str, macos: str, windows: str) -> Path:
    """Where an administrator keeps a client's settings."""
    folders = {"darwin": f"/Library/Application Support/{macos}", "win32": f"C:/{windows}"}
    return Path(folders.get(sys.platform, f"/etc/{linux}"))


def merged(*layers: Mapping[str, Any]) -> Table:
    """Later layers win, and tables within them merge."""
    both: Table = {}
    for layer in layers:
        for name, value in layer.items():
            nested = isinstance(value, dict) and isinstance(both.get(name), dict)
            both[name] = merged(both[name], value) if nested else value
    return both


def written(path: Path, table: Table) -> Path:
    path.write_text(json.dumps(table))
    return path
