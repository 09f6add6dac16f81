"""OpenAI Chat Completions, and the many servers that speak it."""

from collections.abc import Iterator

from reefline.formats.record import Usage
from reefline.wire.dialects import slots
from reefline.wire.dialects.base import Dialect, count_at, openai_error
from reefline.wire.dialects.claude import THINKING_TYPES
from reefline.wire.dialects.slots import TEXT_BLOCK_BY_ROLE, Slot
from reefline.wire.edits import RequestEdits
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Role

_FURTHER_MEDIA = ("document_url", "audio_url", "video_url")  # Mistral's and vLLM's
_THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")


class Chat(Dialect):
    name = "chat"
    tool_fields = ("tools", "functions")
    output_fields = ("max_completion_tokens", "max_tokens")
    media_types = ("image_url", "file", "input_audio")
    note_placement = "bridge"  # the chat templates of many local models insist on alternating roles
    overflow_wording = (
        "This model's maximum context length is {limit} tokens. However, your messages resulted in {tokens} tokens, "
        "so the prompt is too long."
    )

    def split(self, message: Json) -> Iterator[Slot]:
        if message["role"] in ("tool", "function"):
            answer = slots.result(message.get("tool_call_id") or message.get("name"))
            yield from self.content_slots(message, "content", answer)
            return
        if any(map(message.get, _THINKING_FIELDS)):
            yield slots.thinking(message.get("reasoning_content") or message.get("reasoning"))
        if message.get("content"):
            yield from self.content_slots(message, "content", TEXT_BLOCK_BY_ROLE[self.role(message)])
        for entry in message.get("tool_calls") or ():
            spec = entry.get("function") or entry.get("custom") or {}
            yield slots.call(entry.get("id"), spec.get("name"), spec.get("arguments", spec.get("input")))
        if legacy := message.get("function_call"):
            yield slots.call(legacy.get("name"), legacy.get("name"), legacy.get("arguments"))

    def open_up(self, message: Json, slot: Slot) -> Iterator[Slot]:
        part, role = slot.part, self.role(message)
        if part["type"] in THINKING_TYPES:  # Mistral's holds a list of text parts
            thought = part.get("thinking")
            yield slots.thinking("".join(p.get("text", "") for p in thought) if isinstance(thought, list) else thought)
        elif part["type"] == "refusal" and isinstance(part["refusal"], str):
            yield slots.text(part, "refusal", TEXT_BLOCK_BY_ROLE[role], part)
        elif part["type"] in _FURTHER_MEDIA and role is Role.CLIENT:
            yield self.medium(part, slot.block.call_id)

    def ask_for_usage(self, edits: RequestEdits) -> bool:
        if edits.get("stream") is not True or edits.get("stream_options.include_usage"):
            return False
        edits.set("stream_options.include_usage", True)
        edits.headers["Accept-Encoding"] = "identity"  # the filter has to read the stream
        return True

    def only_text(self, message: Json, text: str) -> Json:
        """DeepSeek's thinking mode wants `reasoning_content` on each of the model's messages."""
        said = super().only_text(message, text) | ({"name": message["name"]} if "name" in message else {})
        return said | ({"reasoning_content": ""} if "reasoning_content" in message else {})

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

    def is_summed(self, event: Json) -> bool:
        """Search models mark what they have looked up."""
        said = [choice.get("message") or choice.get("delta") or {} for choice in event.get("choices") or ()]
        reported = event.get("usage") or {}
        searched = any((reported.get("server_tool_use") or {}).values()) or reported.get("num_sources_used")
        return bool(searched) or any(each.get("annotations") or each.get("executed_tools") for each in said)

    def is_opening(self, event: Json) -> bool:
        return "choices" in event and not any(
            choice.get("finish_reason") or any(value for name, value in choice["delta"].items() if name != "role")
            for choice in event["choices"]
        )

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return openai_error(status, message, overflow, "messages")
