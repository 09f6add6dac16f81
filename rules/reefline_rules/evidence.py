"""What the history says about how likely a line or a name is to be used again.

Each feature is a small whole number, which picks a weight from its row in `weights.py`. Fitting and ranking both take
their features from here.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import accumulate, repeat

from reefline_rules.conversation import Kind
from reefline_rules.history import Entry, History
from reefline_rules.passages import Form
from reefline_rules.tools import Act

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
_HEATS = (0.001, 0.03, 0.1, 0.25, 0.5, 1.0, 2.0)
_COPIES = (1.0, 1.4, 2.0, 3.0, 5.0)
_HALF_LIFE = 12  # steps, after which a name that the model used counts half
_NEVER = 9


def group(entry: Entry) -> str:
    return _GROUPS.get((entry.block.kind, entry.call.act)) or _OTHER_GROUPS[entry.block.kind]


def _scale(count: int) -> int:
    """0, 1, 2 to 3, 4 to 7, and so on."""
    return min(count.bit_length(), _NEVER - 1)


class Evidence:
    def __init__(self, history: History, entries: list[Entry]) -> None:
        """`entries` are the results, calls and prose to learn from, in order."""
        self._history = history
        self._now = len(history.steps) - 1
        self._tokens = list(accumulate(step.tokens for step in history.steps))
        self._requests = list(accumulate(step.human for step in history.steps))
        self._calls = Counter[bytes]()
        self._touched, self._changed, self._spoken = (defaultdict[str, list[int]](list) for _ in range(3))
        self._holders, self._users, self._copies = Counter[str](), Counter[str](), Counter[int]()
        self._used: dict[str, int] = {}
        self._removed: dict[int, int] = {}
        self._written: dict[int, int] = {}
        for entry in history.entries[-4 * len(entries) :]:
            self._note_files(entry)
        for entry, reading in zip(entries, history.read_all(entries), strict=True):
            self._holders.update(reading.names.keys())
            self._copies.update(reading.lines)
            if entry.block.kind is not Kind.RESULT:
                self._users.update(reading.names.keys())
                self._used.update(zip(reading.names, repeat(entry.step)))
                self._removed.update(zip(reading.removed, repeat(entry.step)))
                self._written.update(zip(reading.lines, repeat(entry.step)))
        # A name that stands in many places says little about any one of them.
        self._heat = {
            name: _HALF_LIFE / (_HALF_LIFE + self._now - step) * 2 / (1 + self._holders[name])
            for name, step in self._used.items()
        }

    def _note_files(self, entry: Entry) -> None:
        is_call = entry.block.kind is Kind.CALL
        self._calls[entry.call.signature] += is_call
        for file in entry.gist.files:
            (self._touched if is_call else self._spoken)[file].append(entry.step)
            if is_call and entry.call.act in (Act.EDIT, Act.WRITE):
                self._changed[file].append(entry.step)

    def is_referenced(self, entry: Entry) -> bool:
        """Whether later prose, or a person, names the file that this result is about."""
        files = entry.asker.gist.files if entry.asker else ()
        return any(self._spoken[file][-1] > entry.step for file in files if file in self._spoken)

    def of_block(self, entry: Entry) -> dict[str, int]:
        kind, files = group(entry), (entry.asker or entry).gist.files
        features = {
            "bias": 0,
            "age": _scale(self._now - entry.step),
            "distance": _scale((self._tokens[-1] - self._tokens[entry.step]) // 2000),
            "requests since": min(self._requests[-1] - self._requests[max(0, entry.step - 1)], 3),
            f"{kind} act": _ACTS[entry.call.act],
            f"{kind} age": _scale((self._now - entry.step) // 4),
            f"{kind} size": _scale(len(entry.block.text) // 500),
            f"{kind} repeats": _scale(self._calls[entry.call.signature]),
            f"{kind} failed": int(entry.failed),
        }
        if kind in ("file", "written"):
            for name, seen in (("touched", self._touched), ("changed", self._changed), ("spoken of", self._spoken)):
                steps = max((seen[file] for file in files if file in seen), key=lambda s: (s[-1], len(s)), default=[])
                features[f"{name} ago"] = _scale(self._now - steps[-1]) if steps else _NEVER
                features[f"{name} since"] = _scale(len(steps) - bisect(steps, entry.step))
        return features

    def of_passages(self, entry: Entry) -> Columns:
        reading = self._history.read(entry)
        passages, count = reading.passages, len(reading.passages)
        heat, copies, zeros = self._heat.get, self._copies.__getitem__, repeat(0.0)
        heats = [sum(map(heat, passage.names, zeros)) for passage in passages]
        sums = [0.0, 0.0, 0.0, 0.0, *accumulate(heats + [0.0] * 3)]
        whose = "read" if entry.block.kind is Kind.RESULT else "own"
        removed, quoted = self._later(reading.lines, self._removed, entry), set[int]()
        if whose == "read":
            quoted = self._later(reading.lines, self._written, entry)
        return {
            f"{whose} form": [passage.form for passage in passages],
            f"{whose} heat": [bisect(_HEATS, value) for value in heats],
            f"{whose} heat near": [
                bisect(_HEATS, (high - low - own) / 3) for low, high, own in zip(sums, sums[7:], heats, strict=False)
            ],
            f"{whose} copies": [bisect(_COPIES, sum(map(copies, p.lines)) / (len(p.lines) + 0.01)) for p in passages],
            "place": [*(_PLACES[: count - 1]), *repeat(_PLACES[-1], count - 1 - len(_PLACES)), _PLACES[-1] + 1][:count],
            "replaced": [min(len(removed.intersection(p.lines)), 3) for p in passages] if removed else [0] * count,
            "from an edit": _distances(
                [not (quoted.isdisjoint(p.lines) and removed.isdisjoint(p.lines)) for p in passages]
            )
            if quoted or removed
            else [_NEVER] * count,
        }

    def of_names(self, entry: Entry, names: list[str], passages: Columns) -> Columns:
        reading = self._history.read(entry)
        mentions = [reading.names[name] for name in names]
        whose = "read" if entry.block.kind is Kind.RESULT else "own"
        # The last item stands for a call's other arguments, which are in no passage.
        forms, heats = [*passages[f"{whose} form"], len(Form)], [*passages[f"{whose} heat near"], 0]
        used, now = self._used, self._now
        return {
            f"{group(entry)} shape": [mention.shape for mention in mentions],
            "times": [mention.times.bit_length() for mention in mentions],
            f"{whose} form": [forms[mention.passage] for mention in mentions],
            f"{whose} heat near": [heats[mention.passage] for mention in mentions],
            "holders": [self._holders[name].bit_length() for name in names],
            "uses": [self._users.get(name, 0).bit_length() for name in names],
            "used ago": [_scale(now - used[name]) if name in used else _NEVER for name in names],
        }

    @staticmethod
    def _later(lines: Collection[int], steps: dict[int, int], entry: Entry) -> set[int]:
        return {line for line in steps.keys() & lines if steps[line] > entry.step}


_PLACES = [_scale(index) for index in range(17)]


def _distances(marked: list[bool]) -> list[int]:
    """How far each passage is from the nearest marked one."""
    places = [-(1 << 30), *(index for index, mark in enumerate(marked) if mark), 1 << 30]
    afters = (bisect(places, index) for index in range(len(marked)))
    return [_scale(min(index - places[after - 1], places[after] - index)) for index, after in enumerate(afters)]
