"""Gemini's generateContent. Keys come in camelCase or snake_case."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from reefline.formats.record import Usage
from reefline.wire.dialects import slots
from reefline.wire.dialects.base import Dialect, ServerHistory, count_at
from reefline.wire.dialects.slots import TEXT_BLOCK_BY_ROLE, Slot, as_text
from reefline.wire.edits import RequestEdits
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Role

_MEDIA = {"inlineData", "inline_data", "fileData", "file_data"}
_SIGNATURES = {"thoughtSignature", "thought_signature"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 413: "INVALID_ARGUMENT"}


class Gemini(Dialect):
    name = "gemini"
    history_field = "contents"
    wrapper_field = "generateContentRequest"
    content_field = "parts"
    system_fields = ("systemInstruction", "system_instruction")
    output_fields = tuple(
        f"{config}.{limit}"
        for config in ("generationConfig", "generation_config")
        for limit in ("maxOutputTokens", "max_output_tokens")
    )
    server_histories = tuple(
        ServerHistory(name, "leave cached_content out of the config") for name in ("cachedContent", "cached_content")
    )
    note_placement = "merge"
    model_role = "model"
    overflow_wording = (
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit}), "
        "so the prompt is too long."
    )

    def role(self, message: Json) -> Role:
        return super().role(message) if "role" in message else Role.CLIENT

    def split(self, message: Json) -> Iterator[Slot]:
        parts = message.get("parts") or []
        seen: Counter[str] = Counter()
        answering = ""  # media that follow a response in its turn belong to it

        def identify(function: Json) -> str:
            """Ids are optional: without them, calls and responses pair by name and order."""
            seen[name := function["name"]] += 1
            return as_text(function.get("id") or f"{name}#{seen[name]}")

        for part in parts:
            if function := part.get("functionCall") or part.get("function_call"):
                yield slots.call(identify(function), function["name"], function.get("args"))
            elif function := part.get("functionResponse") or part.get("function_response"):
                answering = identify(function)
                yield from _response_slots(function, answering)
            elif part.get("thought") or part.keys() <= _SIGNATURES:
                yield slots.thinking(part.get("text"))
            elif isinstance(part.get("text"), str):
                yield slots.text(part, "text", TEXT_BLOCK_BY_ROLE[self.role(message)], part)
            elif part.keys() & _MEDIA and self.role(message) is Role.CLIENT:
                yield self.medium(part, answering)
            else:
                yield slots.opaque(part)

    def open_up(self, message: Json, slot: Slot) -> Iterator[Slot]:
        """Hosted tools. Their parts may be signed, so their results are never rewritten."""
        part = slot.part
        if code := _field(part, "executableCode"):
            yield slots.call(code.get("id") or "code", "code_execution", {"code": code.get("code")})
        elif run := _field(part, "codeExecutionResult"):
            yield slots.sealed(run.get("output"), slots.result(run.get("id") or "code", run["outcome"] != "OUTCOME_OK"))
        elif call := _field(part, "toolCall"):
            tool = _field(call, "toolName") or _field(call, "toolType")
            yield slots.call(call.get("id") or "hosted", tool, call.get("args"))
        elif answer := _field(part, "toolResponse"):
            yield slots.sealed(answer.get("response"), slots.result(answer.get("id") or "hosted"))
        elif part.keys() & _MEDIA:
            yield slots.medium(part, "generated", None)

    def set_output_limit(self, edits: RequestEdits, tokens: int) -> None:
        """Both spellings name one field, so a request must keep to the one that it has."""
        config = "generation_config" if "generation_config" in edits.body.fields else "generationConfig"
        snake = edits.get(f"{config}.max_output_tokens")
        edits.set(f"{config}.{'max_output_tokens' if snake else 'maxOutputTokens'}", tokens)

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def turn(self, role: str, text: str) -> Json:
        return {"role": role, "parts": [self.text_part(text)]}

    def usage(self, event: Json, usage: Usage) -> None:
        if count_at(reported := event.get("usageMetadata"), "promptTokenCount"):
            usage.input = count_at(reported, "promptTokenCount")
            usage.cached = count_at(reported, "cachedContentTokenCount")
            usage.output = count_at(reported, "candidatesTokenCount") + count_at(reported, "thoughtsTokenCount")

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNAVAILABLE")}}


def _field(holder: Json, camel_case: str) -> Any:
    return holder.get(camel_case) or holder.get(re.sub("[A-Z]", r"_\g<0>", camel_case).lower())


def _response_slots(function: Json, call_id: str) -> Iterator[Slot]:
    """`response` must stay an object: a flat one is cut string by string, and any other as one JSON text."""
    response = function.get("response") or {}
    running = bool(_field(function, "willContinue"))
    answer = slots.result(call_id, bool(response.get("error")), running)
    texts = [name for name, value in response.items() if isinstance(value, str)]
    if texts and not any(isinstance(value, dict | list) for value in response.values()):
        yield from (slots.text(response, name, answer) for name in texts)
    else:
        whole = replace(answer, text=as_text(response))
        yield Slot(whole, lambda text: function.update(response={"output": text}))
    for number, part in enumerate(function.get("parts") or (), 1):
        yield slots.medium(part, call_id, partial(_offload, function, part, number))


def _offload(function: Json, part: Any, number: int, text: str) -> None:
    """A response's own parts cannot hold text, so the marker goes into its object."""
    function["parts"] = [other for other in function["parts"] if other is not part]
    if not function["parts"]:
        del function["parts"]
    function["response"] = (function.get("response") or {}) | {f"attachment_{number}": text}
