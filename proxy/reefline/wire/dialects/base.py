"""What a dialect is: a translation between one wire format and the neutral conversation. It decides nothing.

A message is read in two steps. `split` cuts it into blocks by its structure. A message's identity and the addresses in
stored plans come from that, so for a released dialect it must never give other kinds, ids, tools or texts. `open_up`
then interprets the blocks that `split` left opaque. It may change from release to release, as long as each block keeps
its index: only a message's last block may become several.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

from multidict import CIMultiDict

from reefline.formats.record import Usage
from reefline.wire.dialects import slots
from reefline.wire.dialects.slots import CACHE_MARKS, Slot, opaque
from reefline.wire.edits import Body, RequestEdits, value_at
from reefline.wire.json_spans import Json
from reefline_rules.conversation import Block, Kind, Role

MISSHAPEN = (AttributeError, LookupError, TypeError)
"""What reading raises when JSON has another shape than its format says."""
StaleThinking = Literal["", "drop_block", "client"]
"""Who deals with thinking that an edit has invalidated: nobody, the provider when asked, or the client's setting."""

_ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "assistant": Role.MODEL, "model": Role.MODEL}
_BETA_HEADER = "anthropic-beta"
_THINKING_OBJECTION = re.compile(
    rb"bound to a different conversation|block_binding|thinking-binding-controls|[Ii]nvalid beta"
)


class ServerHistory(NamedTuple):
    """A field whose presence means that the provider holds part of the history."""

    field: str
    switch: str
    """How a program makes its SDK send the whole history instead."""


