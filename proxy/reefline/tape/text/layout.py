"""What the writing and the reading of a text tape agree on."""

from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from reefline.tape import lines

HEADER = msgspec.json.encode(lines.Header(lines.TAPE_VERSION, "text")) + b"\n"

GUTTER = 8
"""The width of the keyword with which a line begins."""
LINE_ENDS = {">": "", "|": "\n", "/": "\r\n"}


class End(Struct, omit_defaults=True):
    """The line that completes an exchange."""

    route: str
    route_window: int | None = None
    caller: str = ""
    attempts: Annotated[int, Meta(le=100)] = 1
    errors: dict[int, str] = {}
    ms: int = 0


class Numbers(Struct, omit_defaults=True):
    """An exchange's sizes and decisions. They change with any edit, so those of all exchanges share one last line."""

    unit: str = "bytes"
    seen: dict[str, list[Any]] = {}
    figures: dict[str, Any] = {}


class Stream(Struct, omit_defaults=True):
    ending: lines.Ending = "complete"
    chunks: list[tuple[int, int]] = []


class Part(NamedTuple):
    keyword: str  # field or message
    data: bytes
