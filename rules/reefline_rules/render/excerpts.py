"""Kept passages as text: verbatim, in order, and with every gap marked."""

from collections import defaultdict
from itertools import groupby

from reefline_rules.analysis.transcript import FRAMING, PlacedBlock, Transcript
from reefline_rules.conversation import Kind
from reefline_rules.plan import Cut, Options, Original
from reefline_rules.ranking.scores import Source
from reefline_rules.render import markers

TYPICAL_GAP = markers.gap("lines 10-20") + "\n"


def id_of(entry: PlacedBlock, options: Options) -> str:
    return markers.make_id(options, entry.info.digest)


def original(entry: PlacedBlock, options: Options) -> Original:
    block = entry.block
    if block.kind is Kind.MEDIA:
        return Original(id_of(entry, options), "media", "an image or document", lambda: block.text)
    return Original(id_of(entry, options), "result", entry.call.label, lambda: block.text)


def marked(transcript: Transcript, entry: PlacedBlock, reason: str, options: Options) -> Cut:
    """A medium, or a result that a fact has made needless, as a marker alone."""
    id = id_of(entry, options)
    if entry.block.kind is Kind.MEDIA:
        return _cut(transcript, entry, reason, id, markers.medium(id))
    return _cut(transcript, entry, reason, id, markers.fact(reason, id, options))


def in_place(transcript: Transcript, entry: PlacedBlock) -> Source:
    """A result that stays where it is, so that its opening and its ending are kept."""
    split = transcript.read(entry)
    return Source(entry, split, transcript.unit(entry), kept={0, len(split.passages) - 1})


def excerpted(transcript: Transcript, source: Source, reason: str, options: Options) -> Cut | None:
    """None if the excerpt would save nothing."""
    entry, id = source.entry, id_of(source.entry, options)
    body, tokens = quote(transcript, source, with_names=True)
    cut = _cut(transcript, entry, reason, id, markers.excerpt(source.split.line_count, id, options), body, tokens)
    return cut if cut.tokens_after < cut.tokens_before else None


def quote(transcript: Transcript, source: Source, with_names: bool) -> tuple[str, float]:
    """The kept passages with their gaps, and the tokens that they take."""
    passages, text = source.split.passages, transcript.text(source.entry)
    listed = defaultdict[int, list[str]](list)
    for name in source.listed if with_names else ():
        listed[source.split.names[name].passage].append(name)
    parts: list[str] = []
    gaps: list[str] = []
    tokens = 0.0
    for kept, run in groupby(range(len(passages)), source.kept.__contains__):
        indexes = list(run)
        first, last = indexes[0], indexes[-1]
        start, end = passages[first].start, passages[last].end
        if kept or end - start <= len(TYPICAL_GAP):
            parts.append(text[start:end])
            tokens += sum([passages[index].tokens for index in indexes])
            continue
        names = [name for index in indexes if index in listed for name in listed[index]]
        before = "\n" if start and text[start - 1] != "\n" else ""
        gaps.append(f"{before}{markers.gap(_missing(source, text, first, last), names)}\n")
        parts.append(gaps[-1])
    return "".join(parts), tokens * source.unit + transcript.cost("".join(gaps))


def _missing(source: Source, text: str, first: int, last: int) -> str:
    """Lines that bring their own numbers are only counted, so that no two numberings stand side by side."""
    split = source.split
    start, end = split.passages[first].start, split.passages[last].end
    final = last + 1 == len(split.passages)
    if (start and text[start - 1] != "\n") or (not final and text[end - 1] != "\n"):
        return f"{end - start} characters"
    low, high = split.passages[first].line, split.line_count if final else split.passages[last + 1].line - 1
    if split.numbers or source.entry.block.kind is not Kind.RESULT:
        return "1 line" if low == high else f"{high - low + 1} lines"
    return f"line {low}" if low == high else f"lines {low}-{high}"


def _cut(
    transcript: Transcript, entry: PlacedBlock, reason: str, id: str, marker: str, body: str = "", tokens: float = 0
) -> Cut:
    reminders = entry.block.text[entry.info.end :] if entry.block.kind is Kind.RESULT else ""
    text = f"{marker}\n{body}{reminders}" if body or reminders else marker
    size = round(FRAMING + transcript.cost(marker + reminders) + tokens)
    return Cut(entry.at, text, id, reason, entry.call.tool if entry.call_block else "", entry.block.tokens, size)
