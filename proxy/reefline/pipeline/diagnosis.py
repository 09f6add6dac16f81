"""Says where a request's tokens are, and what would make room."""

from reefline.formats.record import Diagnosis, Record
from reefline.journal.explain import SHARES
from reefline.wire.body import RequestBody
from reefline_rules.plan import Item, Makeup

_LARGEST = 5
_NEW_START = "start a new conversation from `reefline handoff`"
_FIXES = {
    "system": "Shorten the system prompt and the instruction files that it loads",
    "tools": "Offer the model fewer tools, such as by turning off MCP servers that it doesn't need",
    "user": f"Put long text in a file for the agent to read, or {_NEW_START}",
    "pinned": f"Compact the conversation, or {_NEW_START}",
    "other": f"Compact the conversation, or {_NEW_START}",
}
_SERVER_SETTINGS = {
    "upstream:ollama": "OLLAMA_CONTEXT_LENGTH",
    "upstream:llama.cpp": "llama.cpp's --ctx-size",
    "upstream:lmstudio": "the model's context length in LM Studio",
    "upstream:vllm": "vLLM's --max-model-len",
}


def diagnose(record: Record, body: RequestBody, shares: Makeup) -> Diagnosis:
    """The shares are scaled to the request's forwarded size."""
    preamble = {"system": 0, "tools": 0}
    for name, entry in body.preamble.items():
        preamble["tools" if name in body.dialect.tool_fields else "system"] += entry.tokens
    local = (preamble["system"] + shares.system, preamble["tools"], shares.user, shares.pinned, shares.other)
    factor = record.tokens_out / max(1, sum(local))
    items = [*shares.largest, *(Item(SHARES[name], size) for name, size in preamble.items() if size)]
    largest = [Item(item.name, round(item.tokens * factor)) for item in sorted(items, key=lambda item: -item.tokens)]
    system, tools, user, pinned, other = (round(size * factor) for size in local)
    diagnosis = Diagnosis(system, tools, user, pinned, other, largest[:_LARGEST])
    if record.outcome in ("refused", "declined"):
        diagnosis.fix = _fix(record, diagnosis, body)
    return diagnosis


def _fix(record: Record, diagnosis: Diagnosis, body: RequestBody) -> str:
    tokens, unit = record.tokens_out, record.reason.partition("provider-refused: ")[2]
    newest_have_media = any(entry.media for entry in body.entries[body.last_model_end() :])
    if unit == "images" or (unit == "bytes" and newest_have_media):
        return "Attach fewer or smaller images and documents"
    if record.outcome == "refused" and not unit:
        if body.dialect.requested_window(body):
            return f"Raise options.num_ctx to at least {2 * tokens + record.reserved:,}"
        if setting := _SERVER_SETTINGS.get(record.window_source):
            return f"Raise {setting} to at least {2 * tokens + record.reserved:,}, and load the model again"
        if record.window and not record.output_lowered_to and (record.usable or 0) < tokens < record.window * 0.9:
            return f"Lower the request's output limit to {record.window - tokens:,} tokens or fewer"
    return _FIXES[max(_FIXES, key=lambda name: getattr(diagnosis, name))]
