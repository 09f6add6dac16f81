"""The track record of each judge with each model, and the weight that follows from it.

Each time the agent uses a passage that the judge was asked about, that passage is compared with unused ones that the
rules rated about the same. So a judge gains nothing by repeating what the rules knew, or by giving all one answer.
"""

import hashlib
import math
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from reefline._util.terminal import printable
from reefline.errors import StoreError
from reefline.store.base import Store

VERSION = 1
MEMORY = 1000
"""Comparisons. Older ones fade, so that the weight follows a judge that gets better or worse."""
DECISIVE = 3.0
"""The log of the odds of being right at which the weight reaches 1: 20 to 1."""
TRUSTED_FROM = 0.1
"""The weight from which a relief waits for the judge."""
TRIAL = 200
"""Comparisons, after which a judge that has earned no weight is asked only a little."""

_NAME = f"judge-records:{VERSION}"
_CAUTION = 3.0  # standard errors; the record is looked at after every turn, so luck has many chances
_MOST_RECORDS = 100
_ATTEMPTS = 8
_FRESH_S = 30.0
_CLAIM_S = 3600


class Score(Struct, frozen=True):
    """Sums over comparisons. Stores hold this by field name.

    A comparison's difference is the judge's answer for the passage that was used, less that for the one that was not.
    """

    comparisons: float = 0.0
    won: float = 0.0
    """A tie counts as half."""
    ahead: float = 0.0
    """The sum of the positive differences."""
    behind: float = 0.0
    squares: float = 0.0
    verdicts: int = 0
    """How many answers the judge has given. This does not fade."""

    @classmethod
    def of(cls, differences: Sequence[float], share: float = 1.0) -> "Score":
        """Each difference counts as `share` of a comparison."""
        return cls(
            share * len(differences),
            share * sum((each > 0) + (each == 0) / 2 for each in differences),
            share * sum(each for each in differences if each > 0),
            share * sum(-each for each in differences if each < 0),
            share * sum(each * each for each in differences),
        )

    @property
    def usual_difference(self) -> float:
        """The judge's own scale: 1 if it answers only 0 or 1, and less if its answers lie close together."""
        return self.squares / (self.ahead + self.behind) if self.squares else 1.0

    @property
    def log_odds(self) -> float:
        """Of being right where it tells two passages apart, by the low end of Wilson's interval; never below 0."""
        if self.ahead <= self.behind:
            return 0.0
        right, wrong, square = self.ahead / self.usual_difference, self.behind / self.usual_difference, _CAUTION**2
        doubt = _CAUTION * math.sqrt(right * wrong / (right + wrong) + square / 4)
        share = (right + square / 2 - doubt) / (right + wrong + square)
        return math.log(share / (1 - share)) if share > 0.5 else 0.0

    @property
    def weight(self) -> float:
        """From 0 to 1."""
        return min(self.log_odds / DECISIVE, 1.0)

    @property
    def trusted(self) -> bool:
        return self.weight >= TRUSTED_FROM

    @property
    def on_trial(self) -> bool:
        return not self.trusted and self.comparisons < TRIAL

    def plus(self, newer: "Score") -> "Score":
        kept = min(1.0, max(0.0, MEMORY - newer.comparisons) / max(self.comparisons, 1))
        sums = (old * kept + new for old, new in zip(astuple(self)[:-1], astuple(newer)[:-1], strict=True))
        comparisons, won, ahead, behind, squares = sums
        return Score(comparisons, won, ahead, behind, squares, self.verdicts + newer.verdicts)


class _Entry(Struct):
    judge: str
    model: str
    score: Score


class Standing(Struct):
    """One record, as reports show it."""

    judge: str
    model: str
    verdicts: int
    comparisons: int
    accuracy: float | None
    """The share of comparisons won, with a tie as half. Chance is 0.5."""
    weight: float
    trusted: bool
    summary: str


