"""The settings, each with its default, its meaning and its valid values."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, with_config
from pydantic_settings import BaseSettings, SettingsConfigDict

from reefline.settings import files


def _with_host_and_port(url: str) -> str:
    """A port that is no number, or a variable that nobody expanded, would otherwise fail only at the first request."""
    address = urlsplit(url)
    if not address.hostname or address.port == 0 or address.netloc.endswith(":") or "$" in address.netloc:
        raise ValueError("its host or port is not valid")
    return url


def _as_number(value: object) -> object:
    """pydantic would take `true` for 1, and refuse `1e6` as a whole number."""
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return float(value) if isinstance(value, str) else value


_URL = r"https?://[^/\s?#@]+(/[^\s?#]*)?"
Url = Annotated[str, Field(pattern=f"^{_URL}$"), AfterValidator(_with_host_and_port)]
Whole = Annotated[int, BeforeValidator(_as_number)]
Number = Annotated[float, BeforeValidator(_as_number)]
Tokens = Annotated[Whole, Field(ge=256)]
Size = Annotated[Number, Field(gt=0, le=1e9)]
Secret = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{16,}$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]
Texts = tuple[str, ...]
Preference = Literal["auto", "cost", "context"]

A_SIZE = "a ratio above 0 and up to 1, or a token count of 256 or more"
A_COUNT = "a token count of 256 or more"
A_URL = "an http:// or https:// URL with no user, query or fragment"
A_SWITCH = "true or false"
PATTERNS = "a list of regular expressions"


def _about(text: str, valid: str, default: object = None, **limits: Any) -> Any:
    return Field(default, description=text, json_schema_extra={"valid": valid}, **limits)


@with_config(extra="forbid")
@dataclass(frozen=True)
class Policy:
    """Overrides for the models that match a glob."""

    window: Tokens | None = None
    trigger: Size | None = None
    target: Size | None = None
    arrival_floor: Tokens | None = None
    pins: Texts = ()
    prefer: Preference | None = None
    compacts_at: Size | None = None


@with_config(extra="forbid")
@dataclass(frozen=True)
class NamedRoute:
    upstream: Url
    window: Tokens | None = None
    sign: Literal["aws"] | None = None
    profile: str | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(frozen=True, env_prefix="REEFLINE_", validate_default=False)

    host: str = _about("Address to listen on", "a host name or IP address", "127.0.0.1")
    port: Whole = _about("Port to listen on; 0 takes a free one", "0 to 65535", 8484, ge=0, le=65535)
    workers: Whole = _about("Processes that serve the port", "1 to 64", 1, ge=1, le=64)
    upstream: Url | None = _about("Send everything but named routes to this provider", A_URL)
    window: Tokens | None = _about("The context window, in tokens", A_COUNT)
    prefer: Preference = _about(
        "What relief saves first; auto is cost for a model that has a price", "auto, cost or context", "auto"
    )
    trigger: Size | None = _about("Where relief starts: a ratio of the usable size, or tokens", A_SIZE)
    target: Size | None = _about("What relief aims at: a ratio of the usable size, or tokens", A_SIZE)
    compacts_at: Size | None = _about("Where the client compacts by itself: a ratio of its window, or tokens", A_SIZE)
    arrival_floor: Tokens | None = _about("Excerpt a larger result when it is first sent", A_COUNT)
    pins: Texts = _about("Further tools whose results stay whole", "a list of globs", ())
    output_patterns: Texts = _about("Further openings of tool output in user messages", PATTERNS, ())
    recall_command: str | None = _about(
        "What an agent with a shell but no recall tool is told to run; run sets it",
        "a command, such as reefline recall",
        pattern=r"^[^\r\n]+$",
    )
    shadow: bool = _about("Plan and journal, but forward the original", A_SWITCH, False)
    tokenizer: Literal["o200k", "bytes"] = _about("How to count; bytes needs no vocabulary", "o200k or bytes", "o200k")

    judge: str = _about(
        "What ranks old results besides the rules",
        "auto, off, laya, or the URL of a /v1/systemone server",
        "auto",
        pattern=f"^(auto|off|laya|{_URL})$",
    )
    judge_model: str | None = _about("The judge's model", "a model name or a checkpoint folder")
    judge_deadline: Number = _about(
        "The longest wait for the judge", "seconds, above 0 and up to 600", 5.0, gt=0, le=600
    )
    judge_key_env: str = _about(
        "The variable that holds a hosted judge's key", "a variable's name", "REEFLINE_JUDGE_KEY"
    )
    judge_daily_cap: Whole = _about("Calls a day to a hosted judge", "0 or more", 400, ge=0)

    record: str | None = _about("Record every exchange to this tape", "a path")
    replay: str | None = _about("Answer from this tape, with no upstream", "a path")
    overwrite: bool = _about("Let --record replace an existing tape", A_SWITCH, False)
    record_misses: bool = _about("In replay, send misses upstream and add them to the tape", A_SWITCH, False)
    strict: bool = _about("In replay, fail if today's rules would forward other bytes", A_SWITCH, False)
    pace: Literal["instant", "recorded"] = _about("How fast replay answers", "instant or recorded", "instant")
    redact: Texts = _about("Text to keep off tapes", PATTERNS, ())
    mask_secrets: bool = _about("Keep what is recognisably a key or token off tapes", A_SWITCH, True)
    tape_format: Literal["zstd", "text"] | None = _about(
        "How a tape is written; by default zstd, and text in pytest", "zstd or text"
    )
    match_ignore: Texts = _about("Further text that replay ignores in matching", PATTERNS, ())
    match_ignore_fields: Texts = _about(
        "Further JSON fields that replay ignores in matching", "a list of field names", ()
    )

    state_dir: str | None = _about("Where state is kept; by default in your home", "a path")
    store: str | None = _about(
        "Keep state in Valkey or Redis instead", "a redis:// or rediss:// URL", pattern="^rediss?://"
    )
    keep_days: Number = _about("Days that unused plans and originals stay", "above 0", 30.0, gt=0)
    keep_mb: Whole = _about("Megabytes of originals above which old ones go", "above 0", 2048, gt=0)

    access_token: Secret | None = _about("A token that every caller must bring", "16 or more letters, digits, - or _")
    trusted_network: bool = _about("Serve beyond loopback without a token", A_SWITCH, False)
    allowed_hosts: Texts = _about("Further names under which /_reefline/ may be reached", "a list of host names", ())
    ca_file: str | None = _about("Further certificate authorities to trust upstream", "a PEM file")
    max_body_mb: Whole = _about("The largest request, decompressed too", "above 0", 256, gt=0)
    upstream_timeout: Number = _about("The longest silence from an upstream", "seconds, above 0", 3600.0, gt=0)
    debug: bool = _about("Log the frames of a fault in Reefline, without conversation text", A_SWITCH, False)

    callers: dict[Name, Secret] = _about(
        "An access token for each caller", "a table of names and tokens of 16 or more letters, digits, - or _", {}
    )
    routes: dict[Name, NamedRoute] = _about(
        "Upstreams reached under /NAME",
        "tables with upstream (a URL) and optionally window (256 or more), sign (aws) and profile (of AWS)",
        {},
    )
    models: dict[str, Policy] = _about(
        "Overrides by model glob", "tables with window, prefer, trigger, target, compacts_at, arrival_floor or pins", {}
    )

    config: str | None = None
    """The strongest file that was read."""
    config_files: Texts = ()
    """Every file that was read, strongest first."""
    from_project: frozenset[str] = frozenset()
    """What a `reefline.toml` that was merely found in the working folder set, as names such as `routes.a.upstream`."""
    explicit: frozenset[str] = frozenset()
    """The settings that came from a flag or a variable. They outrank the file's routes and models too."""

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, *_: Any, **__: Any) -> tuple[Any]:
        """Only `sources.load` reads the environment, so that it can say where a bad value came from."""
        return (init_settings,)

    @property
    def state_path(self) -> Path:
        return files.state_path(self.state_dir)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def policy(self, route: str, model: str) -> Policy:
        """What holds for one model: flags and variables, then the first glob that matches, its route, and the rest."""
        matching = [policy for glob, policy in self.models.items() if fnmatchcase(model, glob)]
        own = matching[0] if matching else Policy()

        def pick(name: str) -> Any:
            narrower = getattr(own, name) or getattr(self.routes.get(route), name, None)
            return narrower if narrower and name not in self.explicit else getattr(self, name)

        sizes = pick("window"), pick("trigger"), pick("target"), pick("arrival_floor")
        # A client's limit is a fact and no choice, so a glob that is silent about it hides no later one.
        limits = (policy.compacts_at for policy in matching if "compacts_at" not in self.explicit)
        return Policy(*sizes, self.pins + own.pins, pick("prefer"), next(filter(None, limits), self.compacts_at))


FIELDS = {name: field for name, field in Settings.model_fields.items() if field.description}
TABLES = ("callers", "routes", "models")  # these come from the file alone


def describe(name: str) -> tuple[str, str]:
    """What a setting does, and its valid values."""
    field: Any = FIELDS[name]
    return field.description, field.json_schema_extra["valid"]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def is_list(name: str) -> bool:
    return get_origin(FIELDS[name].annotation) is tuple
