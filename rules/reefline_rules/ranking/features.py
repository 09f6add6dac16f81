"""What the history says about how likely a line or a name is to be used again.

Each feature is a small whole number, which picks a weight from its row in `weights.py`. Fitting and ranking both take
their features from here.
"""

import re
from bisect import bisect
from collections import Counter
from itertools import accumulate, repeat

from reefline_rules.analysis.passages import Form
from reefline_rules.analysis.tools import Act, file_name
from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Kind

Columns = dict[str, list[int]]

_GROUPS = {
    (Kind.RESULT, Act.READ): "file",
    (Kind.RESULT, Act.VIEW): "file",
    (Kind.RESULT, Act.EDIT): "file",
    (Kind.RESULT, Act.WRITE): "file",
    (Kind.CALL, Act.WRITE): "written",
    (Kind.CALL, Act.EDIT): "written",
}
_OTHER_GROUPS = {Kind.RESULT: "output", Kind.CALL: "call", Kind.PROSE: "prose"}
_ACTS = {act: index for index, act in enumerate(Act)}
_FILE_KINDS = re.compile(r"(test|spec\.)|(\.(?:md|txt|rst)$)|(\.(?:json|toml|ya?ml)$)", re.IGNORECASE)
# The bounds between bins.
_SHARES = (0.01, 0.25, 0.5, 0.75, 0.99)
_COPIES = (1.0, 1.2, 1.5, 2.0, 3.0, 5.0, 8.0)
_OWN_COPIES = (0.01, 0.5, 1.0, 1.5, 2.5)
_NEVER = 9


def group(entry: PlacedBlock) -> str:
    return _GROUPS.get((entry.block.kind, entry.call.act)) or _OTHER_GROUPS[entry.block.kind]


def _scale(count: int) -> int:
    """0, 1, 2 to 3, 4 to 7, and so on."""
    return min(count.bit_length(), _NEVER - 1)


class Evidence:
    def __init__(self, transcript: Transcript, entries: list[PlacedBlock]) -> None:
        """`entries` are the results, calls and prose to learn from, in order."""
        self._transcript = transcript
        self._now = len(transcript.steps) - 1
        self._tokens = list(accumulate(step.tokens for step in transcript.steps))
        # The last step at which each file was the subject of a call, was changed, and was spoken of.
        self._touched: dict[str, int] = {}
        self._changed: dict[str, int] = {}
        self._spoken: dict[str, int] = {}
        self._asked_about = set[str]()
        for entry in transcript.entries:
            if entry.info.files:
                is_call = entry.block.kind is Kind.CALL
                files = dict.fromkeys(entry.info.files, entry.step)
                (self._touched if is_call else self._spoken).update(files)
                self._changed.update(files if is_call and entry.call.act in (Act.EDIT, Act.WRITE) else {})
            self._asked_about.update(entry.info.names)
        # How often each name and line stands anywhere, and in what the model wrote itself.
        self._holders, self._uses = Counter[str](), Counter[str]()
        self._copies, self._own_copies = Counter[int](), Counter[int]()
        self._used: dict[str, int] = {}
        for entry, split in zip(entries, transcript.read_all(entries), strict=True):
            self._holders.update(split.names.keys())
            self._copies.update(split.lines)
            if entry.block.kind is not Kind.RESULT:
                self._uses.update(split.names.keys())
                self._own_copies.update(split.lines)
                self._used.update(zip(split.names, repeat(entry.step)))
        self._used_names = set(self._used)

    def is_referenced(self, entry: PlacedBlock) -> bool:
        """Whether later prose, or a person, names the file that this result is about."""
        return any(
            self._spoken.get(file, 0) > entry.step for file in (entry.call_block.info.files if entry.call_block else ())
        )

    def of_block(self, entry: PlacedBlock) -> dict[str, int]:
        kind, files = group(entry), (entry.call_block or entry).info.files
        features = {
            "bias": 0,
            "age": _scale(self._now - entry.step),
            "distance": _scale((self._tokens[-1] - self._tokens[entry.step]) // 2000),
            f"{kind} act": _ACTS[entry.call.act],
        }
        if kind in ("file", "written"):
            for name, steps in (("touched", self._touched), ("changed", self._changed), ("spoken of", self._spoken)):
                last = max((steps[file] for file in files if file in steps), default=None)
                features[f"file {name}"] = _NEVER if last is None else _scale(self._now - last)
            found = _FILE_KINDS.search(file_name(entry.call.paths[0])) if entry.call.paths else None
            features["file form"] = (found and found.lastindex) or 0
        return features

    def of_passages(self, entry: PlacedBlock) -> Columns:
        split = self._transcript.read(entry)
        passages, zeros = split.passages, repeat(0)
        copies, own, used = self._copies.get, self._own_copies.get, self._used_names.intersection
        whose = "read" if entry.block.kind is Kind.RESULT else "own"
        unasked, nothing = self._asked_about.isdisjoint, [0] * len(passages)
        return {
            f"{whose} form": [p.form for p in passages],
            f"{whose} names used": [bisect(_SHARES, len(used(p.names)) / (len(p.names) + 0.001)) for p in passages],
            "copies": [bisect(_COPIES, sum(map(copies, p.lines, zeros)) / (len(p.lines) + 0.01)) for p in passages],
            "own copies": nothing
            if self._own_copies.keys().isdisjoint(split.lines)
            else [bisect(_OWN_COPIES, sum(map(own, p.lines, zeros)) / (len(p.lines) + 0.01)) for p in passages],
            "asked about": nothing if unasked(split.names) else [int(not unasked(p.names)) for p in passages],
        }

    def of_names(self, entry: PlacedBlock, names: list[str], passages: Columns) -> Columns:
        mentions = list(map(self._transcript.read(entry).names.__getitem__, names))
        whose = "read" if entry.block.kind is Kind.RESULT else "own"
        # The last item stands for a call's other arguments, which are in no passage.
        forms, company = [*passages[f"{whose} form"], len(Form)], [*passages[f"{whose} names used"], 0]
        used, now = self._used, self._now
        return {
            f"{group(entry)} shape": [mention.shape for mention in mentions],
            "times": [mention.times.bit_length() for mention in mentions],
            f"{whose} form": [forms[mention.passage] for mention in mentions],
            f"{whose} names used": [company[mention.passage] for mention in mentions],
            "holders": list(map(int.bit_length, map(self._holders.get, names, repeat(0)))),
            "uses": list(map(int.bit_length, map(self._uses.get, names, repeat(0)))),
            "last use": [_scale(now - used[name]) if name in used else _NEVER for name in names],
        }
