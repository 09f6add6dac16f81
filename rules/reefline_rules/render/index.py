"""The notes that take the place of folded steps: each chapter's entry, and the lines worth their room."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from reefline_rules.analysis.sizes import clip
from reefline_rules.analysis.tools import Act, file_name
from reefline_rules.analysis.transcript import FRAMING, PlacedBlock, Step, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.plan import Fold, Options, Original
from reefline_rules.ranking.scores import Source
from reefline_rules.render import excerpts, markers
from reefline_rules.render.chapters import MOST_LISTED, chapters

_ENTRY_TOKENS = 90
_VERBS = {Act.WRITE: "you wrote", Act.EDIT: "your edit of"}


@dataclass(slots=True)
class _Draft:
    steps: list[Step] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    keep: list[PlacedBlock] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    tokens: float = 0.0


class Index:
    """A note ends where a user's turn or an unfolded step comes, so that everything stays in the order of time."""

    def __init__(
        self, transcript: Transcript, steps: list[Step], gone: Collection[PlacedBlock], options: Options, size: float
    ):
        """`gone` holds the user's blocks that leave too. The entries alone take about `size`."""
        self._transcript, self._steps, self._gone, self._options = transcript, steps, gone, options
        most = max(1, min(MOST_LISTED, int(size / _ENTRY_TOKENS)))
        folded = {step.number for step in steps}
        self._chapters = {}
        for chapter in chapters(transcript, steps[-1].number, options, most) if steps else ():
            if first := next((step.number for step in chapter.steps if step.number in folded), 0):
                self._chapters[first] = chapter
        self._headings = {number: chapter.heading() for number, chapter in self._chapters.items()}
        self._frame = FRAMING + transcript.cost(f"{markers.NOTE_GOES_ON}\n\n{markers.NOTE_ENDS}")
        self._breaks = {s.number + 1 for s in transcript.steps if s.number not in folded or self._kept(s)}
        self._changes = {
            path: entry.step
            for entry in transcript.entries
            if entry.block.kind is Kind.CALL and entry.call.act in _VERBS and not entry.failed
            for path in entry.call.paths
        }

    def source(self, entry: PlacedBlock) -> Source:
        """A folded block, ready to compete for room."""
        transcript = self._transcript
        opening = transcript.cost(self._title(entry)) + self._frame * (entry.step in self._breaks)
        return Source(entry, transcript.read(entry), transcript.unit(entry), opening)

    def originals(self) -> list[Original]:
        return [original for chapter in self._chapters.values() for original in chapter.originals()]

    def folds(self, sources: Collection[Source] = ()) -> list[Fold]:
        by_step = defaultdict[int, list[Source]](list)
        for source in sources:
            by_step[source.entry.step].append(source)
        drafts: list[_Draft] = []
        for step in self._steps:
            parts, tokens = self._parts(step, by_step)
            if not drafts or drafts[-1].steps[-1].end != step.start or (parts and drafts[-1].keep):
                drafts.append(_Draft())
            draft = drafts[-1]
            draft.steps.append(step)
            draft.parts += parts
            draft.tokens += tokens
            draft.keep += self._kept(step)
            if chapter := self._chapters.get(step.number):
                draft.ids.append(chapter.id)
        return [self._fold(draft, draft is drafts[0]) for draft in drafts]

    def _kept(self, step: Step) -> list[PlacedBlock]:
        return [entry for entry in step.entries if entry.is_users and entry not in self._gone]

    def _parts(self, step: Step, sources: dict[int, list[Source]]) -> tuple[list[str], float]:
        parts: list[str] = []
        tokens = 0.0
        if chapter := self._chapters.get(step.number):
            listing = (source for each in chapter.steps for source in sources.get(each.number, ()) if source.listed)
            parts.append("\n".join([self._headings[step.number], *_mentions(listing)]))
            tokens += self._transcript.cost(parts[-1])
        for source in sources.get(step.number, ()):
            if source.kept:
                title, (body, size) = (
                    self._title(source.entry),
                    excerpts.quote(self._transcript, source, with_names=False),
                )
                parts.append(title + body.removesuffix("\n"))
                tokens += self._transcript.cost(title) + size
        for entry in step.entries if self._gone else ():
            if entry.block.kind is Kind.MEDIA and entry.is_users and entry in self._gone:
                parts.append(markers.medium(excerpts.id_of(entry, self._options)))
                tokens += self._transcript.cost(parts[-1])
        return parts, tokens

    def _title(self, entry: PlacedBlock) -> str:
        call, kind = entry.call, entry.block.kind
        if kind is Kind.PROSE:
            what = "you said"
        elif kind is Kind.RESULT:
            what = f"output of {call.label}"
        else:
            what = f"{_VERBS[call.act]} {call.subject}" if call.act in _VERBS else f"your call to {call.tool}"
        changed = any(self._changes.get(path, 0) > entry.step for path in call.paths)
        return f"--- Step {entry.step}, {what}{' (failed)' * entry.failed}{' (file changed since)' * changed}:\n"

    def _fold(self, draft: _Draft, first: bool) -> Fold:
        note, tokens = "", draft.tokens + sum(entry.block.tokens for entry in draft.keep)
        if draft.parts:
            opening = markers.note_opens(self._options) if first else markers.NOTE_GOES_ON
            ending = markers.USER_FOLLOWS if draft.keep else markers.NOTE_ENDS
            note = "\n".join([opening, *draft.parts, ending])
            tokens += FRAMING + self._transcript.cost(f"{opening}\n{ending}")
        keep, before = tuple(entry.at for entry in draft.keep), sum(step.tokens for step in draft.steps)
        return Fold(draft.steps[0].start, draft.steps[-1].end, note, keep, tuple(draft.ids), before, round(tokens))


def _mentions(sources: Iterable[Source]) -> list[str]:
    """Names from text that is not quoted, by the file or the command that they came from."""
    places = defaultdict[str, list[str]](list)
    for source in sources:
        places[_place(source.entry)] += source.listed
    lines = []
    for place, names in places.items():
        path = next((name for name in names if name == place or name.endswith(f"/{place}")), place)
        rest = ", ".join(name for name in names if name != path)
        lines.append(f"- {path}: {rest}" if rest else f"- {path}")
    return ["Names seen, by where:", *lines] if lines else []


def _place(entry: PlacedBlock) -> str:
    call = entry.call
    if len(call.paths) == 1 and call.act in (Act.READ, Act.VIEW, Act.WRITE, Act.EDIT):
        return clip(file_name(call.paths[0]), 80)
    return f"`{clip(call.subject or call.tool, 32)}`" if entry.block.kind is Kind.RESULT else "your own text"
