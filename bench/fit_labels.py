"""Training rows: what each hidden line and name looked like at some moment, and whether the model then used it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bench.fit_corpus import Sample
from reefline_rules.analysis.blocks import WORK
from reefline_rules.analysis.lines import NAME
from reefline_rules.analysis.names import Part
from reefline_rules.analysis.transcript import Step, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ladder.pins import NEWEST_MESSAGES
from reefline_rules.ranking.candidates import Candidates
from reefline_rules.ranking.features import Columns, Evidence
from reefline_rules.ranking.pool import Pool

FIRST, EVERY = 16_000, 2_000  # tokens of history before the first moment, and between moments
AHEAD = 30_000  # tokens; a use counts less as it nears this, since another relief will have come by then
CROWDING = 0.55  # a turn that uses n old things gives each a weight of n to the minus this
PART = 0.25  # the weight of a name that was used only inside a longer one
UNUSED_SAMPLE = 0.06
NAME_BIT = 1 << 32  # keeps the keys of names apart from those of lines


class Rows(NamedTuple):
    """The used lines or names of one moment, and a sample of the others."""

    columns: Columns
    uses: np.ndarray
    watched: float
    """How much of `AHEAD` the transcript went on for."""


class _Keys(NamedTuple):
    """Of the lines and names in one step."""

    written: set[int]
    written_whole: set[int]
    seen: set[int]


def collect(sample: Sample) -> Iterator[tuple[Rows, Rows]]:
    """For each moment, the rows for lines and those for names."""
    dice = np.random.default_rng(0)
    whole = Transcript(sample.messages)
    keys = [_keys(whole, step) for step in whole.steps]
    for step in _moments(whole):
        history = Transcript(sample.messages[: step.start])
        entries = [entry for entry in history.entries if entry.block.kind in (*WORK, Kind.USER, Kind.SYSTEM)]
        pool = Pool(history, entries)
        shown = pool.spread([e.block.kind not in WORK or e.at.message >= step.start - NEWEST_MESSAGES for e in entries])
        hidden = Candidates(pool, shown, ~shown, np.zeros_like(shown))
        lines = pool.rows["key"][hidden.lines].tolist()
        names = [key | NAME_BIT for key in pool.mentions["key"][hidden.names].tolist()]
        uses, watched = _next_uses(whole.steps[step.number :], keys, {*lines, *names})
        evidence, rows = Evidence(pool, hidden.replaced), []
        for items, places, read in ((lines, hidden.lines, evidence.of_lines), (names, hidden.names, evidence.of_names)):
            labels = np.array([uses.get(key, 0.0) for key in items])
            taken = (labels > 0) | (dice.random(len(labels)) < UNUSED_SAMPLE)
            rows.append(Rows(read(places[taken]), labels[taken], watched))
        yield rows[0], rows[1]


def _keys(transcript: Transcript, step: Step) -> _Keys:
    keys = _Keys(set(), set(), set())
    for entry in (entry for entry in step.entries if entry.block.kind in (*WORK, Kind.USER)):
        split = transcript.read(entry)
        mentions = np.frombuffer(split.tables.names, NAME)
        names = mentions["key"].astype(np.int64) | NAME_BIT
        keys.seen.update(split.lines, names.tolist())
        if entry.block.kind in (Kind.CALL, Kind.PROSE):
            keys.written.update(split.lines, names.tolist())
            keys.written_whole.update(split.lines, names[mentions["part"] == Part.WHOLE].tolist())
    return keys


def _next_uses(steps: list[Step], keys: list[_Keys], hidden: set[int]) -> tuple[dict[int, float], float]:
    """What the model writes of the hidden things, before anything shows them again."""
    uses, passed, watched = {}, 0, 0.0
    for step in steps:
        written, written_whole, seen = keys[step.number]
        nearness = min(1, 2 * (1 - passed / AHEAD))
        weight = nearness / max(1, len(hidden & written_whole)) ** CROWDING
        uses |= {key: weight * (1 if key in written_whole else PART) for key in hidden & written}
        hidden -= seen
        watched += nearness * min(step.tokens, AHEAD - passed)
        if (passed := passed + step.tokens) >= AHEAD:
            break
    return uses, min(1, watched / (0.75 * AHEAD))


def _moments(whole: Transcript) -> Iterator[Step]:
    due, passed = FIRST, 0
    for step in whole.steps:
        if passed >= due:
            due = passed + EVERY
            yield step
        passed += step.tokens
