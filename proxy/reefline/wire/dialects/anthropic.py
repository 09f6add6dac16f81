"""Anthropic Messages."""

from collections.abc import Iterator
from typing import Any, ClassVar

from reefline.formats.record import Usage
from reefline.wire.dialects import base
from reefline.wire.dialects.base import (
    DOCUMENT_TOKENS,
    IMAGE_TOKENS,
    ROLES,
    TEXT_BLOCK_BY_ROLE,
    ServerHistory,
    Slot,
    count_at,
)
from reefline.wire.dialects.claude import ClaudeDialect
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Block, Role

THINKING_TYPES = ("thinking", "redacted_thinking")
_UNMIXABLE = ("tool_reference", "search_result")  # the provider refuses text beside these
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 413: "request_too_large"}
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(ClaudeDialect):
    name = "anthropic"
    system_fields = ("system",)
    output_fields = ("max_tokens",)
    server_histories = (ServerHistory("thread.previous_message_id", "pass thread=False to tool_runner"),)
    media_types: ClassVar = {"image": IMAGE_TOKENS, "document": DOCUMENT_TOKENS}
    seam = "merge"
    overflow_wording = "prompt is too long: {tokens} tokens > {limit} maximum."

    def role(self, message: Json) -> Role:
        return ROLES.get(message["role"], Role.CLIENT)

    def slots(self, message: Json) -> Iterator[Slot]:
        return self.content_slots(message, "content", TEXT_BLOCK_BY_ROLE[self.role(message)])

    def part_slots(self, parts: list[Any], index: int, template: Block) -> Iterator[Slot]:
        part = parts[index]
        kind = part.get("type")
        if kind == "tool_use":
            yield base.call(part.get("id"), part.get("name"), part.get("input"))
        elif kind in THINKING_TYPES:
            yield base.thinking(part.get("thinking"))
        elif kind == "tool_result":
            answer, content = base.result(part.get("tool_use_id"), part.get("is_error") is True), part.get("content")
            if isinstance(content, list) and any(inner.get("type") in _UNMIXABLE for inner in content):
                yield base.opaque(part, answer.call_id)
            else:
                yield from self.content_slots(part, "content", answer)
        else:
            yield from super().part_slots(parts, index, template)

    def media_tokens(self, part: Json) -> int:
        return 0 if part.get("source", {}).get("type") == "text" else super().media_tokens(part)

    def is_held(self, message: Json) -> bool:
        content = message.get("content")
        return isinstance(content, list) and any(part.get("type") == "compaction" for part in content)

    def remove_thinking(self, message: Json, filler: str) -> None:
        rest = [part for part in message["content"] if part.get("type") not in THINKING_TYPES]
        message["content"] = rest or [self.text_part(filler)]

    def usage(self, event: Json, usage: Usage) -> None:
        reported = event.get("message", event).get("usage") or {}
        # With server tools the totals cover several model calls, and the last one has the size of the context.
        calls = [entry for entry in reported.get("iterations") or () if entry.get("type") == "message"]
        inputs = calls[-1] if calls else reported
        before = (usage.input - usage.cached - usage.cache_write, usage.cached, usage.cache_write)
        fresh, usage.cached, usage.cache_write = (
            old if inputs.get(name) is None else count_at(inputs, name)
            for name, old in zip(_INPUT_FIELDS, before, strict=True)
        )
        usage.input = fresh + usage.cached + usage.cache_write
        usage.output = count_at(reported, "output_tokens") or usage.output

    def thinking_dropped(self, event: Json) -> int:
        changes = event.get("message", event).get("input_transformations") or ()
        return sum(change.get("type") == "thinking_dropped" for change in changes)

    def is_opening(self, event: Json) -> bool:
        return event.get("type") in ("message_start", "ping")

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}
