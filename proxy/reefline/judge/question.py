"""The one question that the judge is asked, and the evidence that goes with it."""

from reefline._util.redact import redact
from reefline_rules.plan import Candidate

# Laya follows descriptions better than labels, and silently cuts an option at 48 tokens and the whole at 192. These
# fit even at one token a byte.
KEEP, SHORTEN = "A", "B"
QUESTION = {
    "type": "choice",
    "instructions": "Does the later work on the task use this tool output?",
    "criteria": {KEEP: "the work still uses details from it", SHORTEN: "the work has moved on from it"},
}
READINESS = "Task: fix the test\nCall: ls\nOutput: a.py\nLater: reading a.py"

# Each part's label and its share of the room. What a short part leaves goes to the others.
_PARTS = {"task": ("Task", 3), "call": ("Call", 2), "excerpt": ("Output", 5), "after": ("Later", 3)}
_MOST_READ = 6_000  # characters of a part; this bounds the time spent on redaction
_GAP = b" [...] "


class Evidence:
    """A candidate's text, redacted before anything is cut, so that no cut can disguise a secret."""

    def __init__(self, candidate: Candidate) -> None:
        self._parts = {name: _cleaned(getattr(candidate, name)) for name in _PARTS}

    def within(self, size: int) -> str:
        """At most `size` bytes of UTF-8, with every cut marked."""
        room = size - sum(len(f"{label}: \n") for label, _ in _PARTS.values())
        shares = sum(share for _, share in _PARTS.values())
        fitted = {}
        for name in sorted(_PARTS, key=lambda name: len(self._parts[name]) / _PARTS[name][1]):
            share = _PARTS[name][1]
            fitted[name] = _clipped(self._parts[name], room * share // shares)
            room -= len(fitted[name])
            shares -= share
        return "\n".join(f"{label}: {fitted[name].decode(errors='ignore')}" for name, (label, _) in _PARTS.items())


def _cleaned(text: str) -> bytes:
    """Redacted UTF-8, without lone surrogates (which Laya refuses), indentation or blank lines."""
    cleaned = redact(text[:_MOST_READ])
    if len(text) > _MOST_READ:
        cleaned = cleaned[:-400] + _GAP.decode()  # a secret that the limit split is no longer recognisable
    lines = (" ".join(line.split()) for line in cleaned.splitlines())
    return "\n".join(filter(None, lines)).encode(errors="replace")


def _clipped(text: bytes, size: int) -> bytes:
    if len(text) <= size:
        return text
    tail = (size - len(_GAP)) // 3
    return text[: size - len(_GAP) - tail] + _GAP + text[len(text) - tail :]
