"""OpenAI Responses. Each item of `input` is one message."""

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
    ServerHistory,
    Slot,
    count_at,
)
from reefline.wire.json_spans import Json, dumps
from reefline_rules.conversation import Role

# Each type of call that the client answers, with the field that holds its arguments.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
}
_OUTPUTS = {f"{kind}_output" for kind in _CALLS}
_CLIENT_ENDINGS = ("_output", "_response", "compaction", "compaction_trigger")
_OPENING = ("response.created", "response.queued", "response.in_progress", "keepalive")


class Responses(Dialect):
    name = "responses"
    history_field = "input"
    text_type = "input_text"
    system_fields = ("instructions",)
    output_fields = ("max_output_tokens",)
    server_histories = (
        ServerHistory("previous_response_id", "send the whole input with store=False, and no previous_response_id"),
        ServerHistory("conversation", "send the whole input with store=False, and no conversation"),
    )
    media_types: ClassVar = {"input_image": IMAGE_TOKENS, "input_file": DOCUMENT_TOKENS, "input_audio": DOCUMENT_TOKENS}
    seam = "none"
    overflow_wording = (
        "Your input exceeds the context window of this model: prompt is too long: {tokens} tokens > {limit} maximum."
    )

    def role(self, message: Json) -> Role:
        if "role" in message:
            return ROLES.get(message["role"], Role.CLIENT)
        if message["type"] == "additional_tools":
            return Role.SYSTEM
        return Role.CLIENT if message["type"].endswith(_CLIENT_ENDINGS) else Role.MODEL

    def slots(self, message: Json) -> Iterator[Slot]:
        kind = message.get("type") or "message"
        call_id = message.get("call_id") or message.get("id")
        if kind == "message":
            yield from self.content_slots(message, "content", TEXT_BLOCK_BY_ROLE[self.role(message)])
        elif kind == "reasoning":
            texts = [*(message.get("summary") or ()), *(message.get("content") or ())]
            yield base.thinking("\n".join(part.get("text", "") for part in texts))
        elif kind in _CALLS:
            tool = ".".join(filter(None, (message.get("namespace"), message.get("name")))) or kind.removesuffix("_call")
            yield base.call(call_id, tool, message.get(_CALLS[kind]))
        elif kind == "shell_call_output":
            for run in message["output"]:
                answer = base.result(call_id, (run.get("outcome") or {}).get("exit_code") != 0)
                for stream in ("stdout", "stderr"):
                    yield from self.content_slots(run, stream, answer)
        elif kind in _OUTPUTS:
            yield from self.content_slots(message, "output", base.result(call_id, message.get("status") == "failed"))
        else:
            yield base.opaque({name: value for name, value in message.items() if name != "id"})

    def turn(self, role: str, text: str) -> Json:
        return {"type": "message", "role": role, "content": [self.text_part(text)]}

    def is_held(self, message: Json) -> bool:
        return message.get("type") == "item_reference" or not (message.get("type") or "role" in message)

    def usage(self, event: Json, usage: Usage) -> None:
        if count_at(reported := event.get("response", event).get("usage"), "input_tokens"):
            usage.input, usage.output = count_at(reported, "input_tokens"), count_at(reported, "output_tokens")
            usage.cached = count_at(reported, "input_tokens_details", "cached_tokens")
            usage.cache_write = count_at(reported, "input_tokens_details", "cache_write_tokens")

    def is_opening(self, event: Json) -> bool:
        return event.get("type") in _OPENING

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return base.openai_error(status, message, overflow, "input")

    def overflow_events(self, message: str) -> bytes:
        response = {"id": "resp_reefline", "object": "response", "created_at": 0, "model": "", "output": []}
        error = {"code": "context_length_exceeded", "message": message}
        events = {
            "response.created": response | {"status": "in_progress", "error": None},
            "response.failed": response | {"status": "failed", "error": error, "usage": None},
        }
        return b"".join(
            b"event: %s\ndata: %s\n\n" % (kind.encode(), dumps({"type": kind, "sequence_number": n, "response": state}))
            for n, (kind, state) in enumerate(events.items())
        )
