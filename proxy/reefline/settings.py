"""Every setting, and how flags, `REEFLINE_*` variables and `reefline.toml` become one object."""

import os
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from reefline.errors import SettingsError

_URL = r"https?://[^/\s?#@]+(/[^\s?#]*)?"
Url = Annotated[str, Meta(pattern=f"^{_URL}$")]
Tokens = Annotated[int, Meta(ge=256)]
Size = Annotated[float, Meta(gt=0, le=1e9)]
Secret = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{16,}$")]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]

A_SIZE = "a ratio above 0 and up to 1, or a token count of 256 or more"
A_COUNT = "a token count of 256 or more"
A_URL = "an http:// or https:// URL with no user, query or fragment"
A_SWITCH = "true or false"


def _about(text: str, valid: str) -> Meta:
    return Meta(description=text, extra={"valid": valid})


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    """Overrides for the models that match a glob."""

    window: Tokens | None = None
    trigger: Size | None = None
    target: Size | None = None
    arrival_floor: Tokens | None = None
    pins: tuple[str, ...] = ()


class NamedRoute(Struct, frozen=True, forbid_unknown_fields=True):
    upstream: Url
    window: Tokens | None = None


class Settings(Struct, frozen=True, kw_only=True):
    host: Annotated[str, _about("Address to listen on", "a host name or IP address")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535), _about("Port to listen on; 0 takes a free one", "0 to 65535")] = 8484
    upstream: Annotated[Url | None, _about("Send everything but named routes to this provider", A_URL)] = None
    window: Annotated[Tokens | None, _about("The context window, in tokens", A_COUNT)] = None
    trigger: Annotated[Size, _about("Where relief starts: a ratio of the usable size, or tokens", A_SIZE)] = 0.8
    target: Annotated[Size | None, _about("What relief aims at; by default 11/16 of the trigger", A_SIZE)] = None
    arrival_floor: Annotated[Tokens | None, _about("Excerpt a larger result when it is first sent", A_COUNT)] = None
    pins: Annotated[tuple[str, ...], _about("Further tools whose results stay whole", "a list of globs")] = ()
    shadow: Annotated[bool, _about("Plan and journal, but forward the original", A_SWITCH)] = False
    tokenizer: Annotated[
        Literal["o200k", "bytes"], _about("How to count; bytes needs no vocabulary", "o200k or bytes")
    ] = "o200k"

    judge: Annotated[
        str,
        Meta(pattern=f"^(auto|off|laya|{_URL})$"),
        _about("What ranks old results besides the rules", "auto, off, laya, or the URL of a /v1/systemone server"),
    ] = "auto"
    judge_model: Annotated[str | None, _about("The judge's model", "a model name or a checkpoint folder")] = None
    judge_deadline: Annotated[
        float, Meta(gt=0, le=600), _about("The longest wait for the judge", "seconds, above 0 and up to 600")
    ] = 5.0
    judge_key_env: Annotated[str, _about("The variable that holds a hosted judge's key", "a variable's name")] = (
        "REEFLINE_JUDGE_KEY"
    )
    judge_daily_cap: Annotated[int, Meta(ge=0), _about("Calls a day to a hosted judge", "0 or more")] = 400

    record: Annotated[str | None, _about("Record every exchange to this tape", "a path")] = None
    replay: Annotated[str | None, _about("Answer from this tape, with no upstream", "a path")] = None
    overwrite: Annotated[bool, _about("Let --record replace an existing tape", A_SWITCH)] = False
    record_misses: Annotated[bool, _about("In replay, send misses upstream and add them to the tape", A_SWITCH)] = False
    strict: Annotated[bool, _about("In replay, fail if today's rules would forward other bytes", A_SWITCH)] = False
    pace: Annotated[Literal["instant", "recorded"], _about("How fast replay answers", "instant or recorded")] = (
        "instant"
    )
    redact: Annotated[tuple[str, ...], _about("Text to keep off tapes", "a list of regular expressions")] = ()
    match_ignore: Annotated[
        tuple[str, ...], _about("Further text that replay ignores in matching", "a list of regular expressions")
    ] = ()
    match_ignore_fields: Annotated[
        tuple[str, ...], _about("Further JSON fields that replay ignores in matching", "a list of field names")
    ] = ()

    state_dir: Annotated[str | None, _about("Where state is kept; by default in your home", "a path")] = None
    store: Annotated[
        Annotated[str, Meta(pattern=r"^rediss?://")] | None,
        _about("Keep state in Valkey or Redis instead", "a redis:// or rediss:// URL"),
    ] = None
    keep_days: Annotated[float, Meta(gt=0), _about("Days that unused plans and originals stay", "above 0")] = 30.0
    keep_mb: Annotated[int, Meta(gt=0), _about("Megabytes of originals above which old ones go", "above 0")] = 2048

    access_token: Annotated[
        Secret | None, _about("A token that every caller must bring", "16 or more letters, digits, - or _")
    ] = None
    trusted_network: Annotated[bool, _about("Serve beyond loopback without a token", A_SWITCH)] = False
    allowed_hosts: Annotated[
        tuple[str, ...], _about("Further names under which /_reefline/ may be reached", "a list of host names")
    ] = ()
    ca_file: Annotated[str | None, _about("Further certificate authorities to trust upstream", "a PEM file")] = None
    max_body_mb: Annotated[int, Meta(gt=0), _about("The largest request, decompressed too", "above 0")] = 256
    upstream_timeout: Annotated[
        float, Meta(gt=0), _about("The longest silence from an upstream", "seconds, above 0")
    ] = 3600.0

    callers: Annotated[
        dict[Name, Secret],
        _about("An access token for each caller", "a table of names and tokens of 16 or more letters, digits, - or _"),
    ] = {}
    routes: Annotated[
        dict[Name, NamedRoute],
        _about("Upstreams reached under /NAME", "tables with upstream (a URL) and optionally window (256 or more)"),
    ] = {}
    models: Annotated[
        dict[str, Policy],
        _about("Overrides by model glob", "tables with window, trigger, target, arrival_floor or pins"),
    ] = {}

    config: str | None = None
    """The file that was read."""
    explicit: frozenset[str] = frozenset()
    """The settings that came from a flag or a variable. They outrank the file's routes and models too."""

    @property
    def state_path(self) -> Path:
        if self.state_dir:
            return Path(self.state_dir).expanduser()
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "reefline")

    def policy(self, route: str, model: str) -> Policy:
        """What holds for one model: flags and variables, then the first glob that matches, its route, and the rest."""
        own = next((policy for glob, policy in self.models.items() if fnmatchcase(model, glob)), Policy())

        def pick(name: str) -> Any:
            narrower = getattr(own, name) or getattr(self.routes.get(route), name, None)
            return narrower if narrower and name not in self.explicit else getattr(self, name)

        return Policy(pick("window"), pick("trigger"), pick("target"), pick("arrival_floor"), self.pins + own.pins)


