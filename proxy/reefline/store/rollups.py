"""Running totals of the journal, by period and by conversation, so that no report has to read every record."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from reefline.formats.record import Record
from reefline.store.counters import SHORTENED, Previous, Tally, add, count

SLOT = 300
SPANS = (86_400, 3_600, SLOT)

# `all` holds a period's requests. The other two hold whole conversations, in the period in which each began.
Cohort = Literal["all", "relieved", "unrelieved"]


class Source(Struct, frozen=True, array_like=True):
    """What totals are kept apart by, since it decides their price or their place in a report."""

    route: str
    model: str
    subagent: bool
    shadow: bool


class Line(Struct, array_like=True):
    """One source's counters within a period or a conversation."""

    cohort: Cohort
    source: Source
    tally: Tally


class Period(Struct):
    start: int
    span: int
    lines: list[Line] = []


class Conversation(Struct):
    id: str
    caller: str
    first: float
    last: float = 0.0
    model: str = ""
    subagent: bool = False
    agent: str = ""
    project: str = ""
    session: str = ""
    tokens_in: int = 0  # these three are of its newest request
    tokens_out: int = 0
    usable: int | None = None
    cohort: Cohort = "unrelieved"
    lines: list[Line] = []
    previous: Previous = field(default_factory=Previous)


class Slot(NamedTuple):
    span: int
    start: int


def total(lines: Iterable[Line]) -> Tally:
    summed: Tally = {}
    for line in lines:
        add(summed, line.tally)
    return summed


def slots(time: float) -> list[Slot]:
    """The day, hour and five minutes that a time falls in."""
    return [Slot(span, int(time // span) * span) for span in SPANS]


def cover(start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The fewest runs of periods that make up a range of whole slots: each as a span, a start and an end."""
    for span, wider in zip(SPANS[::-1], SPANS[-2::-1], strict=False):
        inner_start, inner_end = -(-start // wider) * wider, end // wider * wider
        if inner_start >= inner_end:
            yield span, start, end
            return
        yield from ((span, start, inner_start), (span, inner_end, end))
        start, end = inner_start, inner_end
    yield SPANS[0], start, end


class Rollups:
    """The totals that some records touch. Load the stored ones into it, then add the records."""

    def __init__(self, conversations: Iterable[Conversation] = ()) -> None:
        self.periods: dict[Slot, Period] = {}
        self.conversations = {(each.caller, each.id): each for each in conversations}

    def add_records(self, records: Iterable[Record]) -> None:
        # Records are counted in groups, since adding a tally to all its totals costs more than counting a record.
        groups: dict[tuple[str, str, int, Source], defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        for record in records:
            source = Source(record.route, record.model, record.subagent, record.shadow)
            name = "" if record.counting else record.conversation
            tally = groups[record.caller, name, int(record.time // SLOT), source]
            count(tally, record, self._conversation_of(record, tally).previous if name else Previous())
        pending: dict[tuple[int, Cohort, Source], Tally] = defaultdict(dict)
        for (caller, name, slot, source), tally in groups.items():
            add(pending[slot, "all", source], tally)
            if conversation := self.conversations.get((caller, name)):
                add(_tally(conversation.lines, "all", source), tally)
                add(pending[int(conversation.first // SLOT), conversation.cohort, source], tally)
        for (slot, cohort, source), part in pending.items():
            self._add_to_periods(slot * SLOT, cohort, source, part)

    def _conversation_of(self, record: Record, tally: defaultdict[str, int]) -> Conversation:
        key = record.caller, record.conversation
        if not (conversation := self.conversations.get(key)):
            conversation = self.conversations[key] = Conversation(record.conversation, record.caller, record.time)
            tally["conversations"] += 1
        if record.time >= conversation.last:
            conversation.last, conversation.model, conversation.subagent = record.time, record.model, record.subagent
            conversation.tokens_in, conversation.tokens_out = record.tokens_in, record.tokens_out
            conversation.usable = record.usable
        for name in ("agent", "project", "session"):
            setattr(conversation, name, getattr(record, name) or getattr(conversation, name))
        if conversation.cohort == "unrelieved" and record.outcome in SHORTENED and not record.shadow:
            conversation.cohort = "relieved"
            for line in conversation.lines:
                self._add_to_periods(conversation.first, "unrelieved", line.source, line.tally, -1)
                self._add_to_periods(conversation.first, "relieved", line.source, line.tally)
        return conversation

    def _add_to_periods(self, time: float, cohort: Cohort, source: Source, tally: Tally, sign: int = 1) -> None:
        for slot in slots(time):
            period = self.periods.setdefault(slot, Period(slot.start, slot.span))
            add(_tally(period.lines, cohort, source), tally, sign)


def partial_period(
    records: Sequence[Record], conversations: Sequence[Conversation], since: float, until: float
) -> Period:
    """The totals of a range within one slot, from its records and the stored totals of their conversations."""
    begun = [each for each in conversations if since <= each.first < until]
    others = (each for each in conversations if not since <= each.first < until)
    rollups = Rollups(Conversation(each.id, each.caller, each.first) for each in others)
    rollups.add_records(records)
    period = rollups.periods[slots(since)[-1]]
    period.lines = [line for line in period.lines if line.cohort == "all"]
    period.lines += [Line(each.cohort, line.source, line.tally) for each in begun for line in each.lines]
    return period


def _tally(lines: list[Line], cohort: Cohort, source: Source) -> Tally:
    for line in lines:
        if line.source == source and line.cohort == cohort:
            return line.tally
    lines.append(Line(cohort, source, {}))
    return lines[-1].tally
