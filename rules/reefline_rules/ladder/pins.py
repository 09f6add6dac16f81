"""What stays whole, and why."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from reefline_rules.analysis.tools import Act
from reefline_rules.analysis.transcript import Entry, History
from reefline_rules.conversation import Kind, Role
from reefline_rules.plan import Options

NEWEST_MESSAGES = 6
RECALL_STEPS = 12  # for this long, recalled text is not cut again
POINTER_STEPS = 40  # for this long, "file unchanged" protects the read that it points at
LONGEST_UNCUT = 600  # characters


@dataclass(slots=True)
class Pins:
    results: dict[Entry, str]
    """Results and media that are not cut, each with its reason. Their steps do not fold."""
    held: set[int]
    """Further steps that do not fold, short of the last resort."""
    fixed: set[int]
    """Steps that never fold."""

    def steps(self) -> set[int]:
        return {entry.step for entry in self.results} | self.held | self.fixed


def find_pins(history: History, options: Options) -> Pins:
    newest = len(history.messages) - NEWEST_MESSAGES
    pins = Pins({}, {step.number for step in history.steps if step.end > newest}, {0})
    opening = next((step.number for step in history.steps if step.human), 0)
    pins.fixed.update(range(opening + 1) if opening < NEWEST_MESSAGES else ())
    if history.messages and history.messages[-1].role is Role.MODEL:
        pins.fixed.add(len(history.steps) - 1)
    chosen = {
        tool for tool in {e.call.tool for e in history.results} if any(fnmatchcase(tool, g) for g in options.pins)
    }
    controls: dict[object, Entry | None] = {}
    pointed_at: set[tuple[str, ...]] = set()
    for entry in reversed(history.entries):
        kind, call, gist = entry.block.kind, entry.call, entry.gist
        age = len(history.steps) - 1 - entry.step
        if kind is Kind.OPAQUE:
            pins.fixed.add(entry.step)
        if kind is not Kind.RESULT and (kind is not Kind.MEDIA or entry.is_users):
            continue
        if gist.standing:
            pins.held.add(entry.step)
        if call.act is Act.RECALL and age < RECALL_STEPS:
            pins.results[entry] = "recalled"
        elif call.tool in chosen:
            pins.results[entry] = "pinned by a setting"
        elif call.act in (Act.TODO, Act.CONTROL):
            # The newest of a kind stands for the others: any todo list, or the very same answer to the same call.
            like = call.tool if call.act is Act.TODO else (call.signature, gist.output)
            if controls.setdefault(like, entry.asker) is entry.asker:
                pins.results[entry] = "control"
        elif call.act is Act.READ and gist.pointer and age < POINTER_STEPS:
            pointed_at.add(call.paths)
        elif call.act is Act.READ and call.paths in pointed_at and not gist.pointer and not entry.failed:
            pins.results[entry] = "pointed at"
            if entry.asker and entry is entry.asker.answers[0]:
                pointed_at.remove(call.paths)
        if entry.at.message >= newest:
            pins.results.setdefault(entry, "newest")
    return pins


def can_excerpt(entry: Entry) -> bool:
    """An old todo list is not worth excerpting: it leaves whole, with its chapter."""
    return entry.block.kind is Kind.RESULT and entry.gist.end > LONGEST_UNCUT and entry.call.act is not Act.TODO


def stale_notices(history: History) -> set[Entry]:
    """Passing notices that a later one replaces. They leave with their steps."""
    passing = [entry for entry in history.entries if entry.gist.passing]
    return set(passing) - set({entry.gist.passing: entry for entry in passing}.values())
