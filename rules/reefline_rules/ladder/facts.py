"""Results that later ones have made needless, by exact evidence alone."""

from collections import defaultdict, deque

from reefline_rules.analysis.tools import Act
from reefline_rules.analysis.transcript import Entry, History

_SHORTEST = 300  # characters; below this a marker saves nothing
_READS_COMPARED = 8


def find_facts(history: History, horizon: int) -> dict[Entry, str]:
    """Each needless result, with the reason. Reads before the step `horizon` are not compared line by line."""
    facts: dict[Entry, str] = {}
    outputs: set[bytes] = set()
    succeeded: set[bytes] = set()
    reads: defaultdict[tuple[str, ...], deque[Entry]] = defaultdict(lambda: deque(maxlen=_READS_COMPARED))
    for entry in reversed(history.results):
        gist, call, failed = entry.gist, entry.call, entry.failed
        is_read = call.act is Act.READ and bool(call.paths) and not failed and not gist.pointer
        if gist.end >= _SHORTEST:
            if failed and call.signature in succeeded:
                facts[entry] = "error-resolved"
            elif is_read and any(_covers(history, later, entry, horizon) for later in reads[call.paths]):
                facts[entry] = "superseded"
            elif gist.output in outputs:
                facts[entry] = "duplicate"
        outputs.add(gist.output)
        if entry.asker and not failed and not any(part.gist.unfinished for part in entry.asker.answers):
            succeeded.add(call.signature)
        if is_read and entry not in facts:
            reads[call.paths].append(entry)
    return facts


def _covers(history: History, later: Entry, earlier: Entry, horizon: int) -> bool:
    """Whether a later read of the same file covers an earlier one's range, and really holds it."""
    if later.asker is earlier.asker or later.call.manner != earlier.call.manner:
        return False
    (first, last), (old_first, old_last) = later.call.lines, earlier.call.lines
    whole = not later.gist.partial and later.gist.end * 2 >= earlier.gist.end
    if whole and first == old_first and last == old_last:
        return True
    if earlier.step < horizon:
        return False
    new, old = history.read(later), history.read(earlier)
    if new.numbers and old.numbers:
        spans = new.numbers[0] <= old.numbers[0] and old.numbers[1] <= new.numbers[1]
        return spans and (whole or (bool(old.lines) and old.lines <= new.lines))
    # Without line numbers, a tool's own cap may have ended the later read early.
    return first <= old_first and old_last <= last and bool(old.lines) and old.lines <= new.lines
