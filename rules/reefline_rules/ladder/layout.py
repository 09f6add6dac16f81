"""What becomes of each block under a set of decisions, and the least that the result can take."""

from dataclasses import dataclass, field

from reefline_rules.analysis.transcript import PlacedBlock, Step, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ladder.pins import Pins, can_excerpt
from reefline_rules.plan import Cut, Options
from reefline_rules.render import excerpts


@dataclass(slots=True)
class Layout:
    transcript: Transcript
    options: Options
    pins: Pins
    stale: set[PlacedBlock]
    marked: dict[PlacedBlock, str] = field(default_factory=dict)
    """Results and media that a marker alone replaces, with the reason."""
    released: dict[PlacedBlock, str] = field(default_factory=dict)
    """Results that are no longer pinned, with the reason."""
    folded: set[int] = field(default_factory=set)
    _stubs: dict[PlacedBlock, Cut | None] = field(default_factory=dict)

    def is_excerpted(self, entry: PlacedBlock) -> bool:
        """Whether this block, in a step that does not fold, competes for room."""
        free = entry not in self.pins.results and entry not in self.marked
        return free and can_excerpt(entry) and self.stub(entry) is not None

    def stub(self, entry: PlacedBlock) -> Cut | None:
        """The shortest that a result or medium can be made in its place."""
        if entry not in self._stubs:
            if entry in self.marked or entry.block.kind is Kind.MEDIA:
                cut = excerpts.marked(self.transcript, entry, self.marked.get(entry, "media"), self.options)
                self._stubs[entry] = cut
            else:
                source = excerpts.in_place(self.transcript, entry)
                self._stubs[entry] = excerpts.excerpted(self.transcript, source, "excerpt", self.options)
        return self._stubs[entry]

    def least(self, entry: PlacedBlock) -> int:
        cut = self.stub(entry) if entry in self.marked or self.is_excerpted(entry) else None
        return cut.tokens_after if cut else entry.block.tokens

    def least_in_place(self, step: Step) -> int:
        return sum(map(self.least, step.entries))

    def least_folded(self, step: Step) -> int:
        return sum([self.least(entry) for entry in step.entries if entry.is_users and entry not in self.stale])

    def gain(self, step: Step) -> int:
        """What folding a step saves beyond excerpts."""
        return self.least_in_place(step) - self.least_folded(step)

    def floor(self) -> int:
        """The size with every excerpt at its shortest and every step folded that can be, less the index."""
        held = self.pins.steps()
        return sum(self.least_in_place(s) if s.number in held else self.least_folded(s) for s in self.transcript.steps)
