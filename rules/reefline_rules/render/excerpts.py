"""Kept passages as text: verbatim, in order, and with every gap marked."""

from collections import defaultdict
from itertools import groupby

from reefline_rules.analysis.transcript import FRAMING, Entry, History
from reefline_rules.conversation import Kind
from reefline_rules.plan import Cut, Options, Original
from reefline_rules.ranking.scores import Source
from reefline_rules.render import markers

TYPICAL_GAP = markers.gap("lines 10-20") + "\n"


def id_of(entry: Entry, options: Options) -> str:
    return markers.make_id(options, entry.gist.digest)


def original(entry: Entry, options: Options) -> Original:
    block = entry.block
    if block.kind is Kind.MEDIA:
        return Original(id_of(entry, options), "media", "an image or document", lambda: block.text)
    return Original(id_of(entry, options), "result", entry.call.label, lambda: block.text)


def marked(history: History, entry: Entry, reason: str, options: Options) -> Cut:
    """A medium, or a result that a fact has made needless, as a marker alone."""
    id = id_of(entry, options)
    if entry.block.kind is Kind.MEDIA:
        return _cut(history, entry, reason, id, markers.medium(id))
    return _cut(history, entry, reason, id, markers.fact(reason, id, options))


def in_place(history: History, entry: Entry) -> Source:
    """A result that stays where it is, so that its opening and its ending are kept."""
    reading = history.read(entry)
    return Source(entry, reading, history.unit(entry), kept={0, len(reading.passages) - 1})


def excerpted(history: History, source: Source, reason: str, options: Options) -> Cut | None:
    """None if the excerpt would save nothing."""
    entry, id = source.entry, id_of(source.entry, options)
    body, tokens = quote(history, source, with_names=True)
    cut = _cut(history, entry, reason, id, markers.excerpt(source.reading.line_count, id, options), body, tokens)
    return cut if cut.tokens_after < cut.tokens_before else None


def quote(history: History, source: Source, with_names: bool) -> tuple[str, float]:
    """The kept passages with their gaps, and the tokens that they take."""
    passages, text = source.reading.passages, history.text(source.entry)
    listed = defaultdict[int, list[str]](list)
    for name in source.listed if with_names else ():
        listed[source.reading.names[name].passage].append(name)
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
    return "".join(parts), tokens * source.unit + history.cost("".join(gaps))


def _missing(source: Source, text: str, first: int, last: int) -> str:
    """Lines that bring their own numbers are only counted, so that no two numberings stand side by side."""
    reading = source.reading
    start, end = reading.passages[first].start, reading.passages[last].end
    final = last + 1 == len(reading.passages)
    if (start and text[start - 1] != "\n") or (not final and text[end - 1] != "\n"):
        return f"{end - start} characters"
    low, high = reading.passages[first].line, reading.line_count if final else reading.passages[last + 1].line - 1
    if reading.numbers or source.entry.block.kind is not Kind.RESULT:
        return "1 line" if low == high else f"{high - low + 1} lines"
    return f"line {low}" if low == high else f"lines {low}-{high}"


def _cut(history: History, entry: Entry, reason: str, id: str, marker: str, body: str = "", tokens: float = 0) -> Cut:
    reminders = entry.block.text[entry.gist.end :] if entry.block.kind is Kind.RESULT else ""
    text = f"{marker}\n{body}{reminders}" if body or reminders else marker
    size = round(FRAMING + history.cost(marker + reminders) + tokens)
    return Cut(entry.at, text, id, reason, entry.call.tool if entry.asker else "", entry.block.tokens, size)
