"""Finds what an error says, however many gateways have wrapped it.

Each may add a layer of JSON, quote the last one's in a string, or print it as a Python value. What only echoes the
request is left out, since that can say anything.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, NamedTuple

from reefline.wire.framing import sse_data

FINISH_REASONS = ("model_context_window_exceeded", "context_length_exceeded", "model_length")
"""A reply that ends for one of these before it has said anything is a refusal."""

_LONGEST_TEXT = 2000
_LONGEST_SEARCHED = 100_000
_MOST_VALUES = 2000
_MOST_QUOTED = 40
_WORDS = r"(?a)\w*(err(or)?s?|message|msg|details?|description|text|title|raw|body|cause|exception)|"
_CODES = r"(?a)\w*(code|type)|status|reason"
_PLACES = ("param", "loc", "field")
_COUNTS = r"(?a)n_\w+|\w*(tokens|length|window|limit)"
_NOT_READ = (
    r"(?a)input|messages|contents?|prompt|request(_?(body|data))?|tools|instructions|system|output|choices|delta"
    r"|failed_generation|kwargs|\w*(headers|trace(back)?|stack|url|uri|model|provider|name|id)|object|path|time(stamp)?"
)
_ECHO = r"""[,{] ?\\*['"](input|messages)\\*['"]: |input_value=|\nMessages: """
_UNPARSED = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)

_Sort = Literal["said", "codes", "places", "other"]


class ErrorTexts(NamedTuple):
    said: list[str]
    """Sentences, and counts as `name=value`."""
    codes: list[str]
    places: list[str]
    """The parts of the request that the error points at."""

    @property
    def message(self) -> str:
        return max(self.said, key=len, default="").strip()


def error_texts(status: int, body: bytes) -> ErrorTexts | None:
    """None if a reply under a successful status is no error."""
    is_stream = body.lstrip().startswith((b"data:", b"error:", b"event:", b"id:", b":"))
    events = [event for event in sse_data(body) if event != b"[DONE]"] if is_stream else ()
    text = (events[-1] if events else body).decode("utf-8-sig", "replace")
    try:
        value = json.loads(text)
    except _UNPARSED:
        value = text
    if status < 300 and (value := _error_in(value[-1] if isinstance(value, list) and value else value)) is None:
        return None
    found: dict[_Sort, dict[str, None]] = {"said": {}, "codes": {}, "places": {}, "other": {}}
    for sort, words in _texts(value):
        if words := re.split(_ECHO, words[:_LONGEST_TEXT])[0].strip():
            found[sort][words] = None
    return ErrorTexts(list(found["said"] or found["other"]), list(found["codes"]), list(found["places"]))


def _error_in(reply: Any) -> Any:
    match reply:
        case {"type": "error"} | {"object": "error"} | {"message": str(), "code": _} | {"msg": str(), "code": _}:
            return reply
        case {"error": error} | {"response": {"error": error}} | {"choices": [{"error": error}]} if error:
            return error
        case {"base_resp": {"status_code": code} as error} if code:  # MiniMax
            return error
    reason, content = _ending(reply)
    return {"code": "context_length_exceeded", "message": reason} if reason in FINISH_REASONS and not content else None


def _ending(reply: Any) -> tuple[object, object]:
    """Why a reply or an event ends the answer, and what it says."""
    match reply:
        case {"choices": [{"finish_reason": reason} as choice]}:
            said = choice.get("delta") or choice.get("message")
            native = choice.get("native_finish_reason")
            content = isinstance(said, dict) and any(value for name, value in said.items() if name != "role")
            return native if native in FINISH_REASONS else reason, content
        case {"stop_reason": reason, "content": list(parts)} | {
            "stopReason": reason,
            "output": {"message": {"content": list(parts)}},
        }:
            return reason, any(part not in ({"type": "text", "text": ""}, {"text": ""}) for part in parts)
        case {"delta": {"stop_reason": reason}} | {"messageStop": {"stopReason": reason}}:
            return reason, None
        case {"response": {"incomplete_details": {"reason": reason}} as whole} | (
            {"incomplete_details": {"reason": reason}} as whole
        ):
            return reason, whole.get("output")
    return None, None


def _texts(error: Any) -> Iterator[tuple[_Sort, str]]:
    """Depth first, for a bounded number of values."""
    waiting, quotes_left = [("", error)], _MOST_QUOTED
    for _ in range(_MOST_VALUES):
        if not waiting:
            return
        name, value = waiting.pop()
        if isinstance(value, dict):
            fields = ((str(key)[:40].lower(), child) for key, child in islice(value.items(), 100))
            waiting += reversed([(key, child) for key, child in fields if not re.fullmatch(_NOT_READ, key)])
        elif isinstance(value, list):
            waiting += reversed([(name, child) for child in value[:10]])
        elif type(value) is int and re.fullmatch(_COUNTS, name):
            yield "said", f"{name}={value}"
        elif isinstance(value, str):
            if "{" in value and (quotes_left := quotes_left - 1) >= 0 and (quoted := _unquoted(value)):
                waiting += reversed([(name, each) for each in quoted])
            else:
                yield _sort_of(name), value


def _sort_of(name: str) -> _Sort:
    if name in _PLACES:
        return "places"
    return "codes" if re.fullmatch(_CODES, name) else "said" if re.fullmatch(_WORDS, name) else "other"


def _unquoted(text: str) -> tuple[str, Any, str] | None:
    """The object that a text holds, in JSON or as Python prints it, between what comes before and after."""
    text = text[:_LONGEST_SEARCHED]
    if not (opening := re.search(r"""\{\s*(\\*)["']""", text)) or re.search(_ECHO, text[: opening.start()]):
        return None
    before, rest = text[: opening.start()], text[opening.start() :]
    if opening[1]:  # it was escaped once more, as inside a string of its own
        return before, re.sub(r"""\\(["'\\])""", r"\1", rest), ""
    with suppress(*_UNPARSED):
        value, end = json.JSONDecoder().raw_decode(rest)
        return before, value, rest[end:]
    for closing in islice(re.finditer(r"\}(?!\s*[,}\]])", rest), 5):
        with suppress(*_UNPARSED), warnings.catch_warnings(action="ignore"):
            return before, ast.literal_eval(rest[: closing.end()]), rest[closing.end() :]
    return None
