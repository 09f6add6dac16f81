"""Folded steps as they are sent. No turn is invented, so roles alternate and calls pair just as they did.

Folded steps in a row, up to where a person speaks, are a segment. One of its steps may stay as the carrier: its call is
sent unchanged, and the index takes the place of its output. The turn that the person answered stays too, as the carrier
or as its gist. Whatever the user or the operator wrote stays where it was.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, field

from reefline_rules.analysis.pieces import Holds
from reefline_rules.analysis.sizes import clip
from reefline_rules.analysis.transcript import FRAMING, PlacedBlock, Step, Transcript
from reefline_rules.conversation import Address, Kind, Role
from reefline_rules.plan import Fold, Options, Rewrite
from reefline_rules.ranking.sources import Source
from reefline_rules.render import chapters, excerpts, markers
from reefline_rules.render.gists import Gist
from reefline_rules.render.index import Index
from reefline_rules.render.writing import Writing

SHORT_OUTPUT = 25  # tokens, up to which a marker would save nothing
SHORT_LEAD = 300  # characters of output before a person's words that stay, since they say what the words answer


@dataclass(slots=True, eq=False)
class Segment:
    steps: list[Step] = field(default_factory=list)
    staying: list[PlacedBlock] = field(default_factory=list)
    """What is sent in the user's or the system's role, whatever else goes."""
    words: list[PlacedBlock] = field(default_factory=list)
    """A person's words and standing instructions inside results, which only a result may carry."""
    gist: Gist | None = None
    """The last step's turn, if something in the user's role answers it and it is not the carrier."""
    host: PlacedBlock | None = None
    """The carrier's result that holds the index."""
    guests: list[PlacedBlock] = field(default_factory=list)
    """The `words` of other segments, which have no carrier."""

    def attached(self) -> list[PlacedBlock]:
        """Output that shares a block with what stays, and so is shortened where it stands."""
        places, whole = {entry.at for entry in self.staying}, {*self.staying, self.host}
        steps = dict.fromkeys(entry.step for entry in self.staying)
        entries = (entry for number in steps for entry in self.steps[number - self.steps[0].number].entries)
        return [e for e in entries if e.at in places and e.is_output and e not in whole]


