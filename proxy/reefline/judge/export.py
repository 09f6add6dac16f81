"""Turns past conversations into labelled questions for Laya's trainer.

They are the questions that a proxy would ask. Each passage that the agent went on to use is paired with an unused one
that the rules rated alike, so the two answers are equally common, and a model can score only by adding to the rules.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from reefline._util.redact import MASK
from reefline.errors import ReeflineError
from reefline.judge.notebook import Notebook, Verdict, gap_between_reliefs
from reefline.judge.question import KEEP, NAME, QUESTION, SHORTEN, Evidence
from reefline.judge.systemone.profiles import LAYA
from reefline_rules import judging
from reefline_rules.conversation import Message
from reefline_rules.judging import Question
from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner

FILES = ("train.jsonl", "held-out.jsonl")
HELD_OUT = 0.2
_QUESTIONS = 256  # at a time
_ALIKE = 2.0  # the most by which the rules' chances for the two of a pair may differ, as a factor
_TEXTS = ("task", "latest", "call", "passage", "before", "after")

Round = list[tuple[Question, Verdict]]
Pair = tuple[str, str]
"""The evidence for a passage that was used, and for one that was not."""


class Exported(Struct):
    train: str
    held_out: str
    train_questions: int
    held_out_questions: int
    conversations: int
    held_out_conversations: int
    """0 if there is only one conversation. Its last questions are then the held-out part."""


@dataclass(slots=True)
class _Conversation:
    notebook: Notebook = field(default_factory=Notebook)
    rounds: list[Round] = field(default_factory=list)


class Exporter:
    """`redact` holds further patterns to mask."""

    def __init__(self, trigger: int, budget: Budget, options: Options, redact: Sequence[str] = ()) -> None:
        self._trigger, self._budget, self._options = trigger, budget, options
        self._patterns = [re.compile(pattern) for pattern in redact]
        self._planner = Planner()
        self._open: dict[str, _Conversation] = {}
        self._pairs: dict[str, list[Pair]] = {}
        self._seen: set[str] = set()

    def take(self, conversation: str, history: Sequence[Message], answer: Sequence[Message]) -> None:
        """One request and the model's answer to it. Give a conversation's requests in order."""
        followed = self._open.setdefault(conversation, _Conversation())
        notebook, gap = followed.notebook, gap_between_reliefs(self._trigger, self._budget)
        _label(notebook, history)
        room = max(0, self._trigger - notebook.size)
        if notebook.is_time_to_ask(room, gap):
            transcript = self._planner.transcript(history, self._options)
            questions = judging.questions(transcript, self._budget, self._options, {}, notebook.verdicts, _QUESTIONS)
            followed.rounds.append(list(zip(questions, notebook.open(questions, room, gap), strict=True)))
        _label(notebook, [*history, *answer])

    def end_log(self) -> None:
        """The conversations so far are over, so what they have not used by now was never used."""
        for name, followed in self._open.items():
            followed.notebook.expire(everything=True)
            for used, unused in (pair for asked in followed.rounds for pair in _paired(asked)):
                pair = self._evidence(used), self._evidence(unused)
                if pair[0] != pair[1] and self._seen.isdisjoint(pair):  # a resumed log repeats an earlier one
                    self._seen.update(pair)
                    self._pairs.setdefault(name, []).append(pair)
        self._open.clear()

    def write(self, folder: Path) -> Exported:
        if sum(map(len, self._pairs.values())) < 2:
            raise ReeflineError(
                "these logs give too few questions. A question needs a conversation that nears the trigger "
                f"({self._trigger:,} tokens) and then uses old text again: add longer logs, or lower --window"
            )
        train, held_out, apart = self._split()
        paths = [folder / name for name in FILES]
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            for path, pairs in zip(paths, (train, held_out), strict=True):
                with open(path, "w", encoding="utf-8", newline="\n", opener=_privately) as file:
                    file.writelines(row for pair in pairs for row in _rows(pair))
        except OSError as error:
            raise ReeflineError(f"cannot write to {folder}: {error.strerror}") from error
        return Exported(str(paths[0]), str(paths[1]), 2 * len(train), 2 * len(held_out), len(self._pairs), apart)

    def _split(self) -> tuple[list[Pair], list[Pair], int]:
        """Whole conversations are held out, since the questions of one are much alike."""
        groups = [self._pairs[name] for name in sorted(self._pairs, key=_shuffled)]
        room = HELD_OUT * sum(map(len, groups))
        if len(groups) == 1:
            return groups[0][: -(last := max(1, round(room)))], groups[0][-last:], 0
        apart = set[int]()
        for number, group in enumerate(groups):
            if len(group) <= room:
                apart.add(number)
                room -= len(group)
        apart = apart or {min(range(len(groups)), key=lambda number: len(groups[number]))}
        train = [pair for number, group in enumerate(groups) if number not in apart for pair in group]
        return train, [pair for number in sorted(apart) for pair in groups[number]], len(apart)

    def _evidence(self, question: Question) -> str:
        for pattern in self._patterns:
            texts: dict[str, Any] = {name: pattern.sub(MASK, getattr(question, name)) for name in _TEXTS}
            question = replace(question, **texts)
        return Evidence(question).within(LAYA.evidence_bytes)


def _label(notebook: Notebook, messages: Sequence[Message]) -> None:
    for number in notebook.read_on(messages):
        if notebook.verdicts:
            notebook.settle(number, judging.marks_written(messages[number]))
    notebook.expire()


def _paired(asked: Round) -> Iterator[tuple[Question, Question]]:
    unused = [question for question, verdict in asked if verdict.used is False and question.chance]
    for used in (question for question, verdict in asked if verdict.used and question.chance):
        apart = [max(used.chance / other.chance, other.chance / used.chance) for other in unused]
        if apart and min(apart) <= _ALIKE:
            yield used, unused.pop(apart.index(min(apart)))


def _rows(pair: Pair) -> Iterator[str]:
    for state, label in zip(pair, (KEEP, SHORTEN), strict=True):
        yield json.dumps({"state": state, "questions": {NAME: QUESTION}, "expected": {NAME: label}}) + "\n"


def _shuffled(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
