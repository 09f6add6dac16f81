"""Kept passages as text: verbatim, in order, and with every gap marked."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reefline_rules.analysis.transcript import FRAMING, PlacedBlock, Transcript
from reefline_rules.conversation import Address, Kind
from reefline_rules.plan import Cut, Options, Original
from reefline_rules.ranking.sources import Source, Stretch
from reefline_rules.render import markers
from reefline_rules.render.writing import Writing

TYPICAL_GAP = markers.gap("lines 10-20") + "\n"
_BACKTICKS = re.compile(r"```+")


class Shortened(NamedTuple):
    """What takes the place of one entry."""

    writing: Writing
    tokens: int
    reason: str


def id_of(entry: PlacedBlock, options: Options) -> str:
    return markers.make_id(options, entry.info.whole_digest)


def original(entry: PlacedBlock, options: Options) -> Original:
    block = entry.whole
    if block.kind is Kind.MEDIA:
        return Original(id_of(entry, options), "media", lambda: "an image or document", lambda: block.text)
    return Original(id_of(entry, options), "result", lambda: entry.call.label, lambda: block.text)


def after_header(entry: PlacedBlock, marker: str) -> Writing:
    """A marker in the place of output. A header stays before it, since that is what tells output from a person."""
    return Writing().quote_span(entry, 0, entry.part.header).end_line().say(marker)


def marked(transcript: Transcript, entry: PlacedBlock, reason: str, options: Options) -> Shortened:
    """A medium, or a result that a fact has made needless, as a marker alone."""
    id = id_of(entry, options)
    marker = markers.medium(id) if entry.block.kind is Kind.MEDIA else markers.fact(reason, id, options)
    writing = after_header(entry, marker)
    return Shortened(writing, round(FRAMING + writing.tokens(transcript)), reason)


def in_place(transcript: Transcript, entry: PlacedBlock) -> Source:
    """A result that stays where it is, so that its opening and its ending are kept."""
    split = transcript.read(entry)
    return Source(entry, split, transcript.unit(entry), kept={0, split.count - 1})


def excerpted(transcript: Transcript, source: Source, reason: str, options: Options) -> Shortened | None:
    """None if the excerpt would save nothing."""
    entry, text = source.entry, transcript.text(source.entry)
    stretches = _stretches(source, text)
    first = stretches[0]
    header = entry.part.header if first.kept and text.startswith("\n", entry.part.header, first.end) else 0
    header += bool(header)
    writing = Writing().quote(entry, 0, text[:header], 0)
    writing.say(markers.excerpt(source.split.line_count, id_of(entry, options), options) + "\n")
    for each in (first._replace(start=header), *stretches[1:]):
        if each.kept:
            writing.quote(entry, each.start, text[each.start : each.end], each.tokens * source.unit)
        else:
            writing.end_line().say(markers.gap(_missing(source, text, each), each.names) + "\n")
    tokens = round(FRAMING + writing.tokens(transcript))
    return Shortened(writing, tokens, reason) if tokens < entry.block.tokens else None


def quoted(transcript: Transcript, source: Source) -> Writing:
    """The kept passages, for an index."""
    text, writing = transcript.text(source.entry), Writing()
    for each in _stretches(source, text):
        if each.kept:
            writing.quote(source.entry, each.start, text[each.start : each.end], each.tokens * source.unit)
        else:
            writing.end_line().say(markers.short_gap() + "\n")
    return writing


def fence_for(text: str) -> str:
    """One that nothing inside can close."""
    return "`" * (max(map(len, _BACKTICKS.findall(text)), default=2) + 1)


def fenced(writing: Writing) -> Writing:
    fence = fence_for(writing.text)
    return Writing(fence + "\n").add(writing).end_line().say(fence)


def with_pieces(pieces: list[PlacedBlock], changes: Mapping[PlacedBlock, Writing]) -> Writing:
    """The text of a block, some of whose pieces change."""
    writing, changed = Writing(), False
    for entry in pieces:
        change = changes.get(entry)
        if changed and not entry.block.text.startswith("\n"):
            writing.end_line()
        writing.add(change) if change else writing.quote_span(entry)
        changed = change is not None
    return writing


def cuts(transcript: Transcript, changes: Mapping[PlacedBlock, Shortened | None], options: Options) -> list[Cut]:
    """The changes that save something, block by block and in order. A medium may have to go although it is cheap."""
    blocks = defaultdict[Address, dict[PlacedBlock, Shortened]](dict)
    for entry, change in changes.items():
        if change and (change.tokens < entry.block.tokens or change.reason == "media"):
            blocks[entry.at][entry] = change
    return [_cut(transcript, blocks[at], options) for at in sorted(blocks)]


def _cut(transcript: Transcript, changed: Mapping[PlacedBlock, Shortened], options: Options) -> Cut:
    """One block, given the pieces of it that change."""
    entry, (_, _, reason) = max(changed.items(), key=lambda item: item[0].block.tokens)
    writing = with_pieces(transcript.at(entry.at), {piece: each.writing for piece, each in changed.items()})
    before = entry.whole.tokens
    after = before - sum(piece.block.tokens - each.tokens for piece, each in changed.items())
    starts = [(run.entry.part.start + run.start, run) for run in writing.runs]
    kept = tuple((start, start + run.length, run.at) for start, run in starts)
    tool = entry.call.tool if entry.call_block else ""
    return Cut(entry.at, writing.text, id_of(entry, options), reason, tool, before, after, kept)


def _stretches(source: Source, text: str) -> list[Stretch]:
    """The source's stretches, less any line that imitates a marker. A gap of white space alone is not worth marking."""
    found: list[Stretch] = []
    for stretch in source.stretches():
        is_blank = not stretch.kept and stretch.end - stretch.start < 9 and text[stretch.start : stretch.end].isspace()
        for each in _without_imitations(Stretch(True, *stretch[1:]), text) if stretch.kept or is_blank else (stretch,):
            if found and (last := found[-1]).kept == each.kept:
                more = last.tokens + each.tokens, last.names + each.names
                found[-1] = Stretch(each.kept, last.start, each.end, last.first_line, each.last_line, *more)
            else:
                found.append(each)
    return found


def _without_imitations(stretch: Stretch, text: str) -> Iterator[Stretch]:
    if not markers.IMITATION.search(text, stretch.start, stretch.end):
        yield stretch
        return
    start, number = stretch.start, stretch.first_line
    while start < stretch.end:
        end = text.find("\n", start, stretch.end) + 1 or stretch.end
        tokens = stretch.tokens * (end - start) / (stretch.end - stretch.start)
        yield Stretch(not markers.IMITATION.search(text, start, end), start, end, number, number, tokens, [])
        start, number = end, number + 1


def _missing(source: Source, text: str, gap: Stretch) -> str:
    """Lines that bring their own numbers are only counted, so that no two numberings stand side by side."""
    if (gap.start and text[gap.start - 1] != "\n") or (gap.end < len(text) and text[gap.end - 1] != "\n"):
        return f"{gap.end - gap.start} characters"
    low, high = gap.first_line, gap.last_line
    if source.split.numbers or source.entry.part.start:
        return "1 line" if low == high else f"{high - low + 1} lines"
    return f"line {low}" if low == high else f"lines {low}-{high}"
