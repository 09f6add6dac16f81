"""OpenAI Responses. Each item of `input` is one message."""

from collections.abc import Iterator

from reefline.formats.record import Usage
from reefline.wire.dialects import slots
from reefline.wire.dialects.base import Dialect, ServerHistory, count_at, openai_error
from reefline.wire.dialects.slots import TEXT_BLOCK_BY_ROLE, Slot
from reefline.wire.json_spans import Json, dumps
from reefline_rules.conversation import Block, Role

# Each type of call that the client answers, with the field that holds its arguments.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
}
_OUTPUTS = {f"{kind}_output" for kind in _CALLS}
_FURTHER_CALLS = (
    *("computer_call", "clock_call", "multi_agent_call", "video_metadata_call", "video_read_call"),
    "program",
)
_FURTHER_OUTPUTS = {f"{kind}_output" for kind in _FURTHER_CALLS}
# Calls that the provider runs, which hold their own results: the field for those, and where text is in each.
_HOSTED = {
    "web_search_call": ("results", "snippet"),
    "file_search_call": ("results", "text"),
    "code_interpreter_call": ("outputs", "logs"),
    "image_generation_call": ("result", ""),
}
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "pending_safety_checks", "fingerprint")
_REMINDERS = ("current_time_reminder", "reasoning_deadline")
# The ids of reasoning and of calls. Any other reference may stand for a person's message, so it stays.
_MODELS_IDS = ("rs_", "fc_", "ctc_", "ws_", "fs_", "ci_", "ig_", "cu_", "sh_", "lsh_", "apc_")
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
    media_types = ("input_image", "input_file", "input_audio")
    note_placement = "none"
    overflow_wording = (
        "Your input exceeds the context window of this model: prompt is too long: {tokens} tokens > {limit} maximum."
    )

    def role(self, message: Json) -> Role:
        if "role" in message:
            return super().role(message)
        kind = _type_of(message)
        if kind == "additional_tools":
            return Role.SYSTEM
        return Role.CLIENT if kind.endswith(_CLIENT_ENDINGS) else Role.MODEL

    def split(self, message: Json) -> Iterator[Slot]:
        kind = _type_of(message)
        call_id = message.get("call_id") or message.get("id")
        if kind == "message":
            yield from self.content_slots(message, "content", TEXT_BLOCK_BY_ROLE[self.role(message)])
        elif kind == "reasoning":
            texts = [*(message.get("summary") or ()), *(message.get("content") or ())]
            yield slots.thinking("\n".join(part.get("text", "") for part in texts))
        elif kind in _CALLS:
            tool = ".".join(filter(None, (message.get("namespace"), message.get("name")))) or kind.removesuffix("_call")
            yield slots.call(call_id, tool, message.get(_CALLS[kind]))
        elif kind == "shell_call_output":
            for run in message["output"]:
                answer = slots.result(call_id, (run.get("outcome") or {}).get("exit_code") != 0)
                for stream in ("stdout", "stderr"):
                    yield from self.content_slots(run, stream, answer)
        elif kind in _OUTPUTS:
            yield from self.content_slots(message, "output", slots.result(call_id, message.get("status") == "failed"))
        else:
            yield slots.opaque({name: value for name, value in message.items() if name != "id"})

    def open_up(self, message: Json, slot: Slot) -> Iterator[Slot]:
        kind, id = _type_of(message), message.get("call_id") or message.get("id")
        answer = slots.result(id, message.get("status") == "failed" or bool(message.get("error")))
        if kind == "message":
            if isinstance(slot.part["refusal"], str):
                yield slots.text(slot.part, "refusal", TEXT_BLOCK_BY_ROLE[self.role(message)], slot.part)
        elif kind in _FURTHER_CALLS:
            yield _call(message, id)
        elif kind == "computer_call_output":
            yield slots.medium(message["output"], answer.call_id, None)
        elif kind in _FURTHER_OUTPUTS:
            yield _outcome(message, "result" if kind == "program_output" else "output", answer)
        elif kind in _HOSTED:
            yield _call(message, id, _HOSTED[kind][0])
            yield from _hosted_results(message, *_HOSTED[kind], answer)
        elif kind.startswith("mcp_"):
            yield from _mcp_slots(message, answer)
        elif kind in _REMINDERS:
            yield slots.thinking(slot.block.text)
        elif kind == "item_reference" and message["id"].startswith(_MODELS_IDS):
            yield slots.thinking("")

    def only_text(self, message: Json, text: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        phase = {"phase": message["phase"]} if "phase" in message else {}
        return {"type": "message", "role": "assistant", "content": content, **phase}

    def turn(self, role: str, text: str) -> Json:
        return {"type": "message", "role": role, "content": [self.text_part(text)]}

    def usage(self, event: Json, usage: Usage) -> None:
        if count_at(reported := event.get("response", event).get("usage"), "input_tokens"):
            usage.input, usage.output = count_at(reported, "input_tokens"), count_at(reported, "output_tokens")
            usage.cached = count_at(reported, "input_tokens_details", "cached_tokens")
            usage.cache_write = count_at(reported, "input_tokens_details", "cache_write_tokens")

    def is_summed(self, event: Json) -> bool:
        items = event.get("response", event).get("output") or ()
        return any(item["type"] in (*_HOSTED, "mcp_call") or item.get("execution") == "server" for item in items)

    def is_opening(self, event: Json) -> bool:
        return event.get("type") in _OPENING

    def error(self, status: int, message: str, overflow: bool = False) -> Json:
        return openai_error(status, message, overflow, "input")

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


def _type_of(item: Json) -> str:
    kind: str = item.get("type") or ("message" if "role" in item or "id" not in item else "item_reference")
    return kind


def _call(item: Json, id: object, *results: str) -> Slot:
    arguments = {name: value for name, value in item.items() if name not in (*_NOT_ARGUMENTS, *results)}
    return slots.call(id, item["type"].removesuffix("_call"), arguments)


def _outcome(item: Json, field: str, answer: Block) -> Slot:
    if isinstance(item.get(field), str):
        return slots.text(item, field, answer)
    return slots.sealed(item.get(field) or item.get("error"), answer)


def _hosted_results(item: Json, field: str, text_field: str, answer: Block) -> Iterator[Slot]:
    results = item.get(field)
    if results and isinstance(results, str):
        yield slots.medium({"type": "image", "data": results}, answer.call_id, None)
    else:
        for each in results or [None]:
            is_text = each and isinstance(each.get(text_field), str)
            yield slots.text(each, text_field, answer) if is_text else slots.sealed(each, answer)


def _mcp_slots(item: Json, answer: Block) -> Iterator[Slot]:
    """An approval and the call that it allowed both answer the request for it, so that the three stay together.

    The provider would make an approved call again if it saw the approval alone.
    """
    kind, request = item["type"], item.get("approval_request_id")
    if kind == "mcp_approval_response":
        decision = slots.sealed(item, slots.result(request, running=item["approve"] is True))
        yield slots.opaque(item, decision.block.call_id) if item.get("reason") else decision  # a person's words stay
    elif kind == "mcp_call" and request:
        yield _outcome(item, "output", slots.result(request, answer.error))
    elif kind in ("mcp_call", "mcp_approval_request"):
        yield slots.call(answer.call_id, slots.mcp_tool(item["server_label"], item["name"]), item.get("arguments"))
        if kind == "mcp_call":
            yield _outcome(item, "output", answer)
