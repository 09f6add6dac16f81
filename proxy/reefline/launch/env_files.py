"""Finds base URLs in `.env` files.

A program that loads such a file takes its key from there, while the variable that `run` sets hides the file's URL.
Unless Reefline reads that URL too, the key and the conversation go to the wrong host.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path

from dotenv.main import DotEnv
from dotenv.parser import parse_stream

from reefline.launch import files
from reefline.launch.client import Base, Command
from reefline.launch.routing import from_project

_USUAL = (".env", ".env.local")
_ENV_FILE = re.compile(r"(?!.*\b(example|sample|template|dist|bak|old)\b)(\.env([._-].+)?|.+\.env)", re.IGNORECASE)
_ADDRESS = re.compile(r"BASE_URL|API_BASE|API_URL|OLLAMA_HOST")
_NOT_THE_PROJECTS = ("node_modules", "site-packages", "vendor", "target", "__pycache__")
_DEPTH, _MOST_FOLDERS = 3, 5000


def read(path: Path) -> files.Table:
    return files.read(path, _parse)


def _parse(text: str) -> files.Table:
    for binding in parse_stream(StringIO(text)):
        if binding.error and (name := _ADDRESS.search(binding.original.string)):
            raise ValueError(f"write the line with {name[0]} as NAME=value")
    return dict(DotEnv(None, StringIO(text), override=False).dict())


def base_in(path: Path, variable: str, command: Command, version: str = "") -> Base | None:
    """Files directly in the home folder, or in a hidden folder there, are the user's own. Others are a project's."""
    if not (url := read(path).get(variable)):
        return None
    base = Base(url, f"{variable} in {path}", version)
    own = command.home in (path.parent, path.parent.parent if path.parent.name.startswith(".") else None)
    return base if own else from_project(base, variable, command)


def nearest(command: Command, own_folder: str, home: Path) -> list[Path]:
    """The one file that Gemini CLI and its forks load, if there is any."""
    folders = (command.folder, *command.folder.parents, home)
    paths = (folder / name for folder in folders for name in (f"{own_folder}/.env", ".env"))
    return [path for path in paths if path.is_file()][:1]


class ProgramFiles:
    """The files that an unknown program is likely to load, and the others that it may load."""

    def __init__(self, command: Command) -> None:
        self._command = command
        words = [command.program, *(word.rpartition("=")[2] for word in command.arguments)]
        named = [
            Path(os.path.abspath(command.folder / word)) for word in words if os.path.exists(command.folder / word)
        ]
        inside = [path for path in named if command.folder in path.parents]
        self._likely = [path for path in named if _ENV_FILE.fullmatch(path.name) and path.is_file()]
        self._likely += (path for start in (command.folder, *inside) for path in _usual_from(start))
        # A home folder holds many projects, and is none itself.
        self._possible = [] if command.folder == command.home else list(_below(command.folder))

    def base(self, variables: Sequence[str], version: str = "") -> Base | None:
        """The URL that the files set in any of these variables. It is in doubt unless the likely files agree on it."""
        likely = self._bases(self._likely, variables, version)
        if likely and len({base.url for base in likely}) == 1:
            return likely[0]
        if not (found := likely or self._bases(self._possible, variables, version)):
            return None
        sources = " or ".join(list(dict.fromkeys(base.source for base in found))[:3])
        doubt = f"it is unclear whether the program will use {sources}, and so where its key belongs"
        return found[0]._replace(doubt=f"{doubt}. Set {variables[0]} in your environment, or pass --upstream")

    def _bases(self, paths: Iterable[Path], variables: Sequence[str], version: str) -> list[Base]:
        in_each = ((base_in(path, name, self._command, version) for name in variables) for path in paths)
        return [base for bases in in_each if (base := next(filter(None, bases), None))]


def _usual_from(start: Path) -> list[Path]:
    """For each usual name, the nearest file at or above `start`, as the dotenv libraries look for it."""
    upwards = ((folder / name for folder in (start, *start.parents)) for name in _USUAL)
    return [path for paths in upwards if (path := next(filter(os.path.isfile, paths), None))]


def _below(top: Path) -> Iterator[Path]:
    """The env files in a project, nearest first. Dependencies and other repositories are left out."""
    folders = [top]
    for _ in range(_DEPTH + 1):
        level, folders = folders[:_MOST_FOLDERS], []
        for folder in level:
            with suppress(OSError):
                entries = {entry.name: entry for entry in os.scandir(folder)}
                if folder != top and {".git", "pyvenv.cfg"} & entries.keys():
                    continue
                for name, entry in sorted(entries.items()):
                    if entry.is_dir(follow_symlinks=False) and name[0] != "." and name not in _NOT_THE_PROJECTS:
                        folders.append(folder / name)
                    elif _ENV_FILE.fullmatch(name) and entry.is_file() and os.access(entry, os.R_OK):
                        yield folder / name
