"""Results that later ones have made needless, by exact evidence alone."""

from collections import defaultdict, deque
from typing import NamedTuple

from reefline_rules.analysis.blocks import completeness_of
from reefline_rules.analysis.clients.outcomes import Outcome
from reefline_rules.analysis.pieces import Holds
from reefline_rules.analysis.tools import Act
from reefline_rules.analysis.transcript import PlacedBlock, Transcript

_SHORTEST = 300  # characters; below this a marker saves nothing
_READS_COMPARED = 8


class Fact(NamedTuple):
    reason: str
    evidence: PlacedBlock
    """The nearest later result that shows it."""


def find_facts(transcript: Transcript, horizon: int) -> dict[PlacedBlock, Fact]:
    """Each needless result. Reads before the step `horizon` are not compared line by line.

    The newest step is no evidence, so that a plan also holds for branches and sub-agents that differ only there.
    """
    transcript.read_all(e for step in transcript.steps[horizon:] for e in step.outputs if e.call.act is Act.READ)
    facts: dict[PlacedBlock, Fact] = {}
    outputs: dict[bytes, PlacedBlock] = {}
    successes = defaultdict[bytes, list[PlacedBlock]](list)
    # The same path on another server is another file, so reads are compared within one tool.
    reads = defaultdict[tuple[str, ...], deque[PlacedBlock]](lambda: deque(maxlen=_READS_COMPARED))
    for entry in reversed(transcript.results):
        newest = (entry.call_block.answers[-1] if entry.call_block else entry).step == len(transcript.steps) - 1
        if entry.part.holds is not Holds.OUTPUT or newest:
            continue
        info, call, outcome = entry.info, entry.call, entry.outcome
        is_read = call.act is Act.READ and bool(call.paths) and not outcome and not info.says_unchanged
        later_reads = reads[call.tool, *call.paths] if is_read else deque()
        if info.end >= _SHORTEST and not entry.block.sealed:
            if (
                outcome is Outcome.FAILED
                and (later := _nearest_sure(successes[call.signature]))
                and _resolves(later, entry)
            ):
                facts[entry] = Fact("error-resolved", later)
            elif later := next((each for each in later_reads if _covers(transcript, each, entry, horizon)), None):
                facts[entry] = Fact("superseded", later)
            elif (later := outputs.get(info.output)) and (later.call_block or later) is not (entry.call_block or entry):
                facts[entry] = Fact("duplicate", later)
        outputs[info.output] = entry
        if entry.call_block and not outcome:
            successes[call.signature].append(entry)
        if is_read and entry not in facts:
            later_reads.appendleft(entry)
    return facts


def _nearest_sure(successes: list[PlacedBlock]) -> PlacedBlock | None:
    """The last that has surely ended well. Few successes follow a failure, so only those are looked at closely."""
    while successes:
        answers = (successes[-1].call_block or successes[-1]).answers
        if not (answers[-1].block.running or any(completeness_of(e.block, e.info).doubtful for e in answers)):
            return successes[-1]
        successes.pop()
    return None


def _resolves(later: PlacedBlock, earlier: PlacedBlock) -> bool:
    """Where a client gave an exit code for the failure, the success must have one too."""
    answers = [(entry.call_block or entry).answers for entry in (later, earlier)]
    given = [any(completeness_of(e.block, e.info).gives_exit_code for e in each) for each in answers]
    return later.step > earlier.step and given[0] >= given[1]


def _covers(transcript: Transcript, later: PlacedBlock, earlier: PlacedBlock, horizon: int) -> bool:
    """Whether a later read of the same file covers an earlier one's range, and really holds it."""
    if later.call_block is earlier.call_block or later.call.manner != earlier.call.manner:
        return False
    (first, last), (old_first, old_last) = later.call.lines, earlier.call.lines
    whole = later.info.end * 2 >= earlier.info.end and not completeness_of(later.block, later.info).partial
    if whole and first == old_first and last == old_last:
        return True
    if earlier.step < horizon:
        return False
    new, old = transcript.read(later), transcript.read(earlier)
    if new.numbers and old.numbers:
        spans = new.numbers[0] <= old.numbers[0] and old.numbers[1] <= new.numbers[1]
        return spans and (whole or (bool(old.lines) and old.lines <= new.lines))
    # Without line numbers, a tool's own cap may have ended the later read early.
    return first <= old_first and old_last <= last and bool(old.lines) and old.lines <= new.lines
