"""Writes an attempt as the request that goes upstream."""

from typing import Literal, NamedTuple

from reefline.pipeline.context import Attempt, RequestContext
from reefline.sizing.windows.registry import SIZEABLE_BYTES
from reefline.transport.types import Request
from reefline.wire.edits import RequestEdits


class Outgoing(NamedTuple):
    request: Request
    thinking: Literal["", "drop_block", "removed", "client"] = ""
    """How the thinking that a plan has invalidated is dealt with."""
    asked_for: tuple[str, ...] = ()


def outgoing(context: RequestContext, attempt: Attempt) -> Outgoing:
    request, draft, window, dialect = context.request, attempt.draft, attempt.room.window, context.body.dialect
    truncates = window and window.truncates and not context.counting
    if context.settings.shadow or not (draft.stored or attempt.output_limit or truncates):
        return Outgoing(request)
    edits, sent = RequestEdits(context.body, request.headers.copy()), Outgoing(request)
    if draft.stored and draft.stale_thinking():  # Claude's is signed over all that precedes it
        removed = draft.stored.remove_thinking
        sent = sent._replace(thinking="removed" if removed else dialect.ask_to_drop_thinking(edits, context.model))
    if attempt.output_limit:
        dialect.set_output_limit(edits, attempt.output_limit)
    if window and truncates:
        might_overflow = draft.size() > (window.size or SIZEABLE_BYTES)
        asked = {
            "usage": dialect.ask_for_usage(edits),
            "no-truncation": might_overflow and dialect.forbid_truncation(edits),
        }
        sent = sent._replace(asked_for=tuple(name for name, changed in asked.items() if changed))
    if not ((spans := edits.spans()) or draft.stored):
        return sent
    edits.headers.popall("Content-Encoding", None)
    return sent._replace(request=request._replace(headers=edits.headers, body=draft.data(spans)))
