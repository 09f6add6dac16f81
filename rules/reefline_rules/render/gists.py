"""What is left of a model's turn that a person answered: its question, its options and the names that it brought in."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

from reefline_rules.analysis.transcript import PlacedBlock, Step, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.ranking.sources import Source
from reefline_rules.render import markers
from reefline_rules.render.writing import Writing

GAP_TOKENS = 3

_SHORT_ANSWER = 40  # tokens
_READ = 20_000  # characters at each end of an enormous turn
_SENTENCE = re.compile(r"\S(?:[^\n]{24,400}?(?:(?:[.!?](?:\*\*)?|:\*\*|\*\*:)(?= )|[。！？])|[^\n]{0,400})")
_CODE = re.compile(r"^ *```.*?(?:^ *```|\Z)", re.MULTILINE | re.DOTALL)
_NAME = re.compile(
    r"`[^`\n]{2,60}`|\*\*[^*\n]{2,60}\*\*|「[^」\n]{2,30}」|(?<=[a-z,] )[A-Z]\w{2,40}|[ァ-ヴー]{4,}"
    r"|(?a:\b\w{0,40}(?:[a-z][A-Z]|\d|\w[_/.]\w)[\w./-]{0,80}\w)"
)
_WORD = re.compile(r"(?a:\w{5,})|\d+|[^\x00-\x7f]{2}")
# What a sentence is worth by how its line opens, and for other things.
_OPENINGS = (
    (re.compile(r"[#*_ ]*(?:\(?(?:\d{1,2}|[A-Ea-e])[.):]|(?:Option|Plan|Approach|Phase|Step) \w{1,2}\b)"), 4.0),
    (re.compile(r"#|\*\*"), 2.0),
    (re.compile(r"[-*•] "), 1.0),
)
_QUESTION, _ENDING, _FIRST, _NEW_NAME, _ECHO = 12.0, 3.0, 2.0, 1.0, 1.0


class _Sentence(NamedTuple):
    worth: float
    tokens: float
    entry: PlacedBlock
    start: int
    end: int


_RANKED = WeakKeyDictionary[Step, list[_Sentence]]()
"""A step's sentences, best first, for as long as a transcript holds the step."""


