"""Says where a request's tokens are, and what would make room."""

from reefline.formats.record import Diagnosis, Record
from reefline.journal.explain import SHARES
from reefline.pipeline.context import Turn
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


def diagnose(turn: Turn, shares: Makeup, tokens: int, of_bytes: bool) -> Diagnosis:
    """`tokens` is the request's size, to which the shares are scaled."""
    history = turn.history
    preamble = {"system": 0, "tools": 0}
    for name, entry in history.preamble.items():
        preamble["tools" if name in history.dialect.tool_fields else "system"] += entry.tokens
    local = (preamble["system"] + shares.system, preamble["tools"], shares.user, shares.pinned, shares.other)
    factor = tokens / max(1, sum(local))
    items = [*shares.largest, *(Item(SHARES[name], size) for name, size in preamble.items() if size)]
    largest = [Item(item.name, round(item.tokens * factor)) for item in sorted(items, key=lambda item: -item.tokens)]
    system, tools, user, pinned, other = (round(size * factor) for size in local)
    diagnosis = Diagnosis(system, tools, user, pinned, other, largest[:_LARGEST])
    if turn.record.outcome in ("refused", "declined"):
        diagnosis.fix = _fix(turn.record, diagnosis, tokens, of_bytes)
    return diagnosis


def _fix(record: Record, diagnosis: Diagnosis, tokens: int, of_bytes: bool) -> str:
    if of_bytes:
        return "Attach fewer or smaller images and documents"
    if record.outcome == "refused":
        if setting := _SERVER_SETTINGS.get(record.window_source):
            return f"Raise {setting} to at least {2 * tokens + record.reserved:,}, and load the model again"
        if record.window and record.window - record.reserved < tokens < record.window * 0.9:
            return f"Lower the request's output limit to {record.window - tokens:,} tokens or fewer"
    return _FIXES[max(_FIXES, key=lambda name: getattr(diagnosis, name))]
