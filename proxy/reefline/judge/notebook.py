"""The verdicts on one conversation: when to ask, what the answers mean for a plan, and how they turned out."""

import math
from array import array
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from reefline.judge.record import Score
from reefline_rules import judging
from reefline_rules.conversation import Kind, Message, Role
from reefline_rules.judging import Question
from reefline_rules.plan import Budget
from reefline_rules.ranking.runs import RunKey

# Shares of the gap, which is how much a history grows from one relief to the next.
_ASK_WITHIN = 0.5  # of the trigger
_ASK_EVERY = 0.15
_REACH = 1.5  # how far past the next relief a question looks; the relief after that may come late
_STILL_AHEAD = 0.75  # a verdict that looks less far past a relief is stale
_LEAST_GAP = 4000  # tokens
_MOST_LEAN = 2.0  # times the log of the judge's odds of being right


@dataclass(slots=True, eq=False)
class Verdict:
    key: RunKey
    marks: Sequence[int] = ()
    chance: float = 0.0
    """The rules' own answer."""
    depth: int = 0
    """How many messages the history had when this was asked."""
    until: int = 0
    """The size of the history, in tokens, up to which a use counts."""
    keep: float | None = None
    """The judge's answer, once it has come."""
    unanswerable: bool = False
    used: bool | None = None
    """What hindsight says, once it is known."""

    @property
    def is_wanted(self) -> bool:
        return self.keep is None and self.used is None and not self.unanswerable


class Notebook:
    def __init__(self) -> None:
        self.verdicts: dict[RunKey, Verdict] = {}
        """Those that hindsight has not settled yet."""
        self._depth = self._tokens = 0  # read so far, which is up to the model's last message
        self._last_read: int | None = None
        self.size = 0
        """Of the whole history, in tokens."""
        self._length = 0
        self._asked_at = -math.inf

    def read_on(self, messages: Sequence[Message]) -> list[int]:
        """Take in the history, and give the numbers of the model's messages that are new.

        Clients rewrite what follows the model's last message, so that part is read again each time. After a rewind or
        a fork nothing counts as new, and the verdicts stay, since they name their passages by content.
        """
        goes_on = 0 < self._depth <= len(messages) and _fingerprint(messages[self._depth - 1]) == self._last_read
        if not goes_on:
            self._depth = self._tokens = 0
        new, self.size, self._length = [], self._tokens, len(messages)
        for number in range(self._depth, len(messages)):
            self.size += sum(block.tokens for block in messages[number].blocks)
            if messages[number].role is Role.MODEL:
                self._depth, self._tokens = number + 1, self.size
                new.append(number)
        self._last_read = _fingerprint(messages[self._depth - 1]) if self._depth else None
        return new if goes_on else []

    def settle(self, number: int, written: set[int]) -> Score:
        """Label the verdicts on what the model used in message `number`, and score the judge on them."""
        used = [v for v in self.verdicts.values() if v.depth <= number and not written.isdisjoint(v.marks)]
        for verdict in used:
            self._close(verdict, used=True)
        answered = [verdict for verdict in used if verdict.keep is not None]
        others = [verdict for verdict in self.verdicts.values() if verdict.keep is not None] if answered else []
        pairs = list(_rated_alike(answered, others))
        # One turn that uses many passages, as when it rewrites a file, is less evidence than as many separate turns.
        share = math.sqrt(0.5 / max(len(pairs), 1))
        return Score.of([(hit.keep or 0) - (other.keep or 0) for hit, other in pairs], share)

    def expire(self, everything: bool = False) -> None:
        """Label as unused the verdicts whose stretch of the conversation has passed."""
        for verdict in [v for v in self.verdicts.values() if everything or v.until <= self._tokens]:
            self._close(verdict, used=False)

    def is_time_to_ask(self, room: int, gap: int) -> bool:
        """`room` is what is left under the trigger."""
        gap = max(gap, _LEAST_GAP)
        return room <= gap * _ASK_WITHIN and abs(self.size - self._asked_at) >= gap * _ASK_EVERY

    def current(self, room: int, gap: int) -> dict[RunKey, Verdict]:
        """The verdicts that will still hold at a relief after `room` more tokens."""
        least = self.size + room + max(gap, _LEAST_GAP) * _STILL_AHEAD
        return {key: verdict for key, verdict in self.verdicts.items() if verdict.until >= least}

    def open(self, questions: Sequence[Question], room: int, gap: int) -> list[Verdict]:
        """A verdict for each question. It is about the stretch from now until past the relief after the next one."""
        self._asked_at, opened = self.size, []
        for question in questions:
            verdict = self.verdicts.get(question.key)
            if not (verdict and verdict.is_wanted):  # an answer that is on its way is not thrown away
                verdict = self.verdicts[question.key] = Verdict(question.key)
            verdict.marks, verdict.chance, verdict.depth = array("I", question.marks), question.chance, self._length
            verdict.until = self.size + room + round(max(gap, _LEAST_GAP) * _REACH)
            opened.append(verdict)
        return opened

    def _close(self, verdict: Verdict, used: bool) -> None:
        verdict.used = used
        del self.verdicts[verdict.key]


def gap_between_reliefs(trigger: int, budget: Budget) -> int:
    """Roughly. With a `room`, a relief ends at what must stay plus that room, which may be well below the target."""
    return trigger - min(budget.target, 2 * (budget.room or budget.target))


def written_in(messages: Sequence[Message], numbers: Sequence[int]) -> dict[int, set[int]]:
    return {number: judging.marks_written(messages[number]) for number in numbers}


def leans(verdicts: Sequence[Verdict], score: Score) -> dict[RunKey, float]:
    """What to add to the log of each run's worth.

    The expected uses of all the judged runs together stay as the rules had them. So a judge can only move worth from
    one run to another, and it makes no difference whether it likes to say yes or no.
    """
    answers = [(verdict, verdict.keep) for verdict in verdicts if verdict.keep is not None]
    if not (answers and score.weight):
        return {}
    centre = fmean(keep for _, keep in answers)
    raw = {
        verdict.key: score.log_odds * min(max((keep - centre) / score.usual_difference, -_MOST_LEAN), _MOST_LEAN)
        for verdict, keep in answers
    }
    chances = [verdict.chance + 1e-9 for verdict, _ in answers]
    excess = math.log(fmean([math.exp(raw[verdict.key]) for verdict, _ in answers], chances))
    return {key: lean - excess for key, lean in raw.items()}


def _rated_alike(used: Sequence[Verdict], unused: Sequence[Verdict]) -> Iterator[tuple[Verdict, Verdict]]:
    """Pair each used verdict with the unused ones of the same round that the rules rated next below and above."""
    rounds = defaultdict[int, list[Verdict]](list)
    for verdict in sorted(unused, key=lambda verdict: verdict.chance):
        rounds[verdict.depth].append(verdict)
    for verdict in used:
        others = rounds[verdict.depth]
        place = bisect(others, verdict.chance, key=lambda other: other.chance)
        if 0 < place < len(others):
            yield from ((verdict, other) for other in others[place - 1 : place + 1])


def _fingerprint(message: Message) -> int:
    return hash(tuple(block.text for block in message.blocks if block.kind is not Kind.THINKING))
