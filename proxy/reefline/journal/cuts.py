"""What a request's plan took out and what stood in its place, from the store's plans and originals."""

import asyncio
import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from reefline.errors import ReeflineError
from reefline.formats.plan import StoredPlan
from reefline.formats.record import Record
from reefline.journal.visibility import notes_of
from reefline.store import Archived, Store
from reefline_rules.render.markers import MARKER_ID

FOLDED = "steps"
"""Stands where an id would, for all the folded steps together."""
_SPAN = re.compile(r"# Steps? (\d+)(?:-(\d+))?")
_HAS_STEPS = re.compile(r"^## Step \d+$", re.MULTILINE)


class Entry(Struct):
    """A cut, the folded steps, or one chapter of them. Only the first two have sizes and a text in their place."""

    id: str
    title: str
    reason: str
    message: int = 0
    tokens_before: int = 0
    tokens_after: int = 0
    parts: list["Entry"] = []
    tool: str = ""

    def leaves(self) -> list["Entry"]:
        return [leaf for part in self.parts for leaf in part.leaves()] if self.parts else [self]

    def find(self, id: str) -> "Entry | None":
        return self if self.id == id else next(filter(None, (part.find(id) for part in self.parts)), None)


class Originals:
    """The originals that one viewer may see, each read once. `caller` is None for the operator."""

    def __init__(self, store: Store, caller: str | None = None) -> None:
        self._store, self._caller = store, caller
        self._read: dict[str, Archived | None] = {}

    async def get(self, id: str) -> Archived | None:
        if id not in self._read:
            found = await self._store.archive.original(id)
            self._read[id] = found if found and self._caller in (None, found.caller) else None
        return self._read[id]

    async def all(self, ids: Iterable[str]) -> list[Archived]:
        return [original for id in ids if (original := await self.get(id))]

    async def chapter(self, id: str) -> Entry:
        """A chapter, or a volume with the chapters that it lists."""
        if not (original := await self.get(id)):
            return Entry(id, "Steps that are no longer stored", "chapter")
        listed = () if _HAS_STEPS.search(original.text) else MARKER_ID.findall(original.text)
        parts = await self.all(part for part in dict.fromkeys(listed) if part != id)
        chapters = [await self.chapter(part.id) for part in parts if part.kind == "chapter"]
        return Entry(id, title_of(original), "chapter", parts=chapters)


def title_of(original: Archived) -> str:
    """A result's call, such as a file or a command, or a chapter's steps and topic."""
    span = original.kind == "chapter" and _SPAN.match(original.text)
    return f"{span[0][2:]}: {original.title}" if span else original.title


async def plan_of(store: Store, record: Record) -> StoredPlan:
    if not record.plan:
        raise ReeflineError(f"nothing was cut from request {record.id}")
    if not (data := await store.plans.plan(record.plan)):
        raise ReeflineError(f"the plan of request {record.id} is no longer stored")
    return await asyncio.to_thread(StoredPlan.decode, data)


async def origin_of(store: Store, record: Record, stored: StoredPlan) -> Record:
    """The request whose relief made this one's plan, while the journal has it."""
    origin = None if record.edits else await store.journal.record(stored.request)
    return origin if origin and origin.caller == record.caller else record


async def outline(stored: StoredPlan, origin: Record, originals: Originals) -> list[Entry]:
    """The folded steps as one entry, then each cut in the history's order. Sizes are in the provider's tokens."""
    cuts, folds = stored.plan.cuts, stored.plan.folds
    counted = sum(cut.tokens_before for cut in cuts) + sum(fold.tokens_before for fold in folds)
    scale = sum(edit.tokens_before for edit in origin.edits) / max(counted, 1) or 1
    entries = []
    if folds:
        parts = [await originals.chapter(id) for id in dict.fromkeys(id for fold in folds for id in fold.ids)]
        before, after = sum(fold.tokens_before for fold in folds), sum(fold.tokens_after for fold in folds)
        sizes = round(before * scale), round(after * scale)
        entries.append(Entry(FOLDED, _span_of(parts), "folded", folds[0].start, *sizes, parts))
    for cut in cuts:
        original = await originals.get(cut.id)
        title = original.title if original else cut.tool or "An original that is no longer stored"
        sizes = round(cut.tokens_before * scale), round(cut.tokens_after * scale)
        entries.append(Entry(cut.id, title, cut.reason, cut.at.message, *sizes, tool=cut.tool))
    return entries


def sent_for(stored: StoredPlan, entry: Entry) -> str:
    """The text that the model got in the place of one of the outline's entries."""
    if entry.id == FOLDED:
        return notes_of(stored.plan.folds)
    return next(cut.text for cut in stored.plan.cuts if (cut.id, cut.at.message) == (entry.id, entry.message))


def last_step(entries: Sequence[Entry]) -> int:
    """The last step that the outline's chapters hold."""
    return max(_step_numbers([entry for entry in entries if entry.id == FOLDED]), default=0)


def _step_numbers(entries: Sequence[Entry]) -> list[int]:
    return [int(n) for each in entries if (span := _SPAN.match(f"# {each.title}")) for n in span.groups() if n]


def _span_of(chapters: Sequence[Entry]) -> str:
    numbers = _step_numbers(chapters)
    if not numbers:
        return "Folded steps"
    return f"Step {numbers[0]}" if min(numbers) == max(numbers) else f"Steps {min(numbers)}-{max(numbers)}"
