"""What a judge is asked: the passages near a plan's margin, the evidence for each, and what counts as using one."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from reefline_rules.analysis import passages
from reefline_rules.analysis.tools import short_path
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind, Message
from reefline_rules.ladder.climb import Ladder
from reefline_rules.plan import Budget, Options
from reefline_rules.ranking.runs import Leans, Run, RunKey

_PART = 2000  # characters of each part of the evidence; the judge redacts these and then cuts them to its own size
_SURROUNDINGS = 400
_LATEST_STEPS = 4
_MOST_LEAN = 20.0
_VERDICT = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")


@dataclass(frozen=True, slots=True)
class Question:
    """Will the agent use this run of passages? Nothing here is redacted or sized for a model yet."""

    key: RunKey
    chance: float
    """The rules' own answer."""
    marks: frozenset[int]
    """The keys of those of its lines and names that a plan could hide. The model uses it by writing one of them."""
    task: str
    latest: str
    """What the model said and did last."""
    call: str
    passage: str
    before: str = ""
    after: str = ""
    """The text around the passage. It is never sent: it lets redaction see a secret that crosses the passage's edge."""


def questions(
    transcript: Transcript, budget: Budget, options: Options, leans: Leans, known: Collection[RunKey], limit: int
) -> list[Question]:
    """About the runs, other than the `known` ones, where an answer could do most for a relief now, best first."""
    ladder = Ladder(transcript, budget, options, None)
    ladder.climb(leans)
    runs = ladder.ranking.runs(limit + len(known)) if ladder.ranking else []
    request = transcript.request()
    task, latest = _ends(request.block.text) if request else "", _latest(transcript)
    found: dict[RunKey, Question] = {}
    for run in runs:
        if run.key not in known and run.key not in found and len(found) < limit:
            found[run.key] = _question(transcript, run, task, latest)
    return list(found.values())


def marks_written(message: Message) -> set[int]:
    """The keys of the lines and names that the model wrote in one of its messages."""
    blocks = [(block, len(block.text)) for block in message.blocks if block.kind in (Kind.CALL, Kind.PROSE)]
    return {mark for split in passages.read_many(blocks) for mark in split.lines | split.names}


def verdicts_for(transcript: Transcript, leans: Leans) -> dict[str, float]:
    """The leans by `entry.run`, both as numbers. That form suits JSON, and fits a history that a tape redacted."""
    places = {entry.info.digest: place for place, entry in enumerate(transcript.entries)}
    return {f"{places[digest]}.{run}": round(lean, 3) for (digest, run), lean in leans.items() if digest in places}


def verdicts_by_entry(transcript: Transcript, verdicts: Mapping[str, float]) -> Leans:
    """The reverse of `verdicts_for`. A verdict that names no run of this history is passed over."""
    leans = {}
    for name, lean in verdicts.items():
        if (named := _VERDICT.fullmatch(name)) and int(named[1]) < len(transcript.entries) and math.isfinite(lean):
            key = transcript.entries[int(named[1])].info.digest, int(named[2])
            leans[key] = min(max(lean, -_MOST_LEAN), _MOST_LEAN)
    return leans


def _question(transcript: Transcript, run: Run, task: str, latest: str) -> Question:
    entry, text = run.entry, transcript.text(run.entry)
    return Question(
        run.key,
        run.chance,
        run.lines | run.names,
        task,
        latest,
        "(the agent's own words)" if entry.block.kind is Kind.PROSE else _deed(entry.call_block or entry),
        text[run.start : run.end],
        text[max(0, run.start - _SURROUNDINGS) : run.start],
        text[run.end : run.end + _SURROUNDINGS],
    )


def _ends(text: str) -> str:
    """Cut between words, so that no part of a secret is left for redaction to miss."""
    if len(text) <= _PART:
        return text
    head, tail = text[: _PART * 3 // 4].rsplit(None, 1), text[-_PART // 4 :].split(None, 1)
    return f"{head[0] if head[1:] else ''}\n[...]\n{tail[1] if tail[1:] else ''}"


def _latest(transcript: Transcript) -> str:
    """The newest first, since the evidence is cut mostly from its end."""
    entries = [entry for step in transcript.steps[-_LATEST_STEPS:] for entry in step.entries]
    acts = (entry for entry in reversed(entries) if entry.block.kind in (Kind.PROSE, Kind.CALL))
    return _ends("\n".join(_ends(e.block.text) if e.block.kind is Kind.PROSE else _deed(e) for e in acts))


def _deed(entry: PlacedBlock) -> str:
    arguments = _ends(entry.block.text) if entry.block.kind is Kind.CALL else ""
    return f"{entry.call.tool} {' '.join(map(short_path, entry.call.paths)) or arguments}"
