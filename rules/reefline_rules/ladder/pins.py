"""What stays whole, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from reefline_rules.analysis.pieces import Holds
from reefline_rules.analysis.tools import Act
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind, Role
from reefline_rules.plan import Options

NEWEST_MESSAGES = 6
RECALL_STEPS = 12  # for this long, recalled text is not cut again, nor the newest image
POINTER_STEPS = 40  # for this long, "file unchanged" protects the read that it points at
LONGEST_UNCUT = 600  # characters
# The shares of the limit that words inside output may take: those that the client vouches for, and those that it
# only marks with text which a file could imitate.
_TRUSTED_WORDS, _MARKED_WORDS = 0.5, 0.25
WORDS_OVERHEAD = 20  # tokens, for the title and the fence around each
_ANSWERS = (Kind.RESULT, Kind.MEDIA)


@dataclass(slots=True)
class Pins:
    results: dict[PlacedBlock, str]
    """Results and media that are not cut, each with its reason. Their steps do not fold."""
    held: set[int]
    """Further steps that do not fold, short of the last resort."""
    fixed: set[int]
    """Steps that never fold."""
    ties: list[tuple[int, int]] = field(default_factory=list)
    """The steps of a call and of its late result, which fold together or not at all."""

    def steps(self) -> set[int]:
        return self.with_tied({entry.step for entry in self.results} | self.held | self.fixed)

    def with_tied(self, steps: set[int]) -> set[int]:
        count = -1
        while count < (count := len(steps)):
            for tie in (*self.ties, *reversed(self.ties)):
                steps.update(() if steps.isdisjoint(tie) else tie)
        return steps


def find_pins(transcript: Transcript, options: Options) -> Pins:
    steps, newest = transcript.steps, len(transcript.messages) - NEWEST_MESSAGES
    pins = Pins({}, {step.number for step in steps[-NEWEST_MESSAGES:] if step.end > newest}, {0})
    opening = next((step.number for step in steps if step.human), 0)
    pins.fixed.update(range(opening + 1) if opening < NEWEST_MESSAGES else ())
    if transcript.messages and transcript.messages[-1].role is Role.MODEL:
        pins.fixed.add(len(steps) - 1)
    pins.fixed.update(step.number for step in steps if step.waiting and any(map(_is_open, step.waiting)))
    pins.ties = [(number, step.number) for step in steps for number in step.answers_steps]
    tools = {entry.call.tool for entry in transcript.results} if options.pins else ()
    chosen = {tool for tool in tools if any(fnmatchcase(tool, glob) for glob in options.pins)}
    controls: dict[object, PlacedBlock | None] = {}
    pointed_at: set[tuple[str, ...]] = set()

    def candidates() -> Iterator[PlacedBlock]:
        for age, step in enumerate(reversed(steps)):
            yield from reversed(step.entries if age < POINTER_STEPS or pointed_at or chosen else step.special)

    for entry in candidates():
        if (kind := entry.block.kind) not in _ANSWERS or entry.is_users:
            pins.fixed.update([entry.step] if kind is Kind.OPAQUE else ())
            continue
        call, info, age = entry.call, entry.info, len(steps) - 1 - entry.step
        if call.act is Act.RECALL and age < RECALL_STEPS:
            pins.results[entry] = "recalled"
        elif call.tool in chosen:
            pins.results[entry] = "pinned by a setting"
        elif call.act in (Act.TODO, Act.CONTROL):
            # The newest of a kind stands for the others: any todo list, or the very same answer to the same call.
            like = call.tool if call.act is Act.TODO else (call.signature, entry.info.whole_digest)
            if controls.setdefault(like, entry.call_block) is entry.call_block:
                pins.results[entry] = "control"
        elif call.act is Act.READ and info.says_unchanged and age < POINTER_STEPS:
            pointed_at.add(call.paths)
        elif call.act is Act.READ and call.paths in pointed_at and not info.says_unchanged and not entry.failed:
            pins.results[entry] = "pointed at"
            if entry.call_block and entry is entry.call_block.answers[0]:
                pointed_at.remove(call.paths)
        elif is_image(entry) and age < RECALL_STEPS and controls.setdefault(Kind.MEDIA, entry) is entry:
            pins.results[entry] = "newest"
        if entry.at.message >= newest:
            pins.results.setdefault(entry, "newest")
    return pins


def _is_open(call: PlacedBlock) -> bool:
    return not call.answers or call.answers[-1].block.running


def is_image(entry: PlacedBlock) -> bool:
    return entry.block.kind is Kind.MEDIA and not entry.block.document


def can_excerpt(entry: PlacedBlock) -> bool:
    """An old todo list is not worth excerpting: it leaves whole, with its chapter."""
    return entry.is_output and is_worth_cutting(entry) and entry.call.act is not Act.TODO


def is_worth_cutting(entry: PlacedBlock) -> bool:
    return entry.info.end > LONGEST_UNCUT and not entry.block.sealed


def sort_words(entries: Iterable[PlacedBlock], limit: int) -> tuple[set[PlacedBlock], set[PlacedBlock]]:
    """Of the words and instructions inside output, those that always stay, and those that count as mere output.

    A page can imitate the marks on them, so they get a bounded share of the limit, and the longest lose it first.
    """
    staying, excess = set[PlacedBlock](), set[PlacedBlock]()
    room = {True: limit * _TRUSTED_WORDS, False: limit * _MARKED_WORDS}
    marked = [entry for entry in entries if entry.part.holds in (Holds.WORDS, Holds.INSTRUCTIONS)]
    for entry in sorted(marked, key=lambda entry: (entry.part.holds is Holds.INSTRUCTIONS, entry.block.tokens)):
        cost = entry.block.tokens + WORDS_OVERHEAD
        fits = cost <= room[entry.part.trusted]
        room[entry.part.trusted] -= cost * fits
        (staying if fits else excess).add(entry)
    return staying, excess


def stale_notices(transcript: Transcript) -> set[PlacedBlock]:
    """Passing notices that a later one replaces. They leave with their steps."""
    passing = [entry for entry in transcript.special if entry.info.notice_kind]
    return set(passing) - set({entry.info.notice_kind: entry for entry in passing}.values())
