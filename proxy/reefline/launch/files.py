"""Reads clients' own configuration, as they would."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from reefline.errors import SettingsError
from reefline.launch.client import Command
from reefline.launch.routing import is_local

Table = dict[str, Any]

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:][ \t]*["'`]?([^\s"'`#]*)""", re.MULTILINE)


def jsonc(text: str) -> Any:
    """JSON with comments and trailing commas."""
    return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)).strip() or "{}")


def dotenv(text: str) -> Table:
    """Each value up to its first space, which is enough for a URL."""
    return dict(_ASSIGNMENT.findall(text))


def parsed(text: str, source: object, parse: Callable[[str], Any] = jsonc) -> Table:
    """A file that cannot be understood stops the run, since it may say where a key belongs."""
    try:
        table = parse(text)
    except ValueError as error:
        raise SettingsError(f"cannot read {source}: {error}") from None
    if not isinstance(table, dict):
        raise SettingsError(f"cannot read {source}: it must hold an object")
    return table


def read(path: Path, parse: Callable[[str], Any] = jsonc) -> Table:
    """Empty if there is no such file."""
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
