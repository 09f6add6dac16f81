"""What the readers of logs share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from reefline.simulate.steps import Node, Step
from reefline.wire.dialects import DIALECTS
from reefline.wire.json_spans import Json, dumps


class Log(ABC):
    agent: ClassVar[str]
    user_agent: ClassVar[str] = ""
    file_names: ClassVar[tuple[str, ...]] = ("*.jsonl",)
    """How its logs are found in a folder."""

    def __init__(self) -> None:
        self.windows: dict[str, int] = {}
        self.compactions = 0

    @staticmethod
    @abstractmethod
    def recognises(row: Json) -> bool: ...

    @abstractmethod
    def take(self, row: Json) -> None:
        """A row is a line of the file, or the whole of a JSON document. One in an unknown shape may raise."""

    @abstractmethod
    def steps(self) -> list[Step]: ...


class Place(NamedTuple):
    """A point in a conversation. It never changes, so branches can start from it."""

    last: Node | None = None
    said: tuple[Json, ...] = ()
    """The blocks from the user's side since then, results included. They will make one message."""

    def then(self, blocks: Iterable[Json]) -> "Place":
        return Place(self.last, (*self.said, *blocks))


class Messages:
    """Joins blocks into a dialect's messages. Equal histories share their nodes."""

    def __init__(self, dialect: str, model_role: str, blocks_field: str) -> None:
        self._dialect, self._model_role, self._field = DIALECTS[dialect], model_role, blocks_field
        self._nodes: dict[tuple[Node | None, bytes], Node] = {}

    def close(self, place: Place) -> Place:
        """Ends the user's message."""
        return Place(self._node(place.last, "user", place.said)) if place.said else place

    def reply(self, place: Place, blocks: list[Json]) -> Place:
        place = self.close(place)
        return Place(self._node(place.last, self._model_role, blocks)) if blocks else place

    def step(self, place: Place, blocks: list[Json], model: str, envelope: Json, **figures: Any) -> list[Step]:
        """The request that was made at this place and got these blocks. There is none if nothing was asked."""
        asked, answered = self.close(place).last, self.reply(place, blocks).last
        if not (asked and answered and place.said):
            return []
        return [Step(self._dialect, model, envelope, asked, answer=[answered.raw] if blocks else [], **figures)]

    def _node(self, parent: Node | None, role: str, blocks: Iterable[Json]) -> Node:
        raw = dumps({"role": role, self._field: list(blocks)})
        return self._nodes.setdefault((parent, raw), Node(parent, raw))


def text_blocks(content: Any) -> list[Json]:
    """A message's content, which may be a bare string, as blocks in Anthropic's form."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return [dict(block) for block in content or ()]
