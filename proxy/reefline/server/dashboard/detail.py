"""One request on the dashboard: what became of it, its cuts, and each original beside what was sent for it."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from reefline.errors import ReeflineError
from reefline.formats.plan import StoredPlan
from reefline.formats.record import Record
from reefline.journal import cuts, explain, visibility
from reefline.journal.visibility import Run
from reefline.recall import Answer, Wanted, recall
from reefline.server.dashboard.context import ViewContext
from reefline.store import Archived
from reefline_rules.plan import Cut

SHOWN_CHARACTERS = 1_000_000
_BEFORE_MARK = 20_000


class SeenOriginal(NamedTuple):
    """An original as the page shows it, and the parts of it that the model got."""

    original: Archived
    text: str
    runs: list[Run]


@dataclass
class ShortenedRequest:
    """A request with its plan."""

    record: Record
    stored: StoredPlan
    entries: list[cuts.Entry]
    originals: cuts.Originals
    _results: dict[str, list[Run]] | None = None

    @classmethod
    async def load(
        cls, context: ViewContext, record: Record, originals: cuts.Originals | None = None
    ) -> "ShortenedRequest":
        stored, originals = (
            await cuts.plan_of(context.store, record),
            originals or cuts.Originals(context.store, context.caller),
        )
        origin = await cuts.origin_of(context.store, record, stored)
        return cls(record, stored, await cuts.outline(stored, origin, originals), originals)

    def cut_of(self, entry: cuts.Entry) -> Cut | None:
        return next(
            (cut for cut in self.stored.plan.cuts if (cut.id, cut.at.message) == (entry.id, entry.message)), None
        )

    async def seen(self, leaf: cuts.Entry) -> SeenOriginal | None:
        """None if the archive has lost it."""
        if not (original := await self.originals.get(leaf.id)):
            return None
        if original.kind == "media":
            return SeenOriginal(original, "", [])
        if cut := self.cut_of(leaf):
            return SeenOriginal(original, *await asyncio.to_thread(visibility.in_result, cut, original.text))
        runs = await asyncio.to_thread(visibility.in_chapter, self.stored.plan, original.text, await self.results())
        return SeenOriginal(original, original.text, runs)

    async def all_originals(self) -> list[Archived]:
        return await self.originals.all(leaf.id for entry in self.entries for leaf in entry.leaves())

    async def results(self) -> dict[str, list[Run]]:
        """What was kept of each result that was cut in place, by its text."""
        if self._results is None:
            found = [await self.seen(entry) for entry in self.entries if entry.id != cuts.FOLDED]
            self._results = {each.text: each.runs for each in found if each and each.text}
        return self._results


async def request(context: ViewContext) -> object:
    record = await context.record(context.given.get("id", ""))
    entries, warnings = [], explain.warnings(record)
    try:
        entries = (await ShortenedRequest.load(context, record)).entries if record.plan else []
    except ReeflineError as error:
        warnings = [*warnings, f"The cuts cannot be shown: {error}"]
    term = {name: getattr(explain, name)(record) for name in ("outcome", "error", "trigger", "events")}
    return msgspec.to_builtins(record) | {"edits": [], "warnings": warnings, "words": term, "cuts": entries}


class _Wanted(Struct):
    request: str
    id: str = ""
    message: int | None = None
    """Tells apart cuts of equal results, which share an id."""
    at: Annotated[int, Meta(ge=0)] = 0
    """A place in the original that must be in the part shown."""


async def cut(context: ViewContext) -> object:
    """The originals under an id, each with the runs that were kept, and the text that was sent in their place."""
    wanted = context.parameters(_Wanted)
    record = await context.record(wanted.request)
    shortened = await ShortenedRequest.load(context, record) if record.plan else None
    holders = [entry for entry in (shortened.entries if shortened else ()) if entry.find(wanted.id)]
    holder = next((entry for entry in holders if entry.message == wanted.message), holders[0] if holders else None)
    if not (shortened and holder and (entry := holder.find(wanted.id))):
        if not (original := await cuts.Originals(context.store, context.caller).get(wanted.id)):
            raise ReeflineError(f"the archive has nothing under {wanted.id[:80]}")
        part = await _part(context, SeenOriginal(original, original.text, []), wanted.at)
        return {"title": part["title"], "sent": None, "originals": [part], "rest": []}
    parts, rest, quoted, room = [], list[cuts.Entry](), list[tuple[int, int]](), SHOWN_CHARACTERS
    asked = {leaf.id for leaf in entry.leaves()}
    for leaf in holder.leaves():  # a note quotes from the other chapters too
        if not (seen := await shortened.seen(leaf)):
            continue
        quoted += [(run.at, run.at + run.end - run.start) for run in seen.runs if run.at != visibility.ELSEWHERE]
        if leaf.id in asked and room <= 0:
            rest.append(leaf)
        elif leaf.id in asked:
            parts.append(await _part(context, seen, wanted.at))
            room -= len(seen.text)
    sent = {"sent": cuts.sent_for(shortened.stored, holder), "quoted": sorted(quoted)}
    return sent | {
        "title": entry.title,
        "originals": parts,
        "rest": rest,
        "partial": asked < {leaf.id for leaf in holder.leaves()},
    }


async def _part(context: ViewContext, seen: SeenOriginal, at: int) -> dict[str, object]:
    original, text, runs = seen
    part: dict[str, object] = {"id": original.id, "title": cuts.title_of(original)}
    if original.kind == "media":
        shown = await recall(context.store, Wanted(original.id, page=1), context.caller)
        part |= {"image": shown.image, "image_type": shown.image_type}
        text = shown.text
    start = at - _BEFORE_MARK if SHOWN_CHARACTERS - _BEFORE_MARK < at < len(text) else 0
    return part | {"text": text[start : start + SHOWN_CHARACTERS], "start": start, "length": len(text), "runs": runs}


async def recalled(context: ViewContext) -> Answer:
    return await recall(context.store, context.parameters(Wanted), context.caller)