TYPES = {
    name: hint for name, hint in get_type_hints(Settings, include_extras=True).items() if get_origin(hint) is Annotated
}
TABLES = ("callers", "routes", "models")  # these come from the file alone


def describe(name: str) -> tuple[str, str]:
    """What a setting does, and its valid values."""
    about = get_args(TYPES[name])[-1]
    return about.description, about.extra["valid"]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def load(flags: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Settings:
    """Read the settings. `flags` holds only what was given, and may name the file under `config`."""
    named = flags.get("config") or environ.get("REEFLINE_CONFIG")
    path = Path(named).expanduser() if named else _find_file(environ)
    values: dict[str, Any] = {}
    for name, value in (_read_file(path) if path else {}).items():
        values[name.replace("-", "_")] = _checked(name.replace("-", "_"), value, f"{name} in {path}")
    explicit = set()
    for name in TYPES.keys() - TABLES:
        variable = f"REEFLINE_{name.upper()}"
        if name in flags:
            values[name] = _checked(name, flags[name], flag(name))
        elif text := environ.get(variable):
            values[name] = _checked(name, text.split(",") if is_list(name) else text, variable)
        else:
            continue
        explicit.add(name)
    settings = Settings(**values, config=str(path) if path else None, explicit=frozenset(explicit))
    _check_together(settings)
    return settings


def is_list(name: str) -> bool:
    return get_origin(get_args(TYPES[name])[0]) is tuple


def _find_file(environ: Mapping[str, str]) -> Path | None:
    personal = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "reefline", "reefline.toml")
    return next((path for path in (Path("reefline.toml"), personal) if path.is_file()), None)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML in UTF-8: {error}") from error


def _checked(name: str, value: Any, source: str) -> Any:
    if name not in TYPES:
        close = get_close_matches(name, TYPES, 1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise SettingsError(f"{source} is not a setting. {hint}The settings are: {', '.join(TYPES)}")
    try:
        return msgspec.convert(value, TYPES[name], strict=False)
    except msgspec.ValidationError as error:
        secret = name == "access_token" or re.search("[@?]", str(value))  # a URL may hold a password or a key
        found = f" ({error})" if name in TABLES else "" if secret else f", not {value!r}"
        raise SettingsError(f"{source} must be {describe(name)[1]}{found}") from None


def _check_together(settings: Settings) -> None:
    policies: dict[str, Policy | Settings] = {"": settings}
    policies |= {f'models."{glob}".': policy for glob, policy in settings.models.items()}
    for where, policy in policies.items():
        trigger, target = policy.trigger or settings.trigger, policy.target or settings.target
        for name, size in (("trigger", trigger), ("target", target)):
            if size and 1 < size < 256:
                raise SettingsError(f"{where}{name} must be {A_SIZE}, not {size:g}")
        if target and (target > 1) == (trigger > 1) and target >= trigger:
            raise SettingsError(f"{where}target ({target:g}) must be below the trigger ({trigger:g})")
    for name in ("redact", "match_ignore"):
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
