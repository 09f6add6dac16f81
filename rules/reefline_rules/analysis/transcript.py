"""A conversation as steps. A transcript never changes, so one that goes on from another shares its finished steps."""

from bisect import bisect, bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, islice, takewhile
from operator import attrgetter, call, is_
from statistics import median
from typing import NamedTuple
from weakref import ref

from reefline_rules.analysis.blocks import split_all
from reefline_rules.analysis.clients import headers
from reefline_rules.analysis.passages import SplitText
from reefline_rules.analysis.sizes import estimate
from reefline_rules.analysis.steps import OutputSigns, PlacedBlock, Step, StepReader
from reefline_rules.conversation import Address, Kind, Message, Role

__all__ = ["FRAMING", "PlacedBlock", "Step", "Transcript"]

FRAMING = 4  # tokens around a block
_TEMPLATE_TURNS = 3  # with a bare <context>, from which it counts as retrieved text
_SAMPLE = 30  # tokens, below which a block says little about the unit


class Remains(NamedTuple):
    """What a later transcript can use of this one. It keeps no message alive."""

    messages: list[ref[Message]]
    steps: list[Step]
    signs: OutputSigns

    def finished_steps(self, messages: Sequence[Message]) -> list[Step]:
        """The steps that are the same in a history of these messages."""
        common = sum(takewhile(bool, map(is_, map(call, self.messages), messages)))
        count = bisect_left(self.steps, common, key=attrgetter("end"))
        is_tied = any(number < count for step in self.steps[count:] for number in step.answers_steps)
        return [] if is_tied else self.steps[:count]


class Transcript:
    def __init__(
        self,
        messages: Sequence[Message],
        patterns: tuple[str, ...] = (),
        earlier: Remains | None = None,
        instructions: str = "",
    ) -> None:
        """`patterns` are the user's own marks of output. `earlier` only saves work."""
        self.messages, self.instructions = messages, instructions
        shared = earlier.finished_steps(messages) if earlier and earlier.signs.patterns == patterns else []
        self.signs: OutputSigns = earlier.signs if earlier and shared else OutputSigns(patterns)
        self.steps: list[Step] = self._read_steps(shared)
        if (signs := self._learn()) != self.signs:
            self.signs = signs
            self.steps = self._read_steps([])
        self.special = list(chain.from_iterable([step.special for step in self.steps]))
        self.tokens = sum([step.tokens for step in self.steps])

    @cached_property
    def entries(self) -> list[PlacedBlock]:
        return list(chain.from_iterable([step.entries for step in self.steps]))

    @cached_property
    def results(self) -> list[PlacedBlock]:
        """The output, wherever it stands."""
        return list(chain.from_iterable([step.outputs for step in self.steps]))

    def remains(self) -> Remains:
        return Remains(list(map(ref, self.messages)), self.steps, self.signs)

    def _read_steps(self, shared: list[Step]) -> list[Step]:
        steps, calls, listed, changes_shared = list(shared), dict[str, PlacedBlock](), 0, False

        def earlier_call(id: str) -> PlacedBlock | None:
            nonlocal listed, changes_shared
            calls.update((e.block.call_id, e) for s in steps[listed:] for e in s.calls)
            listed, call = len(steps), calls.get(id)
            changes_shared = changes_shared or bool(call and call.step < len(shared))
            return None if changes_shared else call

        reader = StepReader(self.messages, self.signs, earlier_call)
        start = shared[-1].end if shared else 0
        speaker = Role.MODEL if shared else Role.CLIENT
        for index in range(start, len(self.messages)):
            role = self.messages[index].role
            if role is Role.MODEL and speaker is Role.CLIENT:
                steps.append(reader.read(len(steps), start, index))
                start = index
            speaker = speaker if role is Role.SYSTEM else role
        steps.append(reader.read(len(steps), start, len(self.messages)))
        return self._read_steps([]) if changes_shared else steps

    def _learn(self) -> OutputSigns:
        """An agent with native results needs no text protocol, so there a recurring header is a person's."""
        replies = [] if any(step.is_native for step in self.steps) else [s.reply for s in self.steps if s.reply]
        opening = (block.text for message in self.messages[: self.steps[0].end] for block in message.blocks)
        of_acting = any(reply.keys for reply in replies) and any(
            map(headers.speaks_of_acting, (self.instructions, *opening))
        )
        is_template = sum(step.has_bare_context for step in self.steps) >= _TEMPLATE_TURNS
        return OutputSigns(self.signs.patterns, frozenset(headers.learn(replies, of_acting)), is_template)

    def at(self, address: Address) -> list[PlacedBlock]:
        """The pieces of one block."""
        step = self.steps[bisect(self.steps, address.message, key=attrgetter("start")) - 1]
        return [entry for entry in step.entries if entry.at == address]

    def read(self, entry: PlacedBlock) -> SplitText:
        return entry.info.split or self.read_all([entry])[0]

    def read_all(self, entries: Iterable[PlacedBlock]) -> list[SplitText]:
        return split_all([(entry.block, entry.info) for entry in entries])

    def forget_before(self, number: int) -> None:
        """Free the split text of older steps' calls and output. It is read again if it is needed after all."""
        for step in self.steps[:number]:
            for entry in (*step.calls, *step.outputs):
                entry.info.split = None

    def text(self, entry: PlacedBlock) -> str:
        """The text that the entry's passages lie in."""
        return self.read(entry).text or entry.block.text

    def unit(self, entry: PlacedBlock) -> float:
        """Tokens in the budget's unit for each estimated token of this entry."""
        estimated = self.read(entry).tokens
        return max(entry.block.tokens - FRAMING, 1) / estimated if estimated > _SAMPLE else self._unit

    def cost(self, text: str) -> float:
        """What Reefline's own words take, in the budget's unit."""
        return estimate(text) * self._unit

    @cached_property
    def _unit(self) -> float:
        """Taken from prose where there is any, since markers are prose."""
        for kinds in ((Kind.USER, Kind.PROSE, Kind.SYSTEM), (Kind.RESULT, Kind.CALL)):
            sized = (
                e for s in self.steps for e in s.entries if e.block.kind in kinds and 120 < len(e.block.text) < 50_000
            )
            sample = list(islice(sized, 15))
            splits = zip(sample, self.read_all(sample), strict=True)
            if ratios := [(entry.block.tokens - FRAMING) / split.tokens for entry, split in splits]:
                return max(median(ratios), 0.01)
        return 1.0

    def horizon(self, tokens: int) -> int:
        """The first of the newest steps that together take `tokens`. One enormous step hides no others."""
        left = tokens
        for step in reversed(self.steps):
            if (left := left - min(step.tokens, tokens // 8)) < 0:
                return step.number
        return 0

    def reach_of(self, entry: PlacedBlock) -> int:
        """How many messages it takes to hold a call with all of its results."""
        return max(part.at.message for part in (entry, *(entry.call_block or entry).answers)) + 1

    def request(self) -> PlacedBlock | None:
        """The last thing that a person wrote, outside any output."""
        return next((entry for entry in reversed(self.special) if entry.info.human_text and entry.is_users), None)