class FoldWriter:
    """Writes the segments in order, since only the first marker of each kind explains itself."""

    def __init__(
        self, transcript: Transcript, index: Index, options: Options, offloaded: Collection[PlacedBlock]
    ) -> None:
        self._transcript, self._index, self._options, self._offloaded = transcript, index, options, offloaded
        self._sources: Mapping[PlacedBlock, Source] = {}
        self._explained: set[str] = set()
        self._named: set[str] = set()

    def going_on(self, sources: Mapping[PlacedBlock, Source]) -> "FoldWriter":
        """A writer for the segments that come next, which quotes from these sources. This one stays where it is."""
        writer = copy(self)
        writer._sources, writer._explained, writer._named = sources, set(self._explained), set(self._named)
        return writer

    def fold(self, segment: Segment) -> Fold:
        steps, ids = segment.steps, self._index.ids(segment.steps)
        changes = {entry: self._attached(entry) for entry in segment.attached()}
        kept = {entry.at for entry in segment.staying}
        for entry in segment.staying:
            if entry in self._offloaded:
                changes[entry] = Writing(markers.medium(excerpts.id_of(entry, self._options)))
        note = Writing()
        if segment.host:
            kept |= self._carry(segment, segment.host, changes)
        elif not segment.gist:
            opening = Writing(markers.folded_here(self._options, self._explains("note")))
            note = Writing.of_lines([opening, *self._index.entries(steps, {}, ())])
        self._named.update(() if segment.gist and not segment.host else ids)

        blocks = defaultdict[Address, list[PlacedBlock]](list)
        for number in {segment.host.step if segment.host else steps[-1].number, *(e.step for e in segment.staying)}:
            for entry in self._transcript.steps[number].entries:
                blocks[entry.at] += [entry] if entry.at in kept else []
        changed = {entry.at for entry in changes}
        texts = {at: excerpts.with_pieces(blocks[at], changes) for at in changed & kept}
        turn = self._turn(segment, segment.gist, ids) if segment.gist else None
        if turn and turn[1]:
            texts[turn[0]] = turn[1]
        whole = [pieces[0] for at, pieces in blocks.items() if pieces and at not in texts]
        whole += segment.gist.prose if segment.gist and turn and not turn[1] else []

        tokens = sum(entry.whole.tokens for entry in whole) + note.tokens(self._transcript)
        tokens += sum(FRAMING + writing.tokens(self._transcript) for writing in texts.values())
        order, shown = sorted(texts), Writing()
        for writing in (note, *map(texts.__getitem__, order)):  # as in `Fold.text`
            shown.add(writing).say("\n\n" if writing.text else "")
        places = chapters.sections_of(self._transcript, [run.entry for run in shown.runs])
        return Fold(
            steps[0].start,
            steps[-1].end,
            note.text,
            tuple(sorted({*kept, *(turn[:1] if turn else ())})),
            tuple(ids),
            sum(step.tokens for step in steps),
            round(tokens),
            tuple(Rewrite(at, texts[at].text, bool(turn and at == turn[0])) for at in order),
            tuple((*places[e.at], at, at + size, e.part.start + n) for e, n, size, at in shown.runs if e.at in places),
            tuple(chapters.sections_of(self._transcript, whole).values()),
        )

    def _explains(self, kind: str) -> bool:
        is_first = kind not in self._explained
        self._explained.add(kind)
        return is_first

    def _carry(self, segment: Segment, host: PlacedBlock, changes: dict[PlacedBlock, Writing]) -> set[Address]:
        """Put the index into the host. Return the blocks that its step needs in order to be valid."""
        step = self._transcript.steps[host.step]
        in_place = {entry for entry in segment.words if entry.step == host.step and step is segment.steps[-1]}
        earlier = [self._index.whole(entry) for entry in segment.guests if entry.step < host.step]
        later = [self._index.whole(entry) for entry in segment.guests if entry.step > host.step]
        elsewhere = {*changes, *(segment.gist.prose if segment.gist else ())}
        quotable = (entry for each in segment.steps for entry in each.entries if entry not in elsewhere)
        sources = {entry: self._sources[entry] for entry in quotable if entry in self._sources} if self._sources else {}
        entries = self._index.entries(segment.steps, sources, set(segment.words) - in_place)
        opening = markers.index_opens(self._options) if self._explains("index") else markers.INDEX_GOES_ON
        index = Writing.of_lines([excerpts.after_header(host, opening), *earlier, *entries, *later])
        is_followed = any(e.at == host.at and e.part.start > host.part.start for e in (*in_place, *segment.staying))
        if host in in_place or host in segment.staying:
            index.end_line().say(markers.INDEX_ENDS + "\n").quote_span(host, host.part.header)
        elif is_followed:
            index.end_line().say(markers.INDEX_ENDS)
        changes[host] = index
        needed = [e for e in step.entries if e.role is Role.MODEL or e.is_native or e.at == host.at]
        staying = {host, *in_place, *segment.staying, *changes}
        for entry in (e for e in needed if e not in staying and e.block.kind in (Kind.RESULT, Kind.MEDIA)):
            if entry.part.start or entry.part.holds is Holds.ATTACHMENT:
                changes[entry] = Writing()
            elif entry.block.tokens > SHORT_OUTPUT and not entry.block.sealed:
                changes[entry] = Writing(self._folded(entry))
        return {entry.at for entry in needed}

    def _folded(self, entry: PlacedBlock) -> str:
        return markers.folded(self._index.chapter_of(self._transcript.steps[entry.step]).id)

    def _attached(self, entry: PlacedBlock) -> Writing:
        source = self._sources.get(entry)
        if source and source.kept:
            source.kept |= {0, source.split.count - 1}  # they hold the tags that say what it is
            source.chosen = None
            return Writing(self._folded(entry) + "\n").add(excerpts.quoted(self._transcript, source))
        if entry.is_routine:
            return Writing(markers.short_gap())
        if entry.block.tokens <= SHORT_OUTPUT:
            return Writing().quote_span(entry)
        return excerpts.after_header(entry, self._folded(entry))

    def _turn(self, segment: Segment, gist: Gist, ids: list[str]) -> tuple[Address, Writing | None]:
        """Where the answered turn is sent, and its text. None if it goes as it came."""
        step, writing = gist.step, gist.write(self._sources)
        at = gist.prose[-1].at if gist.prose else Address(step.start, 0)
        calls = step.calls
        is_cut = not all(map(gist.is_whole, gist.prose))
        folded = ""
        if not segment.host and (calls or len(segment.steps) > 1):
            changed = self._index.changed(segment.steps)
            folded = chapters.span(segment.steps).lower() + (f", which changed {changed}" if changed else "")
        unnamed = [id for id in ids if id not in self._named] if folded or is_cut or not gist.prose else []
        self._named.update(unnamed)
        if folded or unnamed or (is_cut and "turn" not in self._explained):
            marker = markers.turn_shortened(folded, unnamed, self._explains("turn"), self._options)
            writing = Writing.of_lines([Writing(marker), writing])
        if calls:
            made = f"{clip(calls[-1].call.label, 80)}{chapters.outcome(calls[-1])}"
            writing.end_line().say(f"[Reefline folded your call here: {made}]")
        turn = [entry for entry in step.entries if entry.role is Role.MODEL]
        if len(turn) == 1 and writing.text == turn[0].whole.text and gist.prose:
            return at, None
        return at, writing if writing.text else Writing(markers.short_gap())
