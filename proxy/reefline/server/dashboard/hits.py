"""Finds words in what a conversation has lost, and says whether the model could see them at a chosen request."""

import asyncio
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct

from reefline.formats.record import Record
from reefline.journal.chapters import Section, sections_of
from reefline.journal.cuts import Entry, last_step
from reefline.journal.visibility import share_seen
from reefline.server.dashboard.detail import SeenOriginal, ShortenedRequest
from reefline.store import Archived
from reefline_rules.analysis.wrapping import unwrap
from reefline_rules.plan import Plan

MOST_HITS = 200
ID = re.compile(r"(?:reef:)?([0-9a-f]{6,64})")
_PATH_END = re.compile(r"…([/\\]\S+)")
_AROUND = 90

Verdict = Literal["seen", "partly", "cut", "whole", "later", "not-cut", "elsewhere"]
"""Text that only a later request lost was sent `whole`, came `later`, or if the plan cannot tell is `not-cut` yet."""


class Hit(Struct):
    """A place in an original, and the request whose plan has that original."""

    request: str
    id: str
    title: str
    verdict: Verdict
    reason: str = ""
    message: int = 0
    step: int = 0
    start: int = 0
    end: int = 0
    line: tuple[str, ...] = ()
    """What comes before the match, the match, and what comes after. Empty if the hit is a whole call or chapter."""


class SearchTerm:
    """What was typed: plain text in any case, with any space between its words. It may be the start of an id."""

    def __init__(self, typed: str) -> None:
        self._typed = typed.strip()
        self.pattern = re.compile(r"\s+".join(map(re.escape, typed.split())), re.IGNORECASE)
        self.id = f"reef:{found[1]}" if (found := ID.fullmatch(typed.strip().lower())) else ""

    def names(self, id: str) -> bool:
        return bool(self.id) and id.startswith(self.id)

    def names_call(self, title: str) -> bool:
        """A title may give only the end of a long path."""
        return bool(self.pattern.search(title)) or self._typed.endswith(tuple(_PATH_END.findall(title)))

    def is_in(self, original: Archived) -> bool:
        texts = [] if original.kind == "media" else [original.text, unwrap(original.text)]
        return (
            self.names(original.id)
            or self.names_call(original.title)
            or any(map(self.pattern.search, dict.fromkeys(texts)))
        )


class _Place(NamedTuple):
    section: Section | None
    start: int
    end: int
    line: tuple[str, ...] = ()


class EarlierRequest(NamedTuple):
    """The chosen request and what it had lost, for judging the hits in a later plan."""

    messages: int
    cuts: frozenset[tuple[str, int]] = frozenset()
    results: frozenset[str] = frozenset()
    steps: int = 0

    @classmethod
    async def of(cls, chosen: Record, shortened: ShortenedRequest | None) -> "EarlierRequest":
        if not shortened:
            return cls(chosen.messages)
        cuts = frozenset((entry.id, entry.message) for entry in shortened.entries)
        return cls(chosen.messages, cuts, frozenset(await shortened.results()), last_step(shortened.entries))

    def verdict(self, plan: Plan, leaf: Entry, seen: SeenOriginal, section: Section | None) -> Verdict | None:
        """None for what was already cut at the chosen request, whose own plan gives the hit."""
        if not section:
            if seen.original.kind == "chapter" or (leaf.id, leaf.message) in self.cuts:
                return None
            return "whole" if leaf.message < self.messages else "later"
        if section.step <= self.steps or seen.text[section.start : section.end] in self.results:
            return None
        if section.step <= len(plan.step_starts):
            return "whole" if plan.step_starts[section.step - 1] < self.messages else "later"
        return "whole" if plan.folds[-1].end <= self.messages else "not-cut"


async def hits_in(shortened: ShortenedRequest, term: SearchTerm, earlier: EarlierRequest | None = None) -> list[Hit]:
    hits: list[Hit] = []
    for entry in shortened.entries:
        for leaf in entry.leaves():
            original = await shortened.originals.get(leaf.id)
            matches = original is not None and await asyncio.to_thread(term.is_in, original)
            if matches and (seen := await shortened.seen(leaf)):
                found = _judged(shortened, entry.reason, leaf, seen, term, earlier)
                await asyncio.to_thread(hits.extend, islice(found, MOST_HITS + 1))
            if len(hits) > MOST_HITS:
                return hits
    return hits


def _judged(
    shortened: ShortenedRequest,
    reason: str,
    leaf: Entry,
    seen: SeenOriginal,
    term: SearchTerm,
    earlier: EarlierRequest | None,
) -> Iterator[Hit]:
    for section, start, end, line in _places(leaf, seen, term):
        verdict: Verdict | None
        if earlier:
            verdict = earlier.verdict(shortened.stored.plan, leaf, seen, section)
        else:
            share = share_seen(seen.runs, start, end)
            verdict = "seen" if share == 1 else "partly" if share else "cut"
        title = section.title.removeprefix("Output of ") if section else leaf.title
        if verdict:
            request, step = shortened.record.id, section.step if section else 0
            yield Hit(request, leaf.id, title, verdict, reason, leaf.message, step, start, end if line else start, line)


def _places(leaf: Entry, seen: SeenOriginal, term: SearchTerm) -> Iterator[_Place]:
    """The calls that the words name, then each line that has them."""
    text, is_chapter = seen.text, seen.original.kind == "chapter"
    sections = sections_of(text) if is_chapter else []
    if term.names(leaf.id) or (not is_chapter and term.names_call(leaf.title)):
        yield _Place(None, 0, len(text))
    for each in sections:
        if each.is_output and term.names_call(each.title.removeprefix("Output of ")):
            yield _Place(each, each.start, each.end)
    starts, position = [each.start for each in sections], 0
    while found := term.pattern.search(text, position):
        start, end = found.span()
        before, after = text[max(start - _AROUND, 0) : start], text[end : end + _AROUND].partition("\n")[0]
        line, position = (before.rpartition("\n")[2].lstrip(), found[0][: 4 * _AROUND], after), end + len(after)
        section = sections[bisect_right(starts, start) - 1] if starts and start >= starts[0] else None
        if not is_chapter or (section and start < section.end):  # a chapter's headings are not the conversation's
            yield _Place(section, start, end, line)
