"""Where the configuration file and the state folder are."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reefline.errors import SettingsError


def state_path(state_dir: str | None) -> Path:
    if state_dir:
        return Path(state_dir).expanduser()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "reefline")


def find_file(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Path | None:
    if named := flags.get("config") or environ.get("REEFLINE_CONFIG"):
        return Path(named).expanduser()
    personal = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "reefline", "reefline.toml")
    return next((path for path in (Path("reefline.toml"), personal) if path.is_file()), None)


def read_file(path: Path | None) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML in UTF-8: {error}") from error
    return {name.replace("-", "_"): value for name, value in values.items()}
