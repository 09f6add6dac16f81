"""What stays whole, and why."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from reefline_rules.analysis.tools import Act
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind, Role
from reefline_rules.plan import Options

NEWEST_MESSAGES = 6
RECALL_STEPS = 12  # for this long, recalled text is not cut again
POINTER_STEPS = 40  # for this long, "file unchanged" protects the read that it points at
LONGEST_UNCUT = 600  # characters


@dataclass(slots=True)
class Pins:
    results: dict[PlacedBlock, str]
    """Results and media that are not cut, each with its reason. Their steps do not fold."""
    held: set[int]
    """Further steps that do not fold, short of the last resort."""
    fixed: set[int]
    """Steps that never fold."""

    def steps(self) -> set[int]:
        return {entry.step for entry in self.results} | self.held | self.fixed


def find_pins(transcript: Transcript, options: Options) -> Pins:
    newest = len(transcript.messages) - NEWEST_MESSAGES
    pins = Pins({}, {step.number for step in transcript.steps if step.end > newest}, {0})
    opening = next((step.number for step in transcript.steps if step.human), 0)
    pins.fixed.update(range(opening + 1) if opening < NEWEST_MESSAGES else ())
    if transcript.messages and transcript.messages[-1].role is Role.MODEL:
        pins.fixed.add(len(transcript.steps) - 1)
    chosen = {
        tool for tool in {e.call.tool for e in transcript.results} if any(fnmatchcase(tool, g) for g in options.pins)
    }
    controls: dict[object, PlacedBlock | None] = {}
    pointed_at: set[tuple[str, ...]] = set()
    for entry in reversed(transcript.entries):
        kind, call, info = entry.block.kind, entry.call, entry.info
        age = len(transcript.steps) - 1 - entry.step
        if kind is Kind.OPAQUE:
            pins.fixed.add(entry.step)
        if kind is not Kind.RESULT and (kind is not Kind.MEDIA or entry.is_users):
            continue
        if info.holds_instructions:
            pins.held.add(entry.step)
        if call.act is Act.RECALL and age < RECALL_STEPS:
            pins.results[entry] = "recalled"
        elif call.tool in chosen:
            pins.results[entry] = "pinned by a setting"
        elif call.act in (Act.TODO, Act.CONTROL):
            # The newest of a kind stands for the others: any todo list, or the very same answer to the same call.
            like = call.tool if call.act is Act.TODO else (call.signature, info.output)
            if controls.setdefault(like, entry.call_block) is entry.call_block:
                pins.results[entry] = "control"
        elif call.act is Act.READ and info.says_unchanged and age < POINTER_STEPS:
            pointed_at.add(call.paths)
        elif call.act is Act.READ and call.paths in pointed_at and not info.says_unchanged and not entry.failed:
            pins.results[entry] = "pointed at"
            if entry.call_block and entry is entry.call_block.answers[0]:
                pointed_at.remove(call.paths)
        if entry.at.message >= newest:
            pins.results.setdefault(entry, "newest")
    return pins


def can_excerpt(entry: PlacedBlock) -> bool:
    """An old todo list is not worth excerpting: it leaves whole, with its chapter."""
    return entry.block.kind is Kind.RESULT and entry.info.end > LONGEST_UNCUT and entry.call.act is not Act.TODO


def stale_notices(transcript: Transcript) -> set[PlacedBlock]:
    """Passing notices that a later one replaces. They leave with their steps."""
    passing = [entry for entry in transcript.entries if entry.info.notice_kind]
    return set(passing) - set({entry.info.notice_kind: entry for entry in passing}.values())
