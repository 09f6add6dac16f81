"""Reads the settings from flags, variables and the file, and says where a wrong one came from."""

import os
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from reefline.errors import SettingsError
from reefline.settings.files import PROJECT_FILE, find_files, layered, named_file, read_file
from reefline.settings.model import A_SIZE, FIELDS, PATTERNS, TABLES, Policy, Settings, describe, flag, is_list
from reefline_rules.policy import DEFAULTS

_LATEST_TRIGGER = max(shares.trigger for shares in DEFAULTS.values())


class _Variables(EnvSettingsSource):
    def prepare_field_value(self, field_name: str, field: Any, value: Any, value_is_complex: bool) -> Any:
        """Commas part a list, but a regular expression may hold commas, so those take a line each."""
        if not value or field_name not in FIELDS or field_name in TABLES:
            return None
        if describe(field_name)[1] == PATTERNS:
            return [line for line in value.splitlines() if line]
        return [item.strip() for item in value.split(",")] if is_list(field_name) else value


def load(flags: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Settings:
    """`flags` holds only what was given, and may name the file under `config`."""
    tables = {path: read_file(path) for path in find_files(flags, environ)}
    filed: dict[str, Any] = reduce(layered, tables.values(), {})
    variables = _Variables(Settings)
    variables.env_vars = {name.lower(): value for name, value in environ.items() if name.isupper()}
    exported, flagged = variables(), {name: flags[name] for name in flags if name in FIELDS}
    origins = {name: f"{name} in {_files_with(name, tables)}" for name in filed}
    origins |= {name: f"REEFLINE_{name.upper()}" for name in exported} | {name: flag(name) for name in flagged}
    for name in filed.keys() - FIELDS.keys():
        hint = "".join(f"Did you mean {close}? " for close in get_close_matches(name, FIELDS, 1))
        raise SettingsError(f"{origins[name]} is not a setting. {hint}The settings are: {', '.join(FIELDS)}")
    values, explicit = filed | exported | flagged, frozenset(exported | flagged)
    project = {} if named_file(flags, environ) else tables.get(PROJECT_FILE, {})
    try:
        settings = Settings(
            **values,
            config=next(map(str, tables), None),
            config_files=tuple(map(str, tables)),
            from_project=frozenset(_dotted_names(project)) - explicit,
            explicit=explicit,
        )
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise SettingsError(f"{origins[name]} must be {describe(name)[1]}{_found(error, values[name])}") from None
    _check_together(settings)
    return settings


def _files_with(name: str, tables: Mapping[Path, dict[str, Any]]) -> str:
    """A table or a list may have entries from both files. Any other value is the strongest file's."""
    paths = [str(path) for path, table in tables.items() if name in table]
    return " or ".join(paths) if name in TABLES or (name in FIELDS and is_list(name)) else paths[0]


def _dotted_names(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in table.items():
        yield from _dotted_names(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]


def _found(error: ValidationError, value: object) -> str:
    problem = error.errors()[0]
    name, *inside = map(str, problem["loc"])
    if problem["type"] == "unexpected_keyword_argument":
        return f" (unknown field `{inside[-1]}`)"
    if name in TABLES:
        return f" ({'.'.join((name, *inside))}: {problem['msg']})"
    secret = name == "access_token" or re.search("[@?]", str(value))  # a URL may hold a password or a key
    return "" if secret else f", not {value!r}"


def _check_together(settings: Settings) -> None:
    policies: dict[str, Policy | Settings] = {"": settings}
    policies |= {f'models."{glob}".': policy for glob, policy in settings.models.items()}
    for where, policy in policies.items():
        trigger, target = policy.trigger or settings.trigger or _LATEST_TRIGGER, policy.target or settings.target
        for name, size in (("trigger", trigger), ("target", target), ("compacts_at", policy.compacts_at)):
            if size and 1 < size < 256:
                raise SettingsError(f"{where}{name} must be {A_SIZE}, not {size:g}")
        if target and (target > 1) == (trigger > 1) and target >= trigger:
            raise SettingsError(f"{where}target ({target:g}) must be below the trigger ({trigger:g})")
    for name in (name for name in FIELDS if describe(name)[1] == PATTERNS):
        for pattern in getattr(settings, name):
            try:
                re.compile(pattern)
            except re.error as error:
                raise SettingsError(f"{name} must be {describe(name)[1]}: {pattern!r}: {error}") from None
    if settings.record and settings.replay:
        raise SettingsError("record and replay exclude each other; to add to a tape, use --replay with --record-misses")
    if reserved := [name for name in settings.routes if re.fullmatch(r"v\d\w*", name)]:
        raise SettingsError(f"routes.{reserved[0]} would hide the providers' own paths; choose another name")
    if len(set(settings.callers.values())) < len(settings.callers):
        raise SettingsError("callers must each have a token of their own")
