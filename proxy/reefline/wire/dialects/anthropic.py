"""Anthropic Messages."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from reefline.formats.record import Usage
from reefline.wire.dialects import slots
from reefline.wire.dialects.base import ServerHistory, count_at
from reefline.wire.dialects.claude import THINKING_TYPES, ClaudeDialect
from reefline.wire.dialects.slots import TEXT_BLOCK_BY_ROLE, Slot
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Block, Kind, Role

_UNMIXABLE = ("tool_reference", "search_result")  # the provider refuses text beside these
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
_CITABLE_RESULTS = ("web_search_tool_result", "web_fetch_tool_result")
_SEALED_RESULTS = (  # structured, and partly encrypted
    *_CITABLE_RESULTS,
    *("code_execution_tool_result", "bash_code_execution_tool_result", "text_editor_code_execution_tool_result"),
    *("advisor_tool_result", "mcp_tool_result"),
)
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 413: "request_too_large"}
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(ClaudeDialect):
    name = "anthropic"
    system_fields = ("system",)
    output_fields = ("max_tokens",)
    server_histories = (ServerHistory("thread.previous_message_id", "pass thread=False to tool_runner"),)
    media_types = ("image", "document")
    note_placement = "merge"
    overflow_wording = "prompt is too long: {tokens} tokens > {limit} maximum."

    def split(self, message: Json) -> Iterator[Slot]:
        return self.content_slots(message, "content", TEXT_BLOCK_BY_ROLE[self.role(message)])

    def part_slots(self, part: Json, template: Block) -> Iterator[Slot]:
        kind = part.get("type")
        if kind == "tool_use":
            yield slots.call(part.get("id"), part.get("name"), part.get("input"))
        elif kind in THINKING_TYPES:
            yield slots.thinking(part.get("thinking"))
        elif kind == "tool_result":
            answer, content = _answer(part), part.get("content")
            if isinstance(content, list) and any(inner.get("type") in _UNMIXABLE for inner in content):
                yield slots.opaque(part, answer.call_id)
            else:
                yield from self.content_slots(part, "content", answer)
        elif kind == "document":
            yield from (slot.but(citable=True) for slot in super().part_slots(part, template))
        elif template.kind is Kind.PROSE and part.get("citations"):
            yield from (slot.but(cites=True) for slot in super().part_slots(part, template))
        else:
            yield from super().part_slots(part, template)

    def open_up(self, message: Json, slot: Slot) -> Iterator[Slot]:
        part = slot.part
        kind, content = part["type"], part.get("content")
        if kind in _HOSTED_CALLS:
            name = slots.mcp_tool(part["server_name"], part["name"]) if "server_name" in part else part["name"]
            yield slots.call(part["id"], name, part.get("input"))
        elif kind in ("tool_result", "mcp_tool_result") and (text := _text_of(content)) is not None:
            block = replace(_answer(part), text=text, citable=kind == "tool_result")
            yield Slot(block, partial(self._put_content, part))
        elif kind in _SEALED_RESULTS:
            yield slots.sealed(content, _answer(part)).but(citable=kind in _CITABLE_RESULTS)
        elif kind == "tool_search_tool_result":  # it stays, since it defines tools
            yield slot.but(call_id=_answer(part).call_id)
        elif kind == "browser_state" and slot.block.call_id:
            yield slots.sealed(part, slots.result(slot.block.call_id))
        elif kind == "search_result" and self.role(message) is Role.CLIENT:
            yield self.medium(part, "").but(citable=True)
        elif kind == "fallback":  # the model never sees it
            yield Slot(Block(Kind.PROSE, sealed=True))

    def interpret(self, message: Json, split: list[Slot]) -> list[Slot]:
        if settings := message.get("output_config"):  # a system message that changes settings must stay
            return [slot.but(kind=Kind.OPAQUE) for slot in split] or [slots.opaque(settings)]
        return super().interpret(message, split)

    def restarts(self, message: Json) -> bool:
        """A compaction that failed has no content, and changes nothing."""
        content = message.get("content")
        return isinstance(content, list) and any(
            part.get("type") == "compaction" and (part.get("content") or part.get("encrypted_content"))
            for part in content
        )

    def is_plain_text(self, medium: Any) -> bool:
        match medium:
            case {"type": "search_result"} | {"source": {"type": "text"}}:
                return True
            case {"source": {"type": "content", "content": content}}:
                return _text_of(content) is not None
        return False

    def _put_content(self, result: Json, text: str) -> None:
        result["content"] = text if isinstance(result["content"], str) else [self.text_part(text)]

    def remove_citations(self, message: Json) -> None:
        for part in self.parts(message):
            if part.get("type") == "text":
                part.pop("citations", None)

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

    def is_summed(self, event: Json) -> bool:
        reply = event.get("message", event)
        reported = reply.get("usage") or {}
        searched = any((reported.get("server_tool_use") or {}).values())
        passes = len(reported.get("iterations") or ())
        return searched or passes > 1 or any(block.get("type") in _HOSTED_CALLS for block in reply.get("content") or ())

    def thinking_dropped(self, event: Json) -> int:
        changes = event.get("message", event).get("input_transformations") or ()
        return sum(change.get("type") == "thinking_dropped" for change in changes)

    def is_opening(self, event: Json) -> bool:
        return event.get("type") in ("message_start", "ping")

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def _answer(result: Json) -> Block:
    status, content = result.get("status"), result.get("content")
    failed = isinstance(content, dict) and ("error_code" in content or bool(content.get("return_code")))
    error = result.get("is_error") is True or status == "failed" or failed
    return slots.result(result.get("tool_use_id"), error, running=status == "running")


def _text_of(content: Any) -> str | None:
    """Content as one text, if it holds nothing but text and search results."""
    match content:
        case str():
            return content
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "search_result", "content": list(passages)} if (found := _text_of(passages)) is not None:
            return f"{content.get('title', '')} ({content.get('source', '')})\n{found}"
        case [dict(), *_] if all(isinstance(part, dict) for part in content):
            texts = [text for text in map(_text_of, content) if text is not None]
            return "\n".join(texts) if len(texts) == len(content) else None
    return None
