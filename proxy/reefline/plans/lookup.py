"""Looks up a request's stored plan, and commits new ones. The first writer wins."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from reefline._util.lru import Lru
from reefline.errors import StoreError
from reefline.formats.plan import StoredPlan
from reefline.plans.render import Rendering, render
from reefline.store.base import Archived, PlanBinding, Store
from reefline.wire.body import RequestBody
from reefline.wire.json_spans import Span, splice
from reefline.wire.messages import MessageCache, WireMessage
from reefline_rules.plan import Original

_CACHE_BYTES, _MOST_CACHED = 32 << 20, 200
_LOOSE = "~"


@dataclass(frozen=True, slots=True)
class Draft:
    """A request as it would be forwarded: a history, under a plan or none."""

    history: RequestBody
    stored: StoredPlan | None = None
    rendering: Rendering | None = None
    claim: PlanBinding | None = None
    """None until the plan is in the store."""

    @property
    def plan_id(self) -> str:
        return self.claim.plan if self.claim else ""

    def entries(self) -> list[WireMessage]:
        preamble = self.history.preamble.values()
        if self.stored and self.rendering:
            return [*preamble, *self.rendering.entries, *self.history.entries[self.stored.reach :]]
        return [*preamble, *self.history.entries]

    def size(self) -> int:
        return len(self.history.data) + sum(len(data) - (end - start) for (start, end), data in self._edits())

    def body(self, further: Sequence[tuple[Span, bytes]] = ()) -> bytes:
        return splice(self.history.data, [*self._edits(), *further])

    def _edits(self) -> list[tuple[Span, bytes]]:
        if not (self.stored and self.rendering and self.stored.reach):
            return []
        links = self.history.links
        return [(Span(links[0].start, links[self.stored.reach - 1].end), self.rendering.data)]


class Plans:
    """A plan is claimed for the whole history that called for it, so that it binds only what extends that history.

    Some clients rewrite their newest messages, and would never match such a claim again. So each plan also has a
    loose claim, on just the messages that it edits, which a request may borrow in the place of a new relief.
    """

    def __init__(self, store: Store, entries: MessageCache, shadow: bool) -> None:
        self._store, self._entries = store, entries
        self._prefix = "shadow:" if shadow else ""  # what was never sent must not bind a later run
        self._plans: Lru[str, StoredPlan] = Lru(_CACHE_BYTES, _MOST_CACHED)
        self._renderings: Lru[tuple[str, bytes], Rendering] = Lru(_CACHE_BYTES, _MOST_CACHED)

    async def find(self, history: RequestBody, last: PlanBinding | None) -> Draft:
        """The history under the plan with the longest matching prefix. `last` is a claim known to match."""
        if not history.answered():
            return Draft(history)
        claims = await self._store.plans.bindings(self._family(history), last.depth if last else 0, len(history.links))
        return await self.under(history, next((claim for claim in claims if matches(history, claim)), last))

    async def under(self, history: RequestBody, claim: PlanBinding | None) -> Draft:
        if not claim:
            return Draft(history)
        if not (stored := self._plans.get(claim.plan)):
            if (data := await self._store.plans.plan(claim.plan)) is None:
                raise StoreError(f"plan {claim.plan} is missing from the store")
            self._plans.put(claim.plan, stored := StoredPlan.decode(data), 2 * len(data))
        if rendering := self._renderings.get(_rendering_key(history, stored, claim.plan)):
            return Draft(history, stored, rendering, claim)
        return self._standing(await self.draft(history, stored), claim)

    async def draft(self, history: RequestBody, stored: StoredPlan) -> Draft:
        return Draft(history, stored, await asyncio.to_thread(render, history, stored, self._entries))

    async def borrowable(self, current: Draft) -> Draft | None:
        """The history under the newest plan whose edits fit it, if that is newer than its own."""
        history, own = current.history, current.claim.depth if current.claim else 0
        claims = await self._store.plans.bindings(self._family(history) + _LOOSE, 0, history.answered())
        newer = [claim for claim in claims if own < claim.generation <= len(history.links) and matches(history, claim)]
        return await self.under(history, max(newer, key=lambda claim: claim.generation)) if newer else None

    async def borrow(self, loose: Draft, depth: int) -> Draft:
        return await self._claim(loose, loose.plan_id, depth, 0)

    async def commit(
        self, new: Draft, replaces: PlanBinding | None, originals: Sequence[Original]
    ) -> tuple[Draft, bool]:
        """Store a plan and all that it cites. Return what stands, which is another's plan if that came first."""
        assert new.stored
        history, depth, data = new.history, len(new.history.links), new.stored.encode()
        id = await self.archive(data, new.stored.cites, originals, history.caller)
        self._plans.put(id, new.stored, 2 * len(data))
        standing = await self._claim(
            new, id, depth, replaces.generation + 1 if replaces and replaces.depth == depth else 0
        )
        if standing.plan_id == id and (reach := new.stored.reach):
            loose = PlanBinding(reach, history.links[reach - 1].chain, depth, id)
            await self._store.plans.bind(self._family(history) + _LOOSE, loose)
        return standing, standing.plan_id == id

    async def archive(self, data: bytes, cites: Sequence[str], originals: Sequence[Original], caller: str) -> str:
        """Store something that cites originals, with those that the archive lacks, and return its id."""
        id = sha256(data).hexdigest()[:20]
        missing = set(await self._store.archive.missing([original.id for original in originals]))
        absent = [original for original in originals if original.id in missing]
        texts = await asyncio.to_thread(lambda: [Archived(o.id, o.kind, o.title, o.render(), caller) for o in absent])
        await self._store.plans.put_plan(id, data, cites, texts)
        return id

    async def _claim(self, draft: Draft, id: str, depth: int, generation: int) -> Draft:
        claim = PlanBinding(depth, draft.history.links[depth - 1].chain, generation, id)
        winner = await self._store.plans.bind(self._family(draft.history), claim)
        return (
            self._standing(draft, claim)
            if winner == id
            else await self.under(draft.history, claim._replace(plan=winner))
        )

    def _standing(self, draft: Draft, claim: PlanBinding) -> Draft:
        assert draft.stored and draft.rendering
        key = _rendering_key(draft.history, draft.stored, claim.plan)
        self._renderings.put(key, draft.rendering, 2 * len(draft.rendering.data) + 1000)
        return Draft(draft.history, draft.stored, draft.rendering, claim)

    def _family(self, history: RequestBody) -> str:
        return self._prefix + history.links[max(history.opening() - 1, 0)].chain[:16].hex()


def matches(history: RequestBody, claim: PlanBinding) -> bool:
    return 0 < claim.depth <= len(history.links) and history.links[claim.depth - 1].chain == claim.key


def _rendering_key(history: RequestBody, stored: StoredPlan, id: str) -> tuple[str, bytes]:
    return id, history.links[stored.reach - 1].exact
