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
    """The rest of an exchange: what a replay needs, and a reviewer does not."""

    route: str
    route_window: int | None = None
    caller: str = ""
    attempts: Annotated[int, Meta(le=100)] = 1
    errors: dict[int, str] = {}
    ms: int = 0
    unit: str = "bytes"
    seen: dict[str, list[Any]] = {}
    figures: dict[str, Any] = {}


class Stream(Struct, omit_defaults=True):
    ending: lines.Ending = "complete"
    chunks: list[tuple[int, int]] = []


class Part(NamedTuple):
    keyword: str  # field or message
    data: bytes
