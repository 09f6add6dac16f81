"""A request without what varies from one run of an agent to the next."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from reefline.tape.bodies import HISTORY_FIELDS, NOT_JSON, Parts
from reefline.tape.privacy import Scrubber, is_credential
from reefline.wire.dialects.base import CACHE_MARKS
from reefline.wire.json_spans import members

_REQUEST_FIELDS = frozenset(
    ("metadata", "client_metadata", "prompt_cache_key", "user", "safety_identifier", "session_id", "user_prompt_id")
)
_MESSAGE_FIELDS = frozenset(
    (
        *CACHE_MARKS,
        *("id", "call_id", "tool_call_id", "tool_use_id", "thoughtSignature", "thought_signature"),
        *("timestamp", "created_at", "create_time", "internal_chat_message_metadata_passthrough"),
    )
)
# Below these the names are a tool's own, and an `id` means something.
_DATA_FIELDS = frozenset(("input", "args", "response", "parameters", "input_schema", "schema", "parametersJsonSchema"))
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d| UTC| GMT)?"
_TEMP = (
    r"(?:(?:/private|/var)?/tmp|(?:/private)?/var/folders/[\w+-]+/[\w+-]+/T"
    r"|[A-Z]:\\+Users\\+[^\\]+\\+AppData\\+Local\\+Temp)"
)
_NAME = r"[/\\]+(?:pytest-of-[\w.-]+[/\\]+pytest-\d+(?:/popen-gw\d+)?|tmp[\w.-]+|[\w.-]+(?=/)|[\w-]++(?!\.\w))"
_LABELS = "|".join(
    (
        *("Wall time", "wall_time_seconds", "duration_ms", "duration_seconds", "Duration", "Chunk ID", "chunk_id"),
        *("Process Group PGID", "Background PIDs", "session ID", "session_id", "agentId", "cc_version", "cch"),
    )
)
# What stands in for each kind of text. Where a pattern has a group, that much stays.
_VARYING = {
    "<uuid>": r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "<tmp>": rf"{_TEMP}{_NAME}|(?<=/)-(?:private-)?(?:tmp|var-folders)-[\w-]+|(?<=/tool-results/)[\w-]+",
    "<date>": rf"\b(?:\d{{4}}[-/]\d\d[-/]\d\d(?:[T ]{_CLOCK})?"
    rf"|{_DAY}{_MONTH} +\d\d?(?:,? \d{{4}}| {_CLOCK}(?: \d{{4}})?)|{_DAY}\d\d? {_MONTH} \d{{4}})",
    "<time>": r"\b\d\d:\d\d:\d\d(?:[.,]\d+)?",
    "<varies>": rf'((?:{_LABELS})\\*"?[:=> ] ?\\*"?)[\w.-]+|(OS Version: )[^\n]*',
    "<duration>": r"\b((?:in|took|elapsed:?|Time:) +)\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds)\b",
    "<id>": r"(?<=[_-])1\d{12}(?:[_-][0-9a-f]+)?\b",
}
_BOUNDARY = re.compile(rb"--[\w'()+,./:=?-]{8,70}(?=\r\n)")
_UNSCRUBBED = Scrubber(())


class Shape(NamedTuple):
    """A request as replay compares it."""

    line: str
    fields: dict[str, bytes]
    messages: list[bytes]
    history_field: str


class Normaliser:
    """`loose` also blanks out text that varies. Without it, only fields are left out."""

    def __init__(self, patterns: Iterable[str], fields: Iterable[str], loose: bool) -> None:
        self._own_fields, self.loose = frozenset(fields), loose
        rules = [("<ignored>", pattern) for pattern in patterns] if loose else []
        self._own_rules = [(mark, re.compile(pattern)) for mark, pattern in rules]
        self._rules = [(mark, re.compile(pattern)) for mark, pattern in _VARYING.items()] if loose else []

    def shape(self, method: str, target: str, parts: Parts) -> Shape:
        path, _, query = _UNSCRUBBED.target(target).partition("?")
        kept = sorted(pair for pair in query.split("&") if pair and not is_credential(pair.partition("=")[0]))
        line = self.text(f"{method} {path}?{'&'.join(kept)}".removesuffix("?"))
        envelope = b"".join(parts.before + parts.after)
        try:
            fields = {name: envelope[start:end] for name, (start, end) in members(envelope).items()}
        except NOT_JSON:
            boundary = _BOUNDARY.match(envelope)
            return Shape(line, {"body": envelope.replace(boundary[0], b"--") if boundary else envelope}, [], "")
        history = next((name for name in HISTORY_FIELDS if name in fields), "") if parts.messages else ""
        ignored = _REQUEST_FIELDS | self._own_fields | {history}
        return Shape(line, {name: raw for name, raw in fields.items() if name not in ignored}, parts.messages, history)

    def value(self, raw: bytes) -> Any:
        """A field's value or a message."""
        try:
            return self._walk(json.loads(raw.lstrip(b", \t\r\n")), _MESSAGE_FIELDS | self._own_fields)
        except (ValueError, RecursionError):
            return self.text(raw.decode(errors="surrogateescape"))

    def text(self, text: str) -> str:
        for mark, pattern in self._own_rules:
            text = pattern.sub(mark, text)
        for mark, pattern in self._rules:
            text = pattern.sub("".join(rf"\g<{n + 1}>" for n in range(pattern.groups)) + mark, text)
        return text

    def _walk(self, value: Any, ignored: frozenset[str]) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._walk(child, ignored) for child in value]
        if not isinstance(value, dict):
            return value
        kept = {
            name: self._walk(child, self._own_fields if name in _DATA_FIELDS else ignored)
            for name, child in value.items()
            if name not in ignored
        }
        match kept.get("content"):
            case [{"type": "text", "text": str(text), **rest}] if not rest:  # a string, until it needs a cache mark
                kept["content"] = text
        return kept
