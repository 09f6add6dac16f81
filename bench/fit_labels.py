"""Training rows: what each old passage and name looked like at some moment, and whether the model then used it."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bench.fit_corpus import Sample
from reefline_rules.analysis.blocks import WORK, BlockCache
from reefline_rules.analysis.names import names_in
from reefline_rules.analysis.tools import call_texts
from reefline_rules.analysis.transcript import Step, Transcript
from reefline_rules.conversation import Block, Kind
from reefline_rules.ladder.facts import find_facts
from reefline_rules.ladder.filling import work_since
from reefline_rules.ladder.pins import find_pins
from reefline_rules.plan import Options
from reefline_rules.ranking.features import Columns, Evidence
from reefline_rules.ranking.selection import Shown

FIRST, EVERY = 24_000, 3_000  # tokens of history before the first moment, and between moments
AHEAD = 24_000  # tokens; a use counts less as it nears this, since another relief will have come by then
CROWDING = 0.55  # a turn that uses n old things gives each a weight of n to the minus this
UNUSED_SAMPLE = 0.08


@dataclass
class Rows:
    """Sparse columns: for each feature, the rows that have it and their values."""

    columns: defaultdict[str, tuple[list[int], list[int]]] = field(default_factory=lambda: defaultdict(_column))
    uses: list[float] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)

    def add(self, block: dict[str, int], columns: Columns, labels: list[tuple[float, float]], dice: random.Random):
        for index, (uses, chances) in enumerate(labels):
            if not chances or (not uses and dice.random() > UNUSED_SAMPLE):
                continue
            for name, value in (*block.items(), *((name, column[index]) for name, column in columns.items())):
                self.columns[name][0].append(len(self.uses))
                self.columns[name][1].append(value)
            self.uses.append(uses)
            self.chances.append(chances if uses else chances / UNUSED_SAMPLE)


def _column() -> tuple[list[int], list[int]]:
    return [], []


def collect(transcripts: Sequence[Sample]) -> tuple[Rows, Rows]:
    """Rows for lines, and rows for names."""
    lines, names, analyst = Rows(), Rows(), BlockCache(100_000_000)
    for transcript in transcripts:
        whole, dice = Transcript(transcript.messages, analyst), random.Random(transcript.name)
        for step in _moments(whole):
            _add_moment(whole, step, Transcript(transcript.messages[: step.start], analyst), lines, names, dice)
    return lines, names


def next_uses(whole: Transcript, first: int, shown: Shown, known: Shown) -> dict[int | str, float]:
    """The known lines and names that the model writes from step `first` on, before anything shows them again."""
    seen: set[int | str] = {*shown.lines, *shown.names}
    uses: dict[int | str, float] = {}
    passed = 0
    for step in whole.steps[first:]:
        used, appeared = set[int | str](), set[int | str]()
        for entry in (entry for entry in step.entries if entry.block.kind in WORK):
            reading = whole.read(entry)
            (appeared if entry.block.kind is Kind.RESULT else used).update(reading.lines, reading.names)
            used.update(_replaced(entry.block) if entry.block.kind is Kind.CALL else ())
        needed = [item for item in used - seen if item in known.lines or item in known.names]
        uses |= {item: min(1, 2 * (1 - passed / AHEAD)) / len(needed) ** CROWDING for item in needed}
        seen |= used | appeared
        if (passed := passed + step.tokens) >= AHEAD:
            break
    return uses


def _replaced(call: Block) -> list[int | str]:
    """The lines that an edit or a patch takes out, and their names. The model has to quote them exactly."""
    new, old, _ = call_texts(call)
    lines = [*old.split("\n"), *(line[1:] for line in new.split("\n") if line.startswith("-"))]
    return [*(hash(line.strip()) for line in lines), *names_in("\n".join(lines))]


def shown_and_known(history: Transcript) -> tuple[Shown, Shown]:
    """What the pins keep in view, and what the whole history holds."""
    pinned, shown, known = find_pins(history, Options()), Shown(), Shown()
    held = pinned.steps()
    for entry in history.entries:
        known.add_block(history, entry)
        if entry.is_users or entry in pinned.results or (entry.step in held and entry.block.kind is not Kind.RESULT):
            shown.add_block(history, entry)
    return shown, known


def _moments(whole: Transcript) -> Iterator[Step]:
    due, passed = FIRST, 0
    for step in whole.steps:
        if passed >= due:
            due = passed + EVERY
            yield step
        passed += step.tokens


def _add_moment(
    whole: Transcript, step: Step, history: Transcript, lines: Rows, names: Rows, dice: random.Random
) -> None:
    shown, known = shown_and_known(history)
    uses, entries = next_uses(whole, step.number, shown, known), work_since(history, 0)
    evidence, facts = Evidence(history, entries), find_facts(history, 0)
    entries = [entry for entry in entries if entry not in facts]
    copies = Counter(line for entry in entries for line in history.read(entry).lines)
    for entry in reversed(entries):
        reading, block, passages = history.read(entry), evidence.of_block(entry), evidence.of_passages(entry)
        hidden = [[line for line in passage.lines if line not in shown.lines] for passage in reading.passages]
        labels = [(sum(uses.get(k, 0) / copies[k] for k in keys), sum(1 / copies[k] for k in keys)) for keys in hidden]
        lines.add(block, passages, labels, dice)
        new = [name for name in reading.names if name not in shown.names]
        shown.names.update(new)  # a name belongs to the newest block that holds it
        names.add(block, evidence.of_names(entry, new, passages), [(uses.get(name, 0), 1) for name in new], dice)
