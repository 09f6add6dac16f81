"""The wire formats that Reefline reads, and the paths on which it expects each."""

import re
from functools import lru_cache
from typing import NamedTuple

from reefline.wire.dialects.anthropic import Anthropic
from reefline.wire.dialects.base import Dialect
from reefline.wire.dialects.chat import Chat
from reefline.wire.dialects.gemini import Gemini
from reefline.wire.dialects.responses import Responses

__all__ = ["DIALECTS", "Dialect", "Endpoint", "endpoint_of"]

DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (Anthropic(), Chat(), Responses(), Gemini())}

# The end of the path, its dialect, and whether it only counts tokens.
_PATHS = (
    (r"^(?!.*/threads/).*/messages", "anthropic", False),
    (r"/messages/count_tokens", "anthropic", True),
    (r"/chat/completions", "chat", False),
    (r"/responses(/compact)?", "responses", False),
    (r"/responses/input_tokens", "responses", True),
    (r"/models/(?P<model>[^/]+):(streamG|g)enerateContent", "gemini", False),
    (r"/models/(?P<model>[^/]+):countTokens", "gemini", True),
)


class Endpoint(NamedTuple):
    dialect: Dialect
    counting: bool
    model: str
    """Empty unless the path names it."""


@lru_cache(maxsize=128)
def endpoint_of(path: str) -> Endpoint | None:
    for pattern, name, counting in _PATHS:
        if found := re.search(f"{pattern}/?$", path):
            return Endpoint(DIALECTS[name], counting, found.groupdict().get("model", ""))
    return None
