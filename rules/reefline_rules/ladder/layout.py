"""What becomes of each block under a set of decisions, and the least that the result can take."""

from reefline_rules.analysis.blocks import WORK
from reefline_rules.analysis.pieces import Holds
from reefline_rules.analysis.transcript import PlacedBlock, Step, Transcript
from reefline_rules.conversation import Kind, Role
from reefline_rules.ladder import pins, reports
from reefline_rules.plan import Options
from reefline_rules.render import excerpts
from reefline_rules.render.excerpts import Shortened
from reefline_rules.render.folds import SHORT_LEAD

LEAST_TURN = 12  # tokens of an answered turn at its shortest


class Layout:
    def __init__(self, transcript: Transcript, options: Options, limit: int) -> None:
        self.transcript, self.options = transcript, options
        self.pins, self._stale = pins.find_pins(transcript, options), pins.stale_notices(transcript)
        for entry in reports.crowding(transcript, self.pins, limit):
            del self.pins.results[entry]
        self.words, self.excess_words = pins.sort_words(transcript.special, limit)
        self.pins.held.update(entry.step for entry in self.words if entry.part.holds is Holds.INSTRUCTIONS)
        self.marked: dict[PlacedBlock, str] = {}
        """Results and media that a marker alone replaces, with the reason."""
        self.released: dict[PlacedBlock, str] = {}
        """Results that are no longer pinned, with the reason."""
        self.must_fold: set[int] = set()
        """Steps that fold for the sake of a limit other than tokens."""
        self._stubs: dict[tuple[PlacedBlock, str | None], Shortened | None] = {}

    def can_excerpt(self, entry: PlacedBlock) -> bool:
        return pins.can_excerpt(entry) or (entry in self.excess_words and pins.is_worth_cutting(entry))

    def is_quotable(self, entry: PlacedBlock) -> bool:
        """Whether this block, in a step that folds, competes for room."""
        is_work = entry.block.kind in WORK and (entry.is_output or not entry.part.holds or entry in self.excess_words)
        return is_work and not (entry.block.sealed or entry.is_routine or entry in self.marked)

    def is_excerpted(self, entry: PlacedBlock) -> bool:
        """Whether this block, in a step that does not fold, competes for room."""
        free = entry not in self.pins.results and entry not in self.marked
        return free and self.can_excerpt(entry) and self.stub(entry) is not None

    def stub(self, entry: PlacedBlock) -> Shortened | None:
        """The shortest that a result or medium can be made in its place."""
        if (key := (entry, self.marked.get(entry))) not in self._stubs:
            if entry in self.marked or entry.block.kind is Kind.MEDIA:
                stub = excerpts.marked(self.transcript, entry, self.marked.get(entry, "media"), self.options)
                self._stubs[key] = stub
            else:
                source = excerpts.in_place(self.transcript, entry)
                self._stubs[key] = excerpts.excerpted(self.transcript, source, "excerpt", self.options)
        return self._stubs[key]

    def release(self, entry: PlacedBlock, reason: str) -> None:
        if self.pins.results.pop(entry, None):
            self.released[entry] = reason

    def release_step(self, number: int, reason: str) -> None:
        self.pins.held.discard(number)
        for entry in self.transcript.steps[number].entries:
            self.release(entry, reason)

    def staying(self, step: Step) -> list[PlacedBlock]:
        """What is still sent in the user's or the system's role when this step folds."""
        if not step.special:
            return []
        own = [
            e for e in step.special if (e.is_users and e not in self._stale) or (e in self.words and not e.is_native)
        ]
        if not own or all(entry in self.marked for entry in own):
            return []
        spoken = [e for e in own if e.info.human_text]
        leads = [
            entry
            for entry in (step.entries[: step.entries.index(spoken[-1])] if spoken else ())
            if entry.part.holds is Holds.OUTPUT and not entry.is_native and entry.info.end <= SHORT_LEAD
        ]
        return sorted([*leads, *own], key=lambda entry: (entry.at, entry.part.start)) if leads else own

    def is_answered(self, step: Step, staying: list[PlacedBlock]) -> bool:
        """Whether something of the model's turn has to stay for what stays to follow."""
        said = [entry for entry in staying if entry.role is Role.CLIENT]
        if not said or any(entry.info.human_text or entry.block.kind is Kind.MEDIA for entry in said):
            return bool(said)
        return not step.is_native

    def least(self, entry: PlacedBlock) -> int:
        stub = self.stub(entry) if entry in self.marked or self.is_excerpted(entry) else None
        return stub.tokens if stub else entry.block.tokens

    def least_in_place(self, step: Step) -> int:
        return sum(map(self.least, step.entries))

    def least_folded(self, step: Step) -> int:
        if not step.special:
            return 0
        words = [e.block.tokens + pins.WORDS_OVERHEAD for e in step.special if e in self.words and e.is_native]
        if not (staying := self.staying(step)):
            return sum(words)
        return sum([*words, *map(self.least, staying)]) + LEAST_TURN * self.is_answered(step, staying)

    def gain(self, step: Step) -> int:
        """What folding a step saves beyond excerpts."""
        return self.least_in_place(step) - self.least_folded(step)

    def floor(self) -> int:
        """The size with every excerpt at its shortest and every step folded that can be, less the index."""
        held = self.pins.steps()
        return sum(self.least_in_place(s) if s.number in held else self.least_folded(s) for s in self.transcript.steps)
