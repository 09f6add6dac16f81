"""OpenAI Chat Completions, and the many servers that speak it."""

from collections.abc import Iterator
from typing import ClassVar

from reefline.formats.record import Usage
from reefline.wire.dialects import base
from reefline.wire.dialects.base import (
    DOCUMENT_TOKENS,
    IMAGE_TOKENS,
    ROLES,
    TEXT_BLOCK_BY_ROLE,
    Dialect,
    Slot,
    count_at,
)
from reefline.wire.edits import RequestEdits
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Role

_THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")


class Chat(Dialect):
    name = "chat"
    tool_fields = ("tools", "functions")
    output_fields = ("max_completion_tokens", "max_tokens")
    media_types: ClassVar = {"image_url": IMAGE_TOKENS, "file": DOCUMENT_TOKENS, "input_audio": DOCUMENT_TOKENS}
    seam = "bridge"  # the chat templates of many local models insist on alternating roles
    overflow_wording = (
        "This model's maximum context length is {limit} tokens. However, your messages resulted in {tokens} tokens, "
        "so the prompt is too long."
    )

    def role(self, message: Json) -> Role:
        return ROLES.get(message["role"], Role.CLIENT)

    def slots(self, message: Json) -> Iterator[Slot]:
        if message["role"] in ("tool", "function"):
            answer = base.result(message.get("tool_call_id") or message.get("name"))
            yield from self.content_slots(message, "content", answer)
            return
        if any(map(message.get, _THINKING_FIELDS)):
            yield base.thinking(message.get("reasoning_content") or message.get("reasoning"))
        if message.get("content"):
            yield from self.content_slots(message, "content", TEXT_BLOCK_BY_ROLE[self.role(message)])
        for entry in message.get("tool_calls") or ():
            spec = entry.get("function") or entry.get("custom") or {}
            yield base.call(entry.get("id"), spec.get("name"), spec.get("arguments", spec.get("input")))
        if legacy := message.get("function_call"):
            yield base.call(legacy.get("name"), legacy.get("name"), legacy.get("arguments"))

    def ask_for_usage(self, edits: RequestEdits) -> bool:
        if edits.get("stream") is not True or edits.get("stream_options.include_usage"):
            return False
        edits.set("stream_options.include_usage", True)
        edits.headers["Accept-Encoding"] = "identity"  # the filter has to read the stream
        return True

    def remove_thinking(self, message: Json, filler: str) -> None:
        """Gateways carry Claude's signed blocks in these fields."""
        for name in _THINKING_FIELDS:
            message.pop(name, None)
        if not (message.get("content") or message.get("tool_calls")):
            message["content"] = filler

    def usage(self, event: Json, usage: Usage) -> None:
        if count_at(reported := event.get("usage"), "prompt_tokens"):
            usage.input, usage.output = count_at(reported, "prompt_tokens"), count_at(reported, "completion_tokens")
            cached = count_at(reported, "prompt_tokens_details", "cached_tokens")
            usage.cached = cached or count_at(reported, "prompt_cache_hit_tokens")
            usage.cache_write = count_at(reported, "prompt_tokens_details", "cache_write_tokens")

    def is_opening(self, event: Json) -> bool:
        return "choices" in event and not any(
            choice.get("finish_reason") or any(value for name, value in choice["delta"].items() if name != "role")
            for choice in event["choices"]
        )

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return base.openai_error(status, message, overflow, "messages")
