"""A past conversation as the requests that it took, whatever file it came from."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from reefline.wire.dialects import Dialect
from reefline.wire.json_spans import Json, dumps

MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)
_END = b"]}"
_MOST_NEW = 200  # messages; with more since the last request, a step is most likely on another branch


@dataclass(slots=True, eq=False)
class Node:
    """A message after all that came before it. Requests share their past, so a log takes linear memory."""

    parent: "Node | None"
    raw: bytes
    first: "Node" = field(init=False)

    def __post_init__(self) -> None:
        self.first = self.parent.first if self.parent else self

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

    def opening(self) -> bytes:
        """The body up to its first message."""
        fields = dumps(self.envelope | {"model": self.model})
        return b'%s,"%s":[' % (fields[:-1], self.dialect.history_field.encode())

    def body(self, last: Node | None = None) -> bytes:
        """The request, or only its history up to `last`."""
        return b"".join([self.opening(), b",".join((last or self.last).history()), _END])


class Bodies:
    """Makes each step's body from the one before, where it extends it."""

    def __init__(self) -> None:
        self._step: Step | None = None
        self._body = b""

    def of(self, step: Step) -> bytes:
        before, new, node = self._step, list[bytes](), step.last
        while before and node is not before.last and node.parent and len(new) < _MOST_NEW:
            new.append(b"," + node.raw)
            node = node.parent
        if before and node is before.last and self._body.startswith(step.opening()):
            self._body = b"".join([memoryview(self._body)[: -len(_END)], *reversed(new), _END])
        else:
            self._body = step.body()
        self._step = step
        return self._body


@dataclass(slots=True)
class Source:
    name: str
    kind: str
    steps: list[Step]
    windows: dict[str, int] = field(default_factory=dict)
    """By model, where the file says."""
    notes: list[str] = field(default_factory=list)
    compactions: int = 0
    """How often the client itself compacted."""
    user_agent: str = ""
    """Tells the pipeline which client this is, and so where it would compact."""
    behind_reefline: bool = False
    """Whether the file itself says that Reefline shortened some of its requests."""


def moment(stamp: Any) -> float | None:
    """From ISO text, or from seconds or milliseconds since 1970."""
    if type(stamp) in (int, float) and 0 < stamp < 1e14:
        return float(stamp / 1000 if stamp > 1e11 else stamp)
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(stamp).timestamp()
    return None
