"""Blocks together with their places in a parsed message, as every dialect makes them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from reefline.wire.json_spans import Json, dumps
from reefline_rules.conversation import Block, Kind, Role

CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
TEXT_BLOCK_BY_ROLE = {Role.SYSTEM: Block(Kind.SYSTEM), Role.CLIENT: Block(Kind.USER), Role.MODEL: Block(Kind.PROSE)}
_BLOB = re.compile(r"(?<![A-Za-z0-9+/=_-])[A-Za-z0-9+/=_-]{256,}")


class Slot(NamedTuple):
    """A block, and its place in a parsed message."""

    block: Block
    put: Callable[[str], None] | None = None
    """Writes a text in the block's place."""
    part: Any = None
    """The content part that holds the block. None stands for plain text."""

    def but(self, **changes: Any) -> "Slot":
        return self._replace(block=replace(self.block, **changes))


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON, less the cache marks that clients move about."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        value = {name: child for name, child in value.items() if name not in CACHE_MARKS}
    return "" if value is None else dumps(value).decode()


def text(holder: Json, field: str, template: Block, part: Json | None = None) -> Slot:
    """A string field, as a block like `template`."""
    block = Block(
        template.kind, holder[field], template.call_id, template.tool, template.error, running=template.running
    )
    return Slot(block, partial(holder.__setitem__, field), part)


def call(id: Any, tool: Any, arguments: Any) -> Slot:
    spelled = arguments if isinstance(arguments, str) else dumps(arguments or {}).decode()
    return Slot(Block(Kind.CALL, spelled, as_text(id), as_text(tool)))


def result(id: Any, error: bool = False, running: bool = False) -> Block:
    """The template for the blocks that answer a call."""
    return Block(Kind.RESULT, "", as_text(id), error=error, running=running)


def sealed(value: Any, template: Block) -> Slot:
    """A result that has no place for a marker."""
    return Slot(replace(template, text=opaque(value).block.text, sealed=True))


def medium(part: Any, call_id: str, put: Callable[[str], None] | None) -> Slot:
    return Slot(Block(Kind.MEDIA, as_text(part), call_id, sealed=put is None), put, part)


def thinking(text: Any) -> Slot:
    return Slot(Block(Kind.THINKING, as_text(text)))


def opaque(value: Any, call_id: str = "") -> Slot:
    """A block that must stay as it is. Encrypted and encoded runs are left out, since they don't count as text."""
    return Slot(Block(Kind.OPAQUE, _BLOB.sub("", as_text(value)), call_id), part=value)


def mcp_tool(server: Any, tool: Any) -> str:
    """A hosted MCP tool's name, spelled as agents spell those that they call themselves."""
    return f"mcp__{server}__{tool}"
