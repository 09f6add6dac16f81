"""A conversation as steps, with each result tied to its call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from statistics import median

from reefline_rules.analysis.blocks import BlockCache, BlockInfo
from reefline_rules.analysis.passages import SplitText
from reefline_rules.analysis.sizes import estimate
from reefline_rules.analysis.tools import UNKNOWN_CALL, Call
from reefline_rules.conversation import Address, Block, Kind, Message, Role

FRAMING = 4  # tokens around a block
_SAMPLE = 30  # tokens, below which a block says little about the unit


@dataclass(slots=True, eq=False)
class PlacedBlock:
    """A block in its place."""

    at: Address
    block: Block
    info: BlockInfo
    call: Call
    """The call that this is, or that it answers."""
    step: int = 0
    call_block: "PlacedBlock | None" = None
    answers: list["PlacedBlock"] = field(default_factory=list)
    split: SplitText | None = None

    @property
    def failed(self) -> bool:
        """Whether the call that this is, or that it answers, failed."""
        return any(part.info.failed for part in (self.call_block or self).answers) or self.info.failed

    @property
    def is_users(self) -> bool:
        """Whether this came from the user or the operator, so that it outlives its step."""
        kind = self.block.kind
        return kind in (Kind.USER, Kind.SYSTEM) or (kind is Kind.MEDIA and not self.block.call_id)


@dataclass(slots=True, eq=False)
class Step:
    """One step: a turn of the model and all that answers it. Step 0 is what comes before the model's first turn."""

    number: int
    start: int
    end: int
    entries: list[PlacedBlock]
    tokens: int
    human: bool
    """Whether a person spoke at its end."""


class Transcript:
    def __init__(self, messages: Sequence[Message], cache: BlockCache) -> None:
        self.messages, self._cache = messages, cache
        self.entries: list[PlacedBlock] = []
        calls: dict[str, PlacedBlock] = {}
        starts = [(0, 0)]  # of each step, in messages and in entries
        speaker = Role.CLIENT
        for index, message in enumerate(messages):
            if message.role is Role.MODEL and speaker is Role.CLIENT:
                starts.append((index, len(self.entries)))
            speaker = speaker if message.role is Role.SYSTEM else message.role
            for place, (block, info) in enumerate(zip(message.blocks, cache.infos(message), strict=True)):
                entry = PlacedBlock(Address(index, place), block, info, info.call or UNKNOWN_CALL)
                self.entries.append(entry)
                if block.kind is Kind.CALL:
                    calls[block.call_id] = entry
                elif (block.call_id or block.kind is Kind.RESULT) and (call_block := calls.get(block.call_id)):
                    entry.call_block, entry.call = call_block, call_block.call
                    call_block.answers.append(entry)
                    while starts[-1][0] > call_block.at.message:  # a late result joins the steps since its call
                        starts.pop()
        self.steps: list[Step] = []
        for (start, first), (end, last) in zip(starts, [*starts[1:], (len(messages), len(self.entries))], strict=True):
            entries, tokens, human = self.entries[first:last], 0, False
            for entry in entries:
                entry.step = len(self.steps)
                tokens += entry.block.tokens
                human = human or bool(entry.info.human_text)
            self.steps.append(Step(len(self.steps), start, end, entries, tokens, human))
        self.tokens = sum(step.tokens for step in self.steps)
        self.results = [entry for entry in self.entries if entry.block.kind is Kind.RESULT]

    def read(self, entry: PlacedBlock) -> SplitText:
        if entry.split is None:
            entry.split = self._cache.split(entry.block, entry.info)
        return entry.split

    def read_all(self, entries: Iterable[PlacedBlock]) -> list[SplitText]:
        entries = list(entries)
        for entry in entries:  # first, or new readings would push these out of the cache
            entry.split = entry.split or self._cache.known(entry.info)
        return [self.read(entry) for entry in entries]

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
            blocks = (e.block for e in self.entries if e.block.kind in kinds and 120 < len(e.block.text) < 50_000)
            if ratios := [(block.tokens - FRAMING) / estimate(block.text) for block in islice(blocks, 15)]:
                return max(median(ratios), 0.01)
        return 1.0

    def horizon(self, tokens: int) -> int:
        """The first of the newest steps that together take `tokens`. One enormous step hides no others."""
        left = tokens
        for step in reversed(self.steps):
            if (left := left - min(step.tokens, tokens // 8)) < 0:
                return step.number
        return 0

    def request(self) -> PlacedBlock | None:
        """The last thing that a person wrote."""
        return next((entry for entry in reversed(self.entries) if entry.info.human_text), None)
