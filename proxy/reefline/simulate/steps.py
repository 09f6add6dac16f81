"""A past conversation as the requests that it took, whatever file it came from."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from reefline.wire.dialects import Dialect
from reefline.wire.json_spans import Json, dumps

MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A message after all that came before it. Requests share their past, so a log takes linear memory."""

    parent: "Node | None"
    raw: bytes

    def history(self) -> list[bytes]:
        raws, node = [self.raw], self.parent
        while node:
            raws.append(node.raw)
            node = node.parent
        return raws[::-1]


@dataclass(slots=True, eq=False)
class Step:
    dialect: Dialect
    model: str
    envelope: Json
    """The request's fields, but for its model and its history."""
    last: Node
    time: float | None = None
    answer: list[bytes] = field(default_factory=list)
    """What the model said to it, where that is known."""
    input: int = 0
    """The provider's own count, where that is known."""
    output: int = 0

    def body(self) -> bytes:
        fields = dumps(self.envelope | {"model": self.model})
        history = self.last.history()
        history[0] = b'%s,"%s":[%s' % (fields[:-1], self.dialect.history_field.encode(), history[0])
        history[-1] += b"]}"
        return b",".join(history)


@dataclass(slots=True)
class Source:
    name: str
    kind: str
    steps: list[Step]
    windows: dict[str, int] = field(default_factory=dict)
    """By model, where the file says."""
    notes: list[str] = field(default_factory=list)


def moment(stamp: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(stamp).timestamp()
    return None