class Dialect(ABC):
    name: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    wrapper_field: ClassVar[str | None] = None
    """Where a counting request may hold the whole request to be counted."""
    content_field: ClassVar[str] = "content"
    text_type: ClassVar[str] = "text"
    system_fields: ClassVar[tuple[str, ...]] = ()
    tool_fields: ClassVar[tuple[str, ...]] = ("tools",)
    output_fields: ClassVar[tuple[str, ...]] = ()
    """Where a request reserves output; a dot leads into an object."""
    server_histories: ClassVar[tuple[ServerHistory, ...]] = ()
    betas_field: ClassVar[str | None] = None
    """Where the body lists Anthropic's betas, if they do not travel in a header."""
    media_types: ClassVar[tuple[str, ...]] = ()
    note_placement: ClassVar[Literal["merge", "bridge", "none"]]
    """How a fold's note follows a user message: inside it, after a short turn of the model, or just like that."""
    model_role: ClassVar[str] = "assistant"
    overflow_wording: ClassVar[str]

    # The request's settings

    def server_history(self, body: Body) -> ServerHistory | None:
        return next((held for held in self.server_histories if value_at(body, held.field)), None)

    def requested_window(self, body: Body) -> int | None:
        """The window that the request itself sets."""
        return None

    def output_limit(self, body: Body) -> int:
        """Zero if the request sets none."""
        return count_at(value_at(body, *self.output_fields))

    def set_output_limit(self, edits: RequestEdits, tokens: int) -> None:
        for path in [path for path in self.output_fields if edits.get(path)] or self.output_fields[:1]:
            edits.set(path, tokens)

    def ask_for_usage(self, edits: RequestEdits) -> bool:
        """Make a stream report usage if it would not. If this changed the request, its reply needs a `UsageFilter`."""
        return False

    def forbid_truncation(self, edits: RequestEdits) -> bool:
        """Make the server refuse a prompt that it would cut in silence. Says whether this changed the request."""
        return False

    def betas(self, body: Body, headers: CIMultiDict[str]) -> list[str]:
        listed = value_at(body, self.betas_field) if self.betas_field else None
        values = [*headers.getall(_BETA_HEADER, ()), *(listed if isinstance(listed, list) else ())]
        return [name.strip() for value in values for name in str(value).split(",") if name.strip()]

    def add_beta(self, edits: RequestEdits, beta: str) -> None:
        if self.betas_field:
            listed = edits.get(self.betas_field) or []
            if isinstance(listed, list) and beta not in listed:
                edits.set(self.betas_field, [*listed, beta])
        elif beta not in (betas := ",".join(edits.headers.getall(_BETA_HEADER, ()))):
            edits.headers[_BETA_HEADER] = f"{betas},{beta}".lstrip(",")

    def ask_to_drop_thinking(self, edits: RequestEdits, model: str) -> StaleThinking:
        """Ask the provider to drop the thinking that an edit has invalidated, where that can be done."""
        return ""

    def must_remove_thinking(self, body: Body, model: str) -> bool:
        """Whether this model would refuse invalidated thinking in this request, whatever Reefline asked for."""
        return False

    def objects_to_thinking(self, complaint: bytes) -> bool:
        """Whether removing invalidated thinking would answer an error. Gateways pass Claude's on in any dialect."""
        return bool(_THINKING_OBJECTION.search(complaint))

    # Reading messages

    def role(self, message: Json) -> Role:
        return _ROLES.get(message["role"], Role.CLIENT)

    @abstractmethod
    def split(self, message: Json) -> Iterator[Slot]: ...

    def open_up(self, message: Json, slot: Slot) -> Iterable[Slot]:
        """What an opaque block really is. Nothing, if it must stay as it is."""
        return ()

    def interpret(self, message: Json, split: list[Slot]) -> list[Slot]:
        found: list[Slot] = []
        for slot in split:
            if slot.block.kind is not Kind.OPAQUE:
                found.append(slot)
                continue
            try:
                found += list(self.open_up(message, slot)) or [slot]
            except MISSHAPEN:
                found.append(slot)
        return found

    def slots(self, message: Json) -> list[Slot]:
        """The blocks that plans address."""
        return self.interpret(message, list(self.split(message)))

    def restarts(self, message: Json) -> bool:
        """Whether the provider ignores every message before this one."""
        return False

    def is_plain_text(self, medium: Any) -> bool:
        return False

    def content_slots(self, holder: Json, field: str, template: Block) -> Iterator[Slot]:
        """The slots of a field that is absent, a string or a list of parts. Its text becomes blocks like `template`."""
        content = holder.get(field)
        if isinstance(content, str):
            yield slots.text(holder, field, template)
        elif isinstance(content, list) and content:
            for part in content:
                yield from self.part_slots(part, template)
        elif content:
            yield opaque(content, template.call_id)
        elif template.kind is Kind.RESULT:
            yield Slot(template)

    def part_slots(self, part: Json, template: Block) -> Iterator[Slot]:
        kind = part.get("type")
        if kind in ("text", "input_text", "output_text") and isinstance(part.get("text"), str):
            yield slots.text(part, "text", template, part)
        elif kind in self.media_types and template.kind in (Kind.USER, Kind.RESULT):
            yield self.medium(part, template.call_id)
        else:
            yield opaque(part, template.call_id)

    def medium(self, part: Json, call_id: str) -> Slot:
        return slots.medium(part, call_id, partial(self.become_text, part))

    def become_text(self, part: Json, text: str) -> None:
        marks = {name: value for name, value in part.items() if name in CACHE_MARKS}
        part.clear()
        part |= self.text_part(text) | marks

    # Writing messages

    def text_part(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def turn(self, role: str, text: str) -> Json:
        return {"role": role, self.content_field: text}

    def parts(self, message: Json) -> list[Any]:
        content = message.get(self.content_field)
        if isinstance(content, str):
            return [self.text_part(content)]
        return [content] if isinstance(content, dict) else list(content or ())

    def only_text(self, message: Json, text: str) -> Json:
        """A message that stands for one of the model's, and says just this: no thinking, calls or citations."""
        return self.turn(self.model_role, text)

    def keep_slots(self, message: Json, kept: Iterable[Slot]) -> None:
        """Leave only these of a user's or a system message's own slots, with whatever has been put in them."""
        message[self.content_field] = [slot.part or self.parts(message)[0] for slot in kept]

    def join(self, first: Json, second: Json) -> None:
        """Add the content of one message to the end of another."""
        first[self.content_field] = [*self.parts(first), *self.parts(second)]

    def remove_thinking(self, message: Json, filler: str) -> None:
        """Take signed thinking out of a model's message, leaving `filler` if nothing else is left."""
        return

    def remove_citations(self, message: Json) -> None:
        """Leave a model's words without the citations that name their sources by position."""
        return

    # Replies

    def is_opening(self, event: Json) -> bool:
        """Whether this event of a stream comes before any content, so that a refusal may still follow."""
        return False

    @abstractmethod
    def usage(self, event: Json, usage: Usage) -> None:
        """Overwrite `usage` with whatever figures a reply, or one event of its stream, holds."""

    def is_summed(self, event: Json) -> bool:
        """Whether hosted tools have run, so that the usage may add up several passes over the prompt."""
        return False

    def thinking_dropped(self, event: Json) -> int:
        return 0

    @abstractmethod
    def error(self, status: int, message: str, overflow: bool = False) -> Json: ...

    def overflow_events(self, message: str) -> bytes | None:
        """A refusal as a stream, where clients recognise it only in that form."""
        return None


def count_at(source: Any, *path: str) -> int:
    """A count from a reply, or 0 if it is absent or nonsense."""
    for name in path:
        source = source.get(name) if isinstance(source, dict) else None
    return source if type(source) is int and 0 < source < 1 << 40 else 0


def openai_error(status: int, message: str, overflow: bool, param: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "context_length_exceeded" if overflow else None
    return {"error": {"message": message, "type": kind, "param": param if overflow else None, "code": code}}