class Records:
    """One judge's records. Without a store they start from nothing and stay in memory.

    A fault of the store is not raised: the last known score stands, and what is new is written with the next addition.
    """

    def __init__(self, judge: str, store: Store | None) -> None:
        self._judge, self._store = judge, store
        self._stored: list[_Entry] = []
        self._unsaved: dict[str, Score] = {}
        self._unclaimed: list[tuple[str, str, Score]] = []
        self._read_at = -math.inf

    def score(self, model: str) -> Score:
        """As last read or written."""
        known = (each.score for each in self._stored if (each.judge, each.model) == (self._judge, model))
        return next(known, Score()).plus(self._unsaved.get(model, Score()))

    async def refresh(self, max_age_s: float = _FRESH_S) -> None:
        """Take in what other processes have added."""
        if self._store and time.monotonic() - self._read_at >= max_age_s:
            self._read_at = time.monotonic()
            with suppress(StoreError):
                self._stored = _decode(await self._store.values.get(_NAME))

    def add(self, model: str, score: Score, turn: str = "") -> None:
        """Several processes may follow one conversation. Only the first to save a score for a `turn` counts it."""
        if turn and self._store:
            self._unclaimed.append((turn, model, score))
        else:
            self._unsaved[model] = self._unsaved.get(model, Score()).plus(score)

    async def save(self) -> None:
        turns, self._unclaimed = self._unclaimed, []
        for turn, model, score in turns:
            if await self._is_first(turn):
                self.add(model, score)
        news, self._unsaved = self._unsaved, {}
        if news and not await self._write(news):
            for model, score in news.items():
                self.add(model, score)

    async def standings(self) -> list[Standing]:
        await self.save()
        await self.refresh(0)
        models = [*self._unsaved, *(each.model for each in self._stored if each.judge == self._judge)]
        return [_standing(self._judge, model, self.score(model)) for model in dict.fromkeys(models)]

    async def _is_first(self, turn: str) -> bool:
        assert self._store
        name = hashlib.sha256(f"{self._judge} {turn}".encode(errors="replace")).hexdigest()[:32]
        with suppress(StoreError):
            return await self._store.values.increment(f"judge-turn:{name}", _CLAIM_S) == 1
        return True

    async def _write(self, news: dict[str, Score]) -> bool:
        if not self._store:
            self._stored = self._merged(self._stored, news)
            return True
        with suppress(StoreError):
            for _ in range(_ATTEMPTS):
                old = await self._store.values.get(_NAME)
                entries = self._merged(_decode(old), news)
                if await self._store.values.swap(_NAME, old, msgspec.json.encode(entries)):
                    self._stored, self._read_at = entries, time.monotonic()
                    return True
        return False

    def _merged(self, entries: list[_Entry], news: dict[str, Score]) -> list[_Entry]:
        """The record that changed last comes first, and those that have long been idle drop out."""
        scores = {(each.judge, each.model): each.score for each in entries}
        changed = {(self._judge, m): scores.pop((self._judge, m), Score()).plus(new) for m, new in news.items()}
        return [_Entry(*names, score) for names, score in (changed | scores).items()][:_MOST_RECORDS]


async def standings(store: Store) -> list[Standing]:
    """Every judge's record with every model, the most recently changed first. Raises `StoreError`."""
    return [_standing(each.judge, each.model, each.score) for each in _decode(await store.values.get(_NAME))]


def _decode(data: bytes | None) -> list[_Entry]:
    """A damaged value counts as no record: the judges start again, with no weight."""
    with suppress(ValueError):
        return msgspec.json.decode(data or b"[]", type=list[_Entry])
    return []


def _standing(judge: str, model: str, score: Score) -> Standing:
    count = round(score.comparisons)
    accuracy = round(score.won / score.comparisons, 3) if count else None
    who = f"{judge}, with {model or 'an unnamed model'},"
    if score.trusted:
        verdict = f"is trusted: its weight is {score.weight:.2f} of 1, and reliefs wait for it"
    elif score.on_trial:
        verdict = "is on trial: it has almost no weight yet, and no relief waits for it"
    else:
        verdict = "has added little or nothing to the rules: it has almost no weight, and no relief waits for it"
    if accuracy is None:
        evidence = f"It has given {score.verdicts:,} answers, and none could be checked yet"
    else:
        evidence = (
            f"Between two passages that the rules rated alike, it picked the one that the agent went on to use "
            f"{accuracy:.0%} of the time (chance is 50%), in {count:,} comparison{'s' * (count > 1)}"
        )
    summary = printable(f"{who} {verdict}. {evidence}.")
    return Standing(judge, model, score.verdicts, count, accuracy, round(score.weight, 3), score.trusted, summary)
