"""Claude's thinking is signed over all that precedes it, so an edit invalidates the blocks after it.

The provider is asked to drop those. Where it can't be asked, or refuses, the plan removes them instead.
"""

import re

from multidict import CIMultiDict

from reefline.formats.record import Record
from reefline.plans.lookup import Draft
from reefline.wire.body import RequestBody
from reefline.wire.json_spans import Json, Span, dumps

BETA = "thinking-binding-controls-2026-08-01"
_BINDS = re.compile(r"claude-[a-z]+-(5[-.][1-9](?!\d)|[6-9])")  # these also think when a request doesn't say
_OBJECTION = re.compile(rb"bound to a different conversation|block_binding|thinking-binding-controls|[Ii]nvalid beta")


def settle(draft: Draft, record: Record, headers: CIMultiDict[str]) -> list[tuple[Span, bytes]]:
    """The edit that asks the provider to drop invalidated blocks, if one is due. Adds its beta to `headers`."""
    history, blocks = draft.history, _unbound(draft)
    if blocks and draft.stored and draft.stored.remove_thinking:
        record.thinking, record.thinking_dropped = "removed", blocks
    elif blocks and history.dialect.name == "anthropic":
        if asking := _asking(history, record.model):
            record.thinking = "drop_block"
            if BETA not in (betas := ",".join(headers.getall("anthropic-beta", ()))):
                headers["anthropic-beta"] = f"{betas},{BETA}".lstrip(",")
            if span := history.fields.get("thinking"):
                return [(span, dumps(asking))]
            end = history.fields[history.dialect.history_field].end
            return [(Span(end, end), b',"thinking":' + dumps(asking))]
        record.thinking = "client" if _client_choice(history) else ""
    return []


def must_remove(history: RequestBody, model: str) -> bool:
    """Whether this model would refuse invalidated thinking in this request, whatever Reefline asked for."""
    if history.dialect.name != "anthropic" or not _BINDS.search(model):
        return False
    return _asking(history, model) is None and _client_choice(history) != "drop_block"


def is_objection(draft: Draft, complaint: bytes) -> bool:
    """Whether removing the invalidated blocks would answer the provider's complaint."""
    return bool(_OBJECTION.search(complaint) and _unbound(draft) and draft.stored and not draft.stored.remove_thinking)


def _unbound(draft: Draft) -> int:
    """How many of the history's thinking blocks the plan may have invalidated."""
    return draft.history.links[draft.stored.unbound - 1].thoughts if draft.stored and draft.stored.unbound else 0


def _client_choice(history: RequestBody) -> object:
    binding = history.value("thinking.block_binding")
    return binding.get("prefix_mismatch_behavior") if isinstance(binding, dict) else binding


def _asking(history: RequestBody, model: str) -> Json | None:
    thinking = history.value("thinking") or ({"type": "adaptive"} if _BINDS.search(model) else {})
    if not isinstance(thinking, dict) or thinking.get("type") not in ("adaptive", "enabled") or _client_choice(history):
        return None
    return thinking | {
        "block_binding": (thinking.get("block_binding") or {}) | {"prefix_mismatch_behavior": "drop_block"}
    }
