"""Amazon Bedrock: InvokeModel with Anthropic's body, and Converse."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from reefline.formats.record import Usage
from reefline.wire.dialects import slots
from reefline.wire.dialects.anthropic import Anthropic
from reefline.wire.dialects.base import count_at
from reefline.wire.dialects.claude import ClaudeDialect
from reefline.wire.dialects.slots import TEXT_BLOCK_BY_ROLE, Slot, as_text
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Block, Kind, Role

_MEDIA = ("image", "document", "video", "audio", "searchResult")
_CITABLE = ("document", "searchResult")
_ERROR_TYPES = {401: "UnrecognizedClientException", 403: "AccessDeniedException", 502: "ServiceUnavailableException"}


def _error(status: int, message: str) -> Json:
    return {"message": message, "__type": _ERROR_TYPES.get(status, "ValidationException")}


class InvokeModel(Anthropic):
    name = "bedrock"
    betas_field = "anthropic_beta"

    def role(self, message: Json) -> Role:
        """Other makers' models take bodies of their own on this path, which must pass unread."""
        if message["role"] not in ("user", "assistant", "system") or "tool_calls" in message:
            raise TypeError("this is not one of Anthropic's messages")
        return super().role(message)

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return _error(status, message)


class Converse(ClaudeDialect):
    """A block is an object with one field, whose name is its type."""

    name = "converse"
    system_fields = ("system",)
    tool_fields = ("toolConfig",)
    output_fields = ("inferenceConfig.maxTokens",)
    thinking_field = "additionalModelRequestFields.thinking"
    betas_field = "additionalModelRequestFields.anthropic_beta"
    note_placement = "merge"
    overflow_wording = "Input is too long for requested model: prompt is too long: {tokens} tokens > {limit} maximum."

    def split(self, message: Json) -> Iterator[Slot]:
        return self.content_slots(message, "content", TEXT_BLOCK_BY_ROLE[self.role(message)])

    def part_slots(self, part: Json, template: Block) -> Iterator[Slot]:
        match part:
            case {"cachePoint": _}:  # clients move these about
                pass
            case {"text": str()}:
                yield slots.text(part, "text", template, part)
            case {"guardContent": {"text": {"text": str()} as guarded}}:
                yield slots.text(guarded, "text", template, part)
            case {"json": value} if template.kind is Kind.RESULT:
                yield Slot(replace(template, text=as_text(value)), partial(self.become_text, part), part)
            case {"toolUse": use}:
                yield slots.call(use["toolUseId"], use["name"], use.get("input"))
            case {"toolResult": answer}:
                result = slots.result(answer["toolUseId"], answer.get("status") == "error")
                for slot in self.content_slots(answer, "content", result):
                    # A hosted tool's result has a type, and search results cannot be mixed with a marker.
                    is_sealed = "type" in answer or "searchResult" in (slot.part or ())
                    yield slot.but(sealed=True)._replace(put=None) if is_sealed else slot
            case {"reasoningContent": reasoning}:
                yield slots.thinking(reasoning.get("reasoningText", {}).get("text"))
            case {"citationsContent": cited}:
                yield Slot(replace(template, text=_words(cited), cites=True), partial(self.become_text, part), part)
            case _ if template.kind in (Kind.USER, Kind.RESULT) and (kind := next(iter(part), "")) in _MEDIA:
                yield self.medium(part, template.call_id).but(text=_wire_form(part, kind), citable=kind in _CITABLE)
            case _:
                yield slots.opaque(part, template.call_id)

    def is_plain_text(self, medium: Any) -> bool:
        match medium:
            case {"searchResult": _} | {"document": {"source": {"text": _} | {"content": _}}}:
                return True
        return False

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def turn(self, role: str, text: str) -> Json:
        return {"role": role, "content": [self.text_part(text)]}

    def remove_thinking(self, message: Json, filler: str) -> None:
        rest = [part for part in message["content"] if "reasoningContent" not in part]
        message["content"] = rest or [self.text_part(filler)]

    def remove_citations(self, message: Json) -> None:
        for part in self.parts(message):
            if "citationsContent" in part:
                self.become_text(part, _words(part["citationsContent"]))

    def is_opening(self, event: Json) -> bool:
        return "messageStart" in event

    def usage(self, event: Json, usage: Usage) -> None:
        if reported := event.get("metadata", event).get("usage"):
            usage.cached = count_at(reported, "cacheReadInputTokens")
            usage.cache_write = count_at(reported, "cacheWriteInputTokens")
            usage.input = count_at(reported, "inputTokens") + usage.cached + usage.cache_write
            usage.output = count_at(reported, "outputTokens")

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return _error(status, message)


def _words(cited: Json) -> str:
    return "".join(each.get("text", "") for each in cited.get("content") or ())


def _wire_form(part: Json, kind: str) -> str:
    """Encoded bytes take the form that other dialects give them, in which they can be recalled as a file."""
    match part[kind]:
        case {"format": str(format), "source": {"bytes": str(data)}} as medium:
            media_type = f"{'application' if kind == 'document' else kind}/{format}"
            named = {"name": medium["name"]} if "name" in medium else {}
            return as_text({"type": kind, **named, "media_type": media_type, "data": data})
    return as_text(part)
