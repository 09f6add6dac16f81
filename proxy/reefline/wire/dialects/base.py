"""What a dialect is: a translation between one wire format and the neutral conversation. It decides nothing."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

from multidict import CIMultiDict

from reefline.formats.record import Usage
from reefline.wire.edits import Body, RequestEdits, value_at
from reefline.wire.framing import ServerSentEvents
from reefline.wire.json_spans import Json, dumps
from reefline_rules.conversation import Block, Kind, Role

# What a medium is taken to cost until the provider's next figure corrects the count.
IMAGE_TOKENS = 1200
DOCUMENT_TOKENS = 3000
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")

StaleThinking = Literal["", "drop_block", "client"]
"""Who deals with thinking that an edit has invalidated: nobody, the provider when asked, or the client's setting."""

_BETA_HEADER = "anthropic-beta"
_THINKING_OBJECTION = re.compile(
    rb"bound to a different conversation|block_binding|thinking-binding-controls|[Ii]nvalid beta"
)


class ServerHistory(NamedTuple):
    """A field whose presence means that the provider holds part of the history."""

    field: str
    switch: str
    """How a program makes its SDK send the whole history instead."""


class Slot(NamedTuple):
    """A block, and its place in a parsed message."""

    block: Block
    put: Callable[[str], None] | None = None
    """Writes a text in the place of a result or medium."""
    part: Any = None
    """The content part that carries a user's block into another message. None stands for plain text."""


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
    media_types: ClassVar[dict[str, int]] = {}
    seam: ClassVar[Literal["merge", "bridge", "none"]]
    """How a fold's note follows a user message: inside it, after a short turn of the model, or just like that."""
    model_role: ClassVar[str] = "assistant"
    overflow_wording: ClassVar[str]

    @abstractmethod
    def role(self, message: Json) -> Role: ...

    @abstractmethod
    def slots(self, message: Json) -> Iterator[Slot]: ...

    @abstractmethod
    def usage(self, event: Json, usage: Usage) -> None:
        """Overwrite `usage` with whatever figures a reply, or one event of its stream, holds."""

    @abstractmethod
    def error(self, status: int, message: str, overflow: bool = False) -> Json: ...

    @property
    def server_history_fields(self) -> list[str]:
        return [held.field for held in self.server_histories]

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

    def is_held(self, message: Json) -> bool:
        """Whether this message stands for history that the provider holds."""
        return False

    def remove_thinking(self, message: Json, filler: str) -> None:
        """Take signed thinking out of a model's message, leaving `filler` if nothing else is left."""
        return

    def thinking_dropped(self, event: Json) -> int:
        return 0

    def framing(self, content_type: str) -> ServerSentEvents | None:
        """What splits a reply of this type into events. None if it is not a stream."""
        return ServerSentEvents() if "event-stream" in content_type else None

    def is_opening(self, event: Json) -> bool:
        """Whether this event of a stream comes before any content, so that a refusal may still follow."""
        return False

    def overflow_events(self, message: str) -> bytes | None:
        """A refusal as a stream, where clients recognise it only in that form."""
        return None

    def text_part(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def turn(self, role: str, text: str) -> Json:
        return {"role": role, self.content_field: text}

    def parts(self, message: Json) -> list[Any]:
        content = message.get(self.content_field)
        if isinstance(content, str):
            return [self.text_part(content)]
        return [content] if isinstance(content, dict) else list(content or ())

    def content_slots(self, holder: Json, field: str, template: Block) -> Iterator[Slot]:
        """The slots of a field that is absent, a string or a list of parts. Its text takes the form of `like`."""
        content = holder.get(field)
        if isinstance(content, str):
            yield text_slot(holder, field, template)
        elif isinstance(content, list) and content:
            for index in range(len(content)):
                yield from self.part_slots(content, index, template)
        elif content:
            yield opaque(content, template.call_id)
        elif template.kind is Kind.RESULT:
            yield Slot(template)

    def part_slots(self, parts: list[Any], index: int, template: Block) -> Iterator[Slot]:
        part = parts[index]
        kind = part.get("type")
        if kind in ("text", "input_text", "output_text") and isinstance(part.get("text"), str):
            yield text_slot(part, "text", template, part)
        elif kind in self.media_types and template.kind in (Kind.USER, Kind.RESULT):
            block = Block(Kind.MEDIA, as_text(part), template.call_id, tokens=self.media_tokens(part))
            yield Slot(block, partial(self.replace_part, parts, index), part)
        else:
            yield opaque(part, template.call_id)

    def media_tokens(self, part: Json) -> int:
        """Zero means that the medium is text, and is counted as such."""
        return self.media_types[part["type"]]

    def replace_part(self, parts: list[Any], index: int, text: str) -> None:
        marks = {name: value for name, value in parts[index].items() if name in CACHE_MARKS}
        parts[index] = self.text_part(text) | marks


TEXT_BLOCK_BY_ROLE = {Role.SYSTEM: Block(Kind.SYSTEM), Role.CLIENT: Block(Kind.USER), Role.MODEL: Block(Kind.PROSE)}
ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "assistant": Role.MODEL,
    "model": Role.MODEL,
}
_BLOB = re.compile(r"(?<![A-Za-z0-9+/=_-])[A-Za-z0-9+/=_-]{256,}")


def text_slot(holder: Json, field: str, template: Block, part: Json | None = None) -> Slot:
    block = Block(template.kind, holder[field], template.call_id, error=template.error)
    return Slot(block, partial(holder.__setitem__, field), part)


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON, less the cache marks that clients move about."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        value = {name: child for name, child in value.items() if name not in CACHE_MARKS}
    return "" if value is None else dumps(value).decode()


def call(id: Any, tool: Any, arguments: Any) -> Slot:
    text = arguments if isinstance(arguments, str) else dumps(arguments or {}).decode()
    return Slot(Block(Kind.CALL, text, as_text(id), as_text(tool)))


def result(id: Any, error: bool = False) -> Block:
    return Block(Kind.RESULT, "", as_text(id), error=error)


def thinking(text: Any) -> Slot:
    return Slot(Block(Kind.THINKING, as_text(text)))


def opaque(value: Any, call_id: str = "") -> Slot:
    """A block that is not understood. Encrypted and encoded runs are left out, since they don't count as text."""
    return Slot(Block(Kind.OPAQUE, _BLOB.sub("", as_text(value)), call_id), part=value)


def count_at(source: Any, *path: str) -> int:
    """A count from a reply, or 0 if it is absent or nonsense."""
    for name in path:
        source = source.get(name) if isinstance(source, dict) else None
    return source if type(source) is int and 0 < source < 1 << 40 else 0


def openai_error(status: int, message: str, overflow: bool, param: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "context_length_exceeded" if overflow else None
    return {"error": {"message": message, "type": kind, "param": param if overflow else None, "code": code}}
