"""The index of folded steps: an entry for each chapter that they lie in, and the lines worth their room."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from reefline_rules.analysis.sizes import clip
from reefline_rules.analysis.tools import FILE_ACTS, Act, file_name
from reefline_rules.analysis.transcript import PlacedBlock, Step, Transcript
from reefline_rules.conversation import Kind, Role
from reefline_rules.plan import Options, Original
from reefline_rules.ranking.sources import Source
from reefline_rules.render import chapters, excerpts, markers
from reefline_rules.render.chapters import Chapter
from reefline_rules.render.writing import Writing

_ENTRY_TOKENS = 90
_VERBS = {Act.WRITE: "you wrote", Act.EDIT: "your edit of"}
_GAP = markers.short_gap() + "\n"
_TITLE = "Step 10, output of Read (file changed since):\n```\n```\n"  # a typical one, less its subject


class Index:
    """It says nothing of a step anywhere but in that step's own place, so that all stays in the order of time."""

    def __init__(self, transcript: Transcript, steps: list[Step], options: Options, size: float) -> None:
        """The entries alone take about `size`."""
        self._transcript = transcript
        most = max(1, min(chapters.MOST_LISTED, int(size / _ENTRY_TOKENS)))
        self._chapters = chapters.chapters(transcript, steps[-1].number, options, most) if steps else []
        self._firsts = [chapter.steps[0].number for chapter in self._chapters]
        self._cited = dict.fromkeys(map(self.chapter_of, steps))
        self._headings: dict[tuple[int, int], list[str]] = {}
        self._changes = defaultdict[str, list[PlacedBlock]](list)
        for entry in [call for step in transcript.steps for call in step.calls if call.call.changes]:
            for path in chapters.changed_by(entry):
                self._changes[path].append(entry)
        folded = {step.number for step in steps}
        lasts = ((path, [e.step for e in edits if e.step in folded]) for path, edits in self._changes.items())
        self._last_changes = {path: numbers[-1] for path, numbers in lasts if numbers}
        self._named: dict[str, str] = {}
        self.evidence_reach = 0
        """How many messages hold the evidence for what it has said."""

    def name_changed_files(self, room: float) -> float:
        """Name every file that the folded steps changed, newest first and as far as the room goes. Return the cost."""
        paths = sorted(self._last_changes, key=lambda path: -self._last_changes[path])
        for shorten in (chapters.path_label, file_name):
            names = [clip(shorten(path), 100) for path in paths]
            if (cost := self._transcript.cost(", ".join(names)) + len(names)) <= room:
                break
        count = len(names) if cost <= room else int(len(names) * max(room, 0) / max(cost, 1))
        self._named = dict(zip(paths[:count], names, strict=False))
        return min(cost, max(room, 0))

    def chapter_of(self, step: Step) -> Chapter:
        return self._chapters[bisect_right(self._firsts, step.number) - 1]

    def ids(self, steps: list[Step]) -> list[str]:
        """Of the chapters that some steps in a row lie in."""
        return [chapter.id for chapter, _ in self._by_chapter(steps)]

    def originals(self) -> list[Original]:
        return [original for chapter in self._cited for original in chapter.originals()]

    def source(self, entry: PlacedBlock) -> Source:
        """A folded block, ready to compete for room."""
        transcript = self._transcript
        opening = transcript.cost(_TITLE) + transcript.cost(entry.call.subject)
        return Source(entry, transcript.read(entry), transcript.unit(entry), opening, gap=transcript.cost(_GAP))

    def changed(self, steps: list[Step]) -> str:
        """The files that these steps were the last to change."""
        first, last = steps[0].number, steps[-1].number
        paths = dict.fromkeys(path for step in steps for entry in step.calls for path in entry.call.changes)
        mine = [path for path in paths if first <= self._last_changes.get(path, 0) <= last]
        names = [self._named[path] for path in mine if path in self._named]
        return chapters.some(names, len(mine)) if names else f"{len(mine)} files" if mine else ""

    def entries(
        self, steps: list[Step], sources: Mapping[PlacedBlock, Source], words: Collection[PlacedBlock]
    ) -> list[Writing]:
        """The index of some steps in a row. The pieces in `words` are quoted whole."""
        parts: list[Writing] = []
        for chapter, run in self._by_chapter(steps):
            entries = [entry for step in run for entry in step.entries] if sources or words else []
            lines = self._heading(chapter, run)
            listing = (source for entry in entries if (source := sources.get(entry)) and source.listed)
            parts.append(Writing("\n".join([*lines, *_mentions(listing, " ".join(lines))])))
            for entry in entries:
                if entry in words:
                    parts.append(self.whole(entry))
                elif (source := sources.get(entry)) and source.kept:
                    parts += self._quote(entry, excerpts.quoted(self._transcript, source))
        return parts

    def whole(self, entry: PlacedBlock) -> Writing:
        [quote] = self._quote(entry, Writing().quote_span(entry))
        return quote

    def _by_chapter(self, steps: list[Step]) -> Iterator[tuple[Chapter, list[Step]]]:
        at = 0
        while at < len(steps):
            chapter = self.chapter_of(steps[at])
            end = chapter.steps[-1].number + 1 - steps[0].number
            yield chapter, steps[at:end]
            at = end

    def _heading(self, chapter: Chapter, run: list[Step]) -> list[str]:
        """An index is written twice, first to learn how much room it leaves for quotes."""
        if (key := (run[0].number, run[-1].number)) not in self._headings:
            summary = chapters.summary([call for step in run for call in step.calls], self.changed(run))
            self._headings[key] = [f"## {chapters.span(run)} ({chapter.id})", *summary]
        return self._headings[key]

    def _quote(self, entry: PlacedBlock, body: Writing) -> list[Writing]:
        if change := self._next_change(entry):
            self.evidence_reach = max(self.evidence_reach, self._transcript.reach_of(change))
        if entry.role is Role.MODEL and entry.block.kind is not Kind.RESULT and "\n" not in body.text[:-1]:
            return [Writing(self._title(entry) + " ").add(body)] if body.runs else []
        return [Writing(self._title(entry) + "\n").add(excerpts.fenced(body))] if body.runs else []

    def _next_change(self, entry: PlacedBlock) -> PlacedBlock | None:
        """The first later call that changed a file which this block is about. As for facts, not in the newest step."""
        histories = [self._changes[path] for path in entry.call.paths if path in self._changes]
        places = [bisect_left(edits, entry.step + 1, key=lambda edit: edit.step) for edits in histories]
        later = [edits[place : place + 1] for edits, place in zip(histories, places, strict=True)]
        first = min((edit for edits in later for edit in edits), key=lambda edit: edit.step, default=None)
        return first if first and self._transcript.reach_of(first) <= self._transcript.steps[-1].start else None

    def _title(self, entry: PlacedBlock) -> str:
        call, kind = entry.call, entry.block.kind
        if kind is Kind.PROSE:
            what = "you said"
        elif kind is Kind.RESULT:
            what = f"{'output' if entry.is_output else 'result'} of {call.label}" if entry.block.call_id else "attached"
        else:
            what = f"{_VERBS[call.act]} {call.subject}" if call.act in _VERBS else f"your call to {call.tool}"
        changed = " (file changed since)" if self._next_change(entry) else ""
        return f"Step {entry.step}, {what}{chapters.outcome(entry)}{changed}:"


def _mentions(sources: Iterable[Source], heading: str) -> list[str]:
    """Names from text that is not quoted, by the file or the command that they came from."""
    places = defaultdict[str, list[str]](list)
    for source in sources:
        places[_place(source.entry)] += [name for name in source.listed if name not in heading]
    lines, files = [], []
    for place, names in places.items():
        path = next((name for name in names if name == place or name.endswith(f"/{place}")), place)
        if rest := ", ".join(name for name in names if name != path):
            lines.append(f"- {path}: {rest}")
        elif names:
            files.append(path)
    lines += [f"- other files: {', '.join(files)}"] if files else []
    return ["Names seen, by where:", *lines] if lines else []


def _place(entry: PlacedBlock) -> str:
    call = entry.call
    if len(call.paths) == 1 and call.act in FILE_ACTS:
        return clip(file_name(call.paths[0]), 80)
    return f"`{clip(call.subject or call.tool, 32)}`" if entry.block.kind is Kind.RESULT else "your own text"
