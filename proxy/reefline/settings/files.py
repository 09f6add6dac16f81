"""Finds and layers the configuration files, and finds the state folder."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reefline.errors import SettingsError

PROJECT_FILE = Path("reefline.toml")


def state_path(state_dir: str | None) -> Path:
    if state_dir:
        return Path(state_dir).expanduser()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "reefline")


def configured_state_path(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Path:
    """The state folder, for a command that has no time to load all the settings."""
    filed = (read_file(path).get("state_dir") for path in find_files(flags, environ))
    folder = flags.get("state_dir") or environ.get("REEFLINE_STATE_DIR") or next(filter(None, filed), "")
    return state_path(str(folder))


def named_file(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Path | None:
    named = flags.get("config") or environ.get("REEFLINE_CONFIG")
    return Path(named).expanduser() if named else None


def find_files(flags: Mapping[str, Any], environ: Mapping[str, str]) -> list[Path]:
    """The file that was named, or else the project's and then the personal one."""
    if named := named_file(flags, environ):
        return [named]
    personal = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "reefline", "reefline.toml")
    found = [path for path in (PROJECT_FILE, personal) if path.is_file()]
    return found[1:] if len(found) == 2 and personal.samefile(PROJECT_FILE) else found


def layered(over: Any, under: Any) -> Any:
    """Tables merge and lists add up. The upper file's entries come first, since the first glob that matches counts."""
    if isinstance(over, dict) and isinstance(under, dict):
        merged = {name: layered(value, under.get(name)) for name, value in over.items()}
        return merged | {name: value for name, value in under.items() if name not in over}
    if isinstance(over, list) and isinstance(under, list):
        return over + [value for value in under if value not in over]
    return over


def read_file(path: Path | None) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML in UTF-8: {error}") from error
    return {name.replace("-", "_"): value for name, value in values.items()}
