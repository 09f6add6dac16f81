"""A source's messages, each read and counted once, with running figures that make a request's size cost nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reefline.simulate.steps import Node, Step
from reefline.wire.body import Link, RequestBody
from reefline.wire.body_reader import BodyReader
from reefline.wire.json_spans import Span
from reefline.wire.messages import MessageCache, WireMessage, total
from reefline.wire.tokens import Tokenizer
from reefline_rules.conversation import Block, Kind, Message, Role
from reefline_rules.plan import Options
from reefline_rules.planner import Planner


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """A message, with figures for the history up to and including it. Tokens are by Reefline's own count."""

    parent: "Point | None"
    entry: WireMessage
    blocks: Sequence[Block]
    """Its blocks, with any tool output that stands in the user's text split off as a result."""
    has_calls: bool
    """Whether the agent has made a native call, and so has no need to put output in the user's text."""
    depth: int
    link: Link
    tokens: int
    system: int
    """The tokens of the system messages that the history opens with."""
    work: int
    """The tokens that a compaction may drop."""
    step_start: int
    """What `work` was when the model began the step that this message belongs to."""


class Head(NamedTuple):
    """What a request holds besides its history."""

    body: RequestBody
    """The request, with only its first message."""
    tokens: int
    key: tuple[object, ...]
    output: int
    """The most that it asks for."""


class Turn(NamedTuple):
    """A step, measured."""

    step: Step
    time: float
    head: Head
    point: Point
    answer: list[Message]

    @property
    def tokens(self) -> int:
        return self.head.tokens + self.point.tokens

    @property
    def fixed(self) -> int:
        """The system text and the tool definitions."""
        return self.head.tokens + self.point.system


def back_from(point: Point | None) -> Iterator[Point]:
    while point:
        yield point
        point = point.parent


def survives_compaction(block: Block) -> bool:
    return block.kind in (Kind.SYSTEM, Kind.USER)


class Histories:
    def __init__(self, tokenizer: Tokenizer, output_patterns: tuple[str, ...]) -> None:
        self._planner, self._options = Planner(), Options(output_patterns=output_patterns)
        self.messages, self._tokenizer = MessageCache(), tokenizer
        self._reader = BodyReader(self.messages)
        self.points: dict[Node, Point] = {}
        self._heads: dict[tuple[int, str, Node], Head] = {}

    async def measure(self, step: Step, time: float) -> Turn:
        """Raises one of `NOT_JSON` for a request that Reefline cannot read.

        Measure the latest steps first: a whole history shows best which of the user's texts are tool output.
        """
        head = await self._head(step)
        point = await self._point(step, head.body.links[0])
        answer = [self.messages.message(step.dialect, raw) for raw in step.answer]
        spoken = await total(answer, self._tokenizer, step.model)
        step.output = step.output or spoken
        return Turn(step, time, head, point, [entry.message for entry in answer])

    async def _head(self, step: Step) -> Head:
        first = step.last.first
        if not (head := self._heads.get(key := (id(step.envelope), step.model, first))):
            body = await self._reader.read(step.dialect, "", step.body(first))
            preamble, output = list(body.preamble.values()), body.value(*step.dialect.output_fields)
            system = [entry for entry in body.entries if entry.message.role is Role.SYSTEM]
            identity = step.model, *(entry.identity for entry in (*preamble, *system))
            tokens = await total(preamble, self._tokenizer, step.model)
            head = self._heads[key] = Head(body, tokens, identity, output if type(output) is int else 0)
        return head

    async def _point(self, step: Step, first: Link) -> Point:
        new, node = list[Node](), step.last
        while node not in self.points:
            new.append(node)
            if not node.parent:
                break
            node = node.parent
        entries = [self.messages.message(step.dialect, node.raw) for node in new]
        await total(entries, self._tokenizer, step.model)
        point = self.points.get(node)
        pieces = self._pieces(point, [entry.message for entry in reversed(entries)])
        for node, entry in zip(reversed(new), reversed(entries), strict=True):
            blocks = pieces.get(point.depth + 1 if point else 0, entry.message.blocks)
            point = self.points[node] = _after(point, entry, blocks, first)
        return self.points[step.last]

    def _pieces(self, last: Point | None, new: list[Message]) -> dict[int, list[Block]]:
        """Each message's blocks as the planner splits them, by index. Empty for an agent that makes native calls."""
        pieces: defaultdict[int, list[Block]] = defaultdict(list)
        if new and not (last and last.has_calls) and not any(map(_has_calls, new)):
            messages = [point.entry.message for point in back_from(last)][::-1] + new
            for entry in self._planner.transcript(messages, self._options).entries:
                if entry.role is Role.CLIENT:
                    pieces[entry.at.message].append(entry.block)
        return pieces


def _has_calls(message: Message) -> bool:
    return any(block.kind is Kind.CALL for block in message.blocks)


def _after(parent: Point | None, entry: WireMessage, blocks: Sequence[Block], first: Link) -> Point:
    before = parent or Point(None, entry, (), False, -1, first, 0, 0, 0, 0)
    role = entry.message.role
    opens_step = role is Role.MODEL and before.entry.message.role is not Role.MODEL
    return Point(
        parent,
        entry,
        blocks,
        has_calls=before.has_calls or _has_calls(entry.message),
        depth=before.depth + 1,
        link=parent.link.extended(entry, parent.depth + 1, Span(0, 0), 0) if parent else first,
        tokens=entry.tokens + (before.system if entry.restarts else before.tokens),
        system=before.system + entry.tokens * (role is Role.SYSTEM and before.system == before.tokens),
        work=before.work + sum(block.tokens for block in blocks if not survives_compaction(block)),
        step_start=before.work if opens_step else before.step_start,
    )
