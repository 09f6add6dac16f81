"""The wire formats that Reefline reads, and the paths on which it expects each."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from reefline.wire.dialects.anthropic import Anthropic
from reefline.wire.dialects.base import Dialect
from reefline.wire.dialects.bedrock import Converse, InvokeModel
from reefline.wire.dialects.chat import Chat
from reefline.wire.dialects.gemini import Gemini
from reefline.wire.dialects.ollama import Ollama
from reefline.wire.dialects.responses import Responses

__all__ = ["DIALECTS", "Dialect", "Endpoint", "endpoint_of"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect
    for dialect in (Anthropic(), Chat(), Responses(), Gemini(), InvokeModel(), Converse(), Ollama())
}

_VERTEX = r"/publishers/{}/models/(?P<model>[^/]+):(streamR|r)awPredict"
# The end of the path, its dialect, and whether it only counts tokens.
_PATHS = (
    (r"^(?!.*/threads/).*/messages", "anthropic", False),
    (r"/messages/count_tokens", "anthropic", True),
    (r"(/deployments/(?P<deployment>[^/]+))?/chat/completions", "chat", False),
    (r"/responses(/compact)?", "responses", False),
    (r"/responses/input_tokens", "responses", True),
    (r"/models/(?P<model>[^/]+):(streamG|g)enerateContent", "gemini", False),
    (r"/models/(?P<model>[^/]+):countTokens", "gemini", True),
    (r"/publishers/anthropic/models/count-tokens:rawPredict", "anthropic", True),
    (_VERTEX.format("anthropic"), "anthropic", False),
    (_VERTEX.format("mistralai"), "chat", False),
    (r"/model/(?P<model>.{1,2048})/invoke(-with-response-stream)?", "bedrock", False),
    (r"/model/(?P<model>.{1,2048})/converse(-stream)?", "converse", False),
    (r"/api/chat", "ollama", False),
)
_LONGEST_PATH = 4096


class Endpoint(NamedTuple):
    dialect: Dialect
    counting: bool
    model: str
    """Empty unless the path names it."""
    deployment: str = ""
    """Azure's name for a model, which stands for it where the body names none."""


@lru_cache(maxsize=128)
def endpoint_of(path: str) -> Endpoint | None:
    for pattern, name, counting in _PATHS if len(path) <= _LONGEST_PATH else ():
        if found := re.search(f"{pattern}/?$", path):
            names = {group: unquote(value) for group, value in found.groupdict("").items()}
            return Endpoint(DIALECTS[name], counting, names.get("model", ""), names.get("deployment", ""))
    return None