@dataclass(slots=True, eq=False)
class Gist:
    step: Step
    prose: list[PlacedBlock]
    spans: dict[PlacedBlock, list[tuple[int, int]]] = field(default_factory=dict)

    @classmethod
    def of(cls, step: Step) -> "Gist":
        return cls(step, [e for e in step.entries if e.block.kind is Kind.PROSE and e.block.text.strip()])

    @property
    def tokens(self) -> int:
        """When it is whole."""
        return sum(entry.block.tokens for entry in self.prose)

    @property
    def answer_tokens(self) -> int:
        return sum(entry.block.tokens for entry in self.step.entries if entry.info.human_text)

    @property
    def has_short_answer(self) -> bool:
        """Such an answer cannot be understood without its question."""
        return self.answer_tokens <= _SHORT_ANSWER

    def is_whole(self, entry: PlacedBlock) -> bool:
        return self.spans.get(entry) == [(0, len(entry.block.text))]

    def choose(self, allowance: float) -> float:
        """Keep the sentences of most worth that fit, and return their tokens."""
        if self.tokens <= allowance:
            self.spans = {entry: [(0, len(entry.block.text))] for entry in self.prose}
            return self.tokens
        spent = 0.0
        if (ranked := _RANKED.get(self.step)) is None:
            ranked = _RANKED[self.step] = sorted(self._sentences(), key=lambda s: -s.worth / math.sqrt(s.tokens))
        for each in ranked:
            if spent + each.tokens <= allowance:
                spent += each.tokens
                self.spans.setdefault(each.entry, []).append((each.start, each.end))
        return spent

    def source(self, transcript: Transcript, entry: PlacedBlock) -> Source:
        """One block of the turn, ready to compete for more room. It starts with the lines that are chosen already."""
        split, text, spans = transcript.read(entry), entry.block.text, self.spans.get(entry, [])
        bounds = list(accumulate(split.table["size"].tolist(), initial=0)) if spans else []
        lines = ((bisect_right(bounds, start) - 1, start, end) for start, end in spans)
        kept = {n for n, start, end in lines if not (text[bounds[n] : start] + text[end : bounds[n + 1]]).strip()}
        return Source(entry, split, transcript.unit(entry), kept=kept, gap=GAP_TOKENS)

    def write(self, sources: Mapping[PlacedBlock, Source]) -> Writing:
        """The chosen sentences, with the passages and names that the ranking added."""
        return Writing.of_lines(self._shortened(entry, sources.get(entry)) for entry in self.prose)

    def _sentences(self) -> Iterator[_Sentence]:
        answer = " ".join(entry.block.text[:2000] for entry in self.step.entries if entry.info.human_text)
        echoes, named = set(_WORD.findall(answer.lower())), set[str]()
        asking = 1.0 if self.has_short_answer else 0.25
        for entry in self.prose:
            text, found = entry.block.text, list(_outside_code(entry.block.text))
            for number, (start, end) in enumerate(found):
                sentence, from_end = text[start:end], len(found) - 1 - number if entry is self.prose[-1] else len(found)
                opens_line = not text[max(0, start - 9) : start].rpartition("\n")[2].strip()
                names = set(_NAME.findall(sentence)) - named
                named |= names
                worth = (
                    0.5 + _FIRST * (number == 0) + asking * _ENDING * (from_end == 0) + _NEW_NAME * min(len(names), 4)
                )
                worth += asking * _QUESTION / (1 + from_end) * sentence.rstrip("*_ ").endswith(("?", "？"))
                worth += _ECHO * min(len(echoes.intersection(_WORD.findall(sentence.lower()))), 3)
                worth += next((more for opening, more in _OPENINGS if opens_line and opening.match(sentence)), 0)
                yield _Sentence(worth, entry.block.tokens * len(sentence) / len(text) + GAP_TOKENS, entry, start, end)

    def _shortened(self, entry: PlacedBlock, source: Source | None) -> Writing:
        text, stretches = entry.block.text, source.stretches() if source and (source.kept or source.listed) else []
        ranked = [(each.start, each.end) for each in stretches if each.kept and text[each.start : each.end].strip()]
        spans = sorted([*self.spans.get(entry, ()), *ranked])
        shown = " ".join(text[start:end] for start, end in spans) if stretches else ""
        names = [name for each in stretches for name in each.names if name not in shown]
        writing, at = Writing(), 0
        for start, end in [*spans, (len(text), len(text))]:
            if (omitted := text[at:start]).strip():
                mentioned = [name for name in names if name in omitted]
                names = [name for name in names if name not in omitted]
                edge = omitted[len(omitted.rstrip()) :]
                after = "" if start == len(text) else edge[edge.rfind("\n") :] if "\n" in edge else " "
                if omitted.count("```") % 2:  # or what follows would be taken for code, or code for prose
                    after = "\n```" + "\n" * bool(after)
                writing.say(" " * (at > 0 and text[at - 1] != "\n") + markers.short_gap(mentioned) + after)
                at = start
            writing.quote_span(entry, at, max(at, end))
            at = max(at, end)
        return writing


def _outside_code(text: str) -> Iterator[tuple[int, int]]:
    """The sentences of a text. A few lines from a block of code would say nothing."""
    at = 0
    for start, end in [*(code.span() for code in _CODE.finditer(text)), (len(text), len(text))]:
        for low, high in ((at, min(start, _READ)), (max(at, _READ, len(text) - _READ), start)):
            yield from (found.span() for found in _SENTENCE.finditer(text, low, max(low, high)))
        at = end
