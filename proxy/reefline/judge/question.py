"""The one question that the judge is asked, and the evidence that goes with it."""

from functools import lru_cache

from reefline._util.redact import redact
from reefline_rules.judging import Question

# Laya follows descriptions better than labels, and silently cuts an option at 48 tokens and the whole at 192. These
# fit even at one token a byte.
NAME = "still_used"
KEEP, SHORTEN = "A", "B"
QUESTION = {
    "type": "choice",
    "instructions": "Will the next work on the task use this passage?",
    "criteria": {KEEP: "the work will quote or edit it", SHORTEN: "the work has moved on from it"},
}
READINESS = "Task: fix the test\nLatest: reading a.py\nFrom: ls\nPassage: a.py"

# Each part's label and its share of the room. What a short part leaves goes to the others.
_SHARES = {"Task": 3, "Latest": 3, "From": 1, "Passage": 6}
_MOST_READ = 6_000  # characters of a part; this bounds the time spent on redaction
_GAP = b" [...] "


class Evidence:
    """A question's text, redacted before anything is cut, so that no cut can disguise a secret."""

    def __init__(self, question: Question) -> None:
        shared = map(_cleaned, (question.task, question.latest, question.call))
        self._parts = dict(zip(_SHARES, (*shared, _passage(question)), strict=True))

    def within(self, size: int) -> str:
        """At most `size` bytes of UTF-8, with every cut marked."""
        room, shares = size - sum(len(f"{label}: \n") for label in _SHARES), sum(_SHARES.values())
        fitted = {}
        for label in sorted(_SHARES, key=lambda label: len(self._parts[label]) / _SHARES[label]):
            fitted[label] = _clipped(self._parts[label], room * _SHARES[label] // shares)
            room -= len(fitted[label])
            shares -= _SHARES[label]
        return "\n".join(f"{label}: {fitted[label].decode(errors='ignore')}" for label in _SHARES)


def _passage(question: Question) -> bytes:
    """The passage is redacted with the text around it, and that text is then taken off again."""
    if len(question.passage) > _MOST_READ:
        return _cleaned(question.before + question.passage)
    text = redact(question.before + question.passage + question.after)
    text = text[_in_common(text, redact(question.before)) :]
    return _tidied(text[: len(text) - _in_common(text[::-1], redact(question.after)[::-1])])


def _in_common(one: str, other: str) -> int:
    """How many characters they share at the start."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


@lru_cache(maxsize=16)
def _cleaned(text: str) -> bytes:
    cleaned = redact(text[:_MOST_READ])
    if len(text) > _MOST_READ:
        cleaned = cleaned[:-400] + _GAP.decode()  # a secret that the limit split is no longer recognisable
    return _tidied(cleaned)


def _tidied(text: str) -> bytes:
    """UTF-8, without lone surrogates (which Laya refuses), indentation or blank lines."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n".join(filter(None, lines)).encode(errors="replace")


def _clipped(text: bytes, size: int) -> bytes:
    if len(text) <= size:
        return text
    tail = (size - len(_GAP)) // 3
    return text[: size - len(_GAP) - tail] + _GAP + text[len(text) - tail :]
