"""Results that later ones have made needless, by exact evidence alone."""

from collections import defaultdict, deque

from reefline_rules.analysis.tools import Act
from reefline_rules.analysis.transcript import PlacedBlock, Transcript

_SHORTEST = 300  # characters; below this a marker saves nothing
_READS_COMPARED = 8


def find_facts(transcript: Transcript, horizon: int) -> dict[PlacedBlock, str]:
    """Each needless result, with the reason. Reads before the step `horizon` are not compared line by line."""
    facts: dict[PlacedBlock, str] = {}
    outputs: set[bytes] = set()
    succeeded: set[bytes] = set()
    reads: defaultdict[tuple[str, ...], deque[PlacedBlock]] = defaultdict(lambda: deque(maxlen=_READS_COMPARED))
    for entry in reversed(transcript.results):
        info, call, failed = entry.info, entry.call, entry.failed
        is_read = call.act is Act.READ and bool(call.paths) and not failed and not info.says_unchanged
        if info.end >= _SHORTEST:
            if failed and call.signature in succeeded:
                facts[entry] = "error-resolved"
            elif is_read and any(_covers(transcript, later, entry, horizon) for later in reads[call.paths]):
                facts[entry] = "superseded"
            elif info.output in outputs:
                facts[entry] = "duplicate"
        outputs.add(info.output)
        if entry.call_block and not failed and not any(part.info.unfinished for part in entry.call_block.answers):
            succeeded.add(call.signature)
        if is_read and entry not in facts:
            reads[call.paths].append(entry)
    return facts


def _covers(transcript: Transcript, later: PlacedBlock, earlier: PlacedBlock, horizon: int) -> bool:
    """Whether a later read of the same file covers an earlier one's range, and really holds it."""
    if later.call_block is earlier.call_block or later.call.manner != earlier.call.manner:
        return False
    (first, last), (old_first, old_last) = later.call.lines, earlier.call.lines
    whole = not later.info.partial and later.info.end * 2 >= earlier.info.end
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
