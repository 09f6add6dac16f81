"""What each passage and name is worth: its fitted chance of being used again, and what a reader needs besides."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import add
from typing import Any, NamedTuple

from reefline_rules.analysis.passages import Form, SplitText
from reefline_rules.analysis.tools import Act
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ranking import weights
from reefline_rules.ranking.features import Columns, Evidence, group

JUDGE_WEIGHT = 0.2  # a judge that is certain multiplies a result's worth by e to this power, or divides it
REFERENCED = 1.5
RUN = 4  # passages

# Copying is not the only use of a text: a model also reasons from it. These are worths per token, which fade with age.
READING = 1e-5
_HALF_LIFE = 8  # steps
_FORMS = {
    "file": {Form.DEFINITION: 60.0},
    "written": {Form.DEFINITION: 6.0},
    "output": {Form.ERROR: 120.0, Form.NEAR_ERROR: 60.0},
}
_ERRORS = 9  # passages at each end of a run of errors that count as such
_ANSWER = 24.0  # what the model last told the user, which the user's next turn may refer to
_CONTROL = 20.0
_UNSEEN = 600.0  # a result that was cut before the model had read it


def _padded(table: Mapping[str, tuple[float, ...]]) -> dict[str, tuple[float, ...]]:
    return {name: row + row[-1:] * (40 - len(row)) for name, row in table.items()}


_LINES, _NAMES = _padded(weights.LINES), _padded(weights.NAMES)


class Stretch(NamedTuple):
    """Passages in a row that are all kept, or all omitted."""

    kept: bool
    start: int
    end: int
    first_line: int
    last_line: int
    tokens: float
    """By the estimate, before `Source.unit`."""
    names: list[str]
    """The listed names that stand in it."""


@dataclass(slots=True, eq=False)
class Source:
    """A block whose passages compete for room."""

    entry: PlacedBlock
    split: SplitText
    unit: float
    opening: float = 0.0
    """What it costs to quote from this block at all."""
    kept: set[int] = field(default_factory=set)
    listed: list[str] = field(default_factory=list)
    """Names from its omitted passages that are mentioned all the same."""
    per_line: list[float] = field(default_factory=list)
    per_token: list[float] = field(default_factory=list)

    def stretches(self) -> list[Stretch]:
        """The whole text, in order."""
        split, found = self.split, []
        for kept, run in groupby(range(split.count), self.kept.__contains__):
            first, *_, last = [*run] * 2
            passages = split.passages[first : last + 1]
            high = split.line_count if last + 1 == split.count else split.passages[last + 1].line - 1
            names = [name for name in self.listed if first <= split.names[name].passage <= last]
            tokens = sum(passage.tokens for passage in passages)
            found.append(Stretch(kept, passages[0].start, passages[-1].end, passages[0].line, high, tokens, names))
        return found


class Name(NamedTuple):
    worth: float
    tokens: float
    source: Source


def rank(
    transcript: Transcript,
    evidence: Evidence,
    sources: list[Source],
    shown: set[str],
    verdicts: Mapping[Any, float],
) -> dict[str, Name]:
    """Set each source's worths. Return the names not yet `shown`, each with the newest source that holds it."""
    names: dict[str, Name] = {}
    for source in reversed(sources):
        entry, mentions = source.entry, source.split.names
        lean = JUDGE_WEIGHT * (2 * _probability(verdicts.get(entry, 0.5)) - 1)
        lean += math.log(REFERENCED) * evidence.is_referenced(entry)
        block, passages = evidence.of_block(entry), evidence.of_passages(entry)
        source.per_line = _rates(_LINES, block, passages, lean)
        source.per_token = _reading_worths(transcript, source, math.exp(lean))
        for index in range(len(source.per_line)) if verdicts else ():
            factor = math.exp(verdicts.get((entry.info.digest, index // RUN), 0.0))
            source.per_line[index] *= factor
            source.per_token[index] *= factor
        if new := [name for name in mentions if name not in names and name not in shown]:
            rates = _rates(_NAMES, block, evidence.of_names(entry, new, passages), lean)
            for name, rate in zip(new, rates, strict=True):
                names[name] = Name(rate, mentions[name].tokens * source.unit, source)
    return names


def _probability(verdict: float) -> float:
    return min(max(verdict, 0.0), 1.0) if math.isfinite(verdict) else 0.5


def _rates(table: dict[str, tuple[float, ...]], block: dict[str, int], columns: Columns, lean: float) -> list[float]:
    base = lean + sum([table[name][value] for name, value in block.items() if name in table])
    logs = [base] * len(next(iter(columns.values())))
    for name, column in columns.items():
        if row := table.get(name):
            logs = list(map(add, logs, map(row.__getitem__, column)))
    return list(map(math.exp, logs))


def _reading_worths(transcript: Transcript, source: Source, factor: float) -> list[float]:
    entry, passages = source.entry, source.split.passages
    age = len(transcript.steps) - 1 - entry.step
    worth = READING * factor * _HALF_LIFE / (_HALF_LIFE + age)
    if entry.block.kind is Kind.PROSE and transcript.steps[entry.step].human:
        worth *= _ANSWER
    elif entry.block.kind is Kind.RESULT:
        worth *= _UNSEEN if age == 0 else _CONTROL if entry.call.act in (Act.CONTROL, Act.RECALL) else 1
    forms = _FORMS.get(group(entry), {}) if entry.call.act is not Act.SEARCH else {}
    worths = [worth * forms.get(passage.form, 1.0) for passage in passages]
    if Form.ERROR in forms:
        errors = [index for index, passage in enumerate(passages) if passage.form in forms]
        for index in errors[_ERRORS:-_ERRORS]:
            worths[index] = worth * 2
    return worths
