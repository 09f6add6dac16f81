"""The rule for formats that no table knows: a fixed header that keeps answering the model's actions marks output.

The evidence is in points: up to two for how surely the model's turns are actions, one if the header speaks of output,
and one if the conversation's opening speaks of tools or commands. The fewer points, the more often it has to recur.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from reefline_rules.analysis.clients.actions import Strength

UNMARKED = "no header"
"""Stands for an answer that is plainly data, where an agent's calls are markup and its output has no header at all."""

# By points: how often a header must be seen, and the share of the user's turns that such headers must open.
_NEEDED = {4: (2, 0.0), 3: (3, 0.5), 2: (5, 0.8)}
_PLAINLY_DATA = 8000  # characters
_LINE = 300

_OF_OUTPUT = re.compile(
    r"output|result|observ|std(?:out|err)|respon|return|exit|\blog|terminal|tool|exec|command|shell|console|sandbox"
    r"|script|environment|\$ |输出|结果|出力|結果",
    re.IGNORECASE,
)
_OF_A_PERSON = re.compile(
    r"user|human|operator|customer|question|query|task|request|feedback|instruction|prompt|answer|review|comment|note"
    r"|reminder|context|environment_details|\b(?:i|my|me|we|please|thanks?|ok|okay|here|now|next|this|that|still)\b",
    re.IGNORECASE,
)
_CONVERSATIONAL = re.compile(r"(?i:\b(?:please|thanks?|can you|could you|don't|let's)\b)|\bI(?:'\w+)? [a-z]|[?？]\s*$")
_OF_ACTING = re.compile(r"\b(?:commands?|actions?|tools?|execut\w+|shell|bash|sandbox|interpreter)\b|工具|命令", re.I)
_SHAPES = (
    re.compile(r"<[\w-]+"),
    re.compile(r'\{\s*"\w+"'),
    re.compile(r"\[[^\W\d]+"),
    re.compile(r"(?:[^\w\s]+ ?)?[^\W\d]+(?: [^\W\d_]+\b)?(?=(?: \S+){0,5}(?:\(.*\))?[:：])"),  # a label
    re.compile(r"[-=#*>$]+ ?[^\W\d]*"),  # a rule or a heading
    re.compile(r"(?=.*\d)(?:\S+ ){4}\S+|(?:\S+ ){2}\S+(?=.{20})"),  # a sentence
)
_LABEL_AT_END = re.compile(r"[^\W\d]+[:：]$")
_NUMBER = re.compile(r"\d[\d.,]*")


class Reply(NamedTuple):
    """What a user's message that follows a turn without native calls shows of its kind."""

    strength: Strength
    """Of the action before it."""
    known: bool
    """Whether a table, or a setting, takes it for output."""
    keys: tuple[str, ...] = ()
    """What its header would have in common with others of its kind."""
    remark: str = ""
    """Its last line, if that reads like something a person would say."""


def read_reply(text: str, strength: Strength) -> Reply:
    head = text[: 2 * _LINE].lstrip()
    line = head.partition("\n")[0][:_LINE].rstrip()
    opening = next(filter(None, (shape.match(head if head[:1] == "{" else line) for shape in _SHAPES)), None)
    ending = _LABEL_AT_END.search(line[-40:])
    keys = [_NUMBER.sub("0", opening[0])] if opening else []
    keys += [f"{line[0] if not line[0].isalnum() else ''}…{ending[0]}"] if ending else []
    if _CONVERSATIONAL.search(line) or _OF_A_PERSON.search(keys[0] if keys else ""):
        keys = []
    is_json = head[:1] in ("{", "[") and text[-9:].rstrip()[-1:] in ("}", "]")
    if strength is Strength.MARKUP and (is_json or len(text) >= _PLAINLY_DATA) and not _CONVERSATIONAL.search(line):
        keys.append(UNMARKED)
    last = text[-_LINE:].rstrip().rpartition("\n")[2]
    remark = last if _CONVERSATIONAL.search(last) and not is_json else ""
    return Reply(strength, False, tuple(key for key in keys if not _OF_A_PERSON.search(key)), remark)


def header_end(text: str) -> int:
    """A learned header is the first line, if that is short."""
    end = text.find("\n", 0, _LINE // 2)
    return len(text) if end < 0 and len(text) < _LINE // 2 else max(end, 0)


def speaks_of_acting(text: str) -> bool:
    return bool(_OF_ACTING.search(text, 0, 50_000))


def learn(replies: Sequence[Reply], opening_speaks_of_acting: bool) -> set[str]:
    """The keys that mark output in this conversation, and the remarks that recur in it and so are the agent's own."""
    groups = defaultdict[str, list[Reply]](list)
    for reply in replies:
        for key in reply.keys:
            groups[key].append(reply)
    unmarked = groups.pop(UNMARKED, ())
    needed = {key: _share(key, group, opening_speaks_of_acting) for key, group in groups.items()}
    shares = {key: share for key, share in needed.items() if share <= 1}
    covered = sum(reply.known or any(key in shares for key in reply.keys) for reply in replies)
    learned = {key for key, share in shares.items() if covered >= share * len(replies)}
    has_headers = any(reply.known for reply in replies) or any(key[0] != "{" for key in learned)
    if len(unmarked) >= 2 and not has_headers:
        learned.add(UNMARKED)
    remarks = Counter(reply.remark for reply in replies if reply.remark and not learned.isdisjoint(reply.keys))
    return learned | {remark for remark, count in remarks.items() if count > 1}


def _share(key: str, group: list[Reply], opening_speaks_of_acting: bool) -> float:
    """The share of the answers that must have a header for this one to count. Over 1 if it cannot."""
    strength = sorted(reply.strength for reply in group)[len(group) // 2]
    points = strength + bool(_OF_OUTPUT.search(key)) + opening_speaks_of_acting
    least, share = _NEEDED.get(points, (0, 2.0))
    remarks = {reply.remark for reply in group if reply.remark}
    return share if len(group) >= least and len(remarks) * 3 <= len(group) else 2.0
