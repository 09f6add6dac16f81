"""Looks up a request's stored plan, and commits new ones. The first writer wins.

A plan is bound to the whole history that called for it, so that it binds only what extends that history on that model.
It is also offered under just the messages that it edits or rests on. A request that shares those may reuse it in the
place of a new relief, as sub-agents do, and clients that rewrite their newest messages.
"""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from reefline.errors import StoreError
from reefline.formats.plan import StoredPlan
from reefline.plans.draft import Draft, Head
from reefline.plans.render import render
from reefline.store.base import Archived, PlanBinding, Store
from reefline.wire.body import RequestBody
from reefline.wire.body_reader import MAX_MESSAGES
from reefline.wire.messages import Counter
from reefline_rules.plan import Original

_CACHE_BYTES = 48 << 20
_OFFERED = "+"  # ends the family of the plans on offer
_NAMED_IN_VERSION_1 = re.compile(r"[.;] (\S+) has (?:all of )?it as reef:|call (\S+) with its id\.\]")

Rebuild = Callable[[StoredPlan], Awaitable[Sequence[Original]]]


class Reader(NamedTuple):
    """Who a request is for. A plan holds only for the model that it was made for, and names no tool that is absent."""

    model: str
    recall_tool: str | None
    counter: Callable[[], Awaitable[Counter]]
    rebuild_originals: Rebuild


class Offer(NamedTuple):
    """A plan under the first `depth` messages, made for a longer history. The store holds it as a binding."""

    depth: int
    key: bytes
    made_at_depth: int
    plan: str


class _Cached(NamedTuple):
    stored: StoredPlan
    size: int


class Plans:
    def __init__(self, store: Store, shadow: bool) -> None:
        self._store = store
        self._prefix = "shadow:" if shadow else ""  # what was never sent must not bind a later run
        self._offering: set[asyncio.Task[str]] = set()
        self._never_in_version_1 = LRUCache[bytes, bool](4096)
        self._secret = secrets.token_bytes(16)
        self._plans = LRUCache[str, _Cached](_CACHE_BYTES, lambda cached: _weight(cached.size))
        self._heads = LRUCache[str, tuple[bytes, Head]](_CACHE_BYTES, lambda each: _weight(len(each[1].data)))

    def salt(self, body: RequestBody) -> str:
        """Conversations with one opening get one salt, so that what they share is archived once."""
        return sha256(self._secret + body.opening().clockless_hash).hexdigest()[:32]

    async def find(self, body: RequestBody, reader: Reader, last: PlanBinding | None) -> Draft:
        """The body under the plan with the longest matching prefix. `last` is the previous request's binding."""
        if not body.last_model_end():
            return Draft(body)
        known = self._plans.get(last.plan) if last and matches(body, last) else None
        last = last if known and known.stored.recall_tool == (reader.recall_tool or "") else None
        bindings = await self._matching(body, "", last.depth if last else 0)
        # A plan that names the request's own recall tool comes before one that names none.
        for tool in dict.fromkeys((reader.recall_tool or "", "")):
            for binding in [*bindings, *([last] if last else ())]:
                stored = await self._plan(binding.plan)
                if stored and (stored.model in (None, reader.model)) and stored.recall_tool == tool:
                    return await self._restored(body, reader, binding, stored, is_lost=binding not in bindings)
        return Draft(body)

    async def remembered(self, body: RequestBody, reader: Reader, last: PlanBinding | None) -> Draft:
        """The body under its last plan, for when the store cannot be asked."""
        cached = self._plans.get(last.plan) if last and matches(body, last) else None
        return await self._under(body, reader, last, cached.stored) if last and cached else Draft(body)

    async def has_other_plan(self, body: RequestBody) -> bool:
        """Whether this history was ever shortened, for any model."""
        return bool(await self._matching(body, "", 0))

    async def reusable(self, current: Draft, reader: Reader) -> Draft | None:
        """The body under the newest plan on offer, if that is newer than its own."""
        body, own = current.body, current.binding.depth if current.binding else 0
        await self.drain()
        offers = [Offer(*binding) for binding in await self._matching(body, _OFFERED, 0)]
        for offer in sorted(offers, key=lambda offer: -offer.made_at_depth):
            stored = await self._plan(offer.plan) if own < offer.made_at_depth <= len(body.links) else None
            if stored and stored.model == reader.model and stored.recall_tool in ("", reader.recall_tool):
                return replace(await self._restored(body, reader, PlanBinding(*offer), stored), binding=None)
        return None

    async def draft(self, body: RequestBody, reader: Reader, stored: StoredPlan) -> Draft:
        await body.load(await reader.counter())
        rendering = await asyncio.to_thread(render, body, stored, body.cache)
        return Draft(body, stored, Head(stored.reach, rendering.data, rendering.entries))

    async def save(self, draft: Draft, originals: Sequence[Original]) -> Draft:
        """Store a plan and all that it cites, so that its markers can be sent."""
        assert draft.stored and draft.head
        data = draft.stored.encode()
        id = await self.archive(data, draft.stored.cites, originals, draft.body.caller)
        self._plans[id] = _Cached(draft.stored, len(data))
        self._heads[id] = draft.body.links[draft.reach - 1].bytes_hash, draft.head
        return replace(draft, plan_id=id)

    async def bind(self, draft: Draft, reader: Reader, replaces: PlanBinding | None, depth: int = 0) -> Draft:
        """Bind later requests to a saved plan. Return what stands, which is another's plan if that came first."""
        assert draft.stored
        body, depth = draft.body, depth or len(draft.body.links)
        revision = replaces.revision + 1 if replaces and replaces.depth == depth else 0
        family, key = self._place(draft, depth)
        while (winner := await self._store.plans.bind(family, PlanBinding(depth, key, revision, draft.plan_id))) != (
            draft.plan_id
        ):
            stored = await self._plan(winner)
            if stored and (stored.model, stored.recall_tool) == (draft.stored.model, draft.stored.recall_tool):
                return await self._restored(body, reader, PlanBinding(depth, key, revision, winner), stored)
            revision += 1  # that place is another model's
        if replaces and replaces.plan != winner:
            self._heads.pop(replaces.plan, None)
            self._plans.pop(replaces.plan, None)
        return replace(draft, binding=PlanBinding(depth, key, revision, winner))

    def offer(self, draft: Draft) -> None:
        """The request does not wait for this. If it fails, another request makes a plan of its own."""
        assert draft.stored
        evidence = draft.stored.plan.evidence_reach
        if draft.reach and evidence is not None:
            family, key = self._place(draft, depth := max(draft.reach, evidence))
            offer = PlanBinding(*Offer(depth, key, len(draft.body.links), draft.plan_id))
            self._offering.add(task := asyncio.create_task(self._store.plans.bind(family + _OFFERED, offer)))
            task.add_done_callback(self._offered)

    def _offered(self, task: asyncio.Task[str]) -> None:
        self._offering.discard(task)
        _ = task.cancelled() or task.exception()

    async def drain(self) -> None:
        if self._offering:
            await asyncio.wait(self._offering)

    async def archive(self, data: bytes, cites: Sequence[str], originals: Sequence[Original], caller: str) -> str:
        """Store something that cites originals, with those that the archive lacks, and return its id."""
        id = sha256(data).hexdigest()[:20]
        await self._put(id, data, cites, originals, caller)
        return id

    async def _put(
        self, id: str, data: bytes, cites: Sequence[str], originals: Sequence[Original], caller: str
    ) -> None:
        await self._store.plans.put_plan(id, data, cites, await self._absent(originals, caller))
        if pruned_meanwhile := await self._absent(originals, caller):
            await self._store.plans.put_plan(id, data, cites, pruned_meanwhile)

    async def _absent(self, originals: Sequence[Original], caller: str) -> list[Archived]:
        missing = set(await self._store.archive.missing([original.id for original in originals]))
        if not (absent := [original for original in originals if original.id in missing]):
            return []
        return await asyncio.to_thread(lambda: [Archived(o.id, o.kind, o.title, o.render(), caller) for o in absent])

    async def _matching(self, body: RequestBody, suffix: str, shallowest: int) -> list[PlanBinding]:
        opening, plans = body.opening(), self._store.plans
        found = await plans.bindings(self._family(opening.clockless_hash) + suffix, shallowest, len(body.links))
        # Version 1 named a family with the clock. No such family grows now, so an empty one stays empty.
        if (
            (old := opening.content_hash) != opening.clockless_hash
            and not suffix
            and old not in self._never_in_version_1
        ):
            if earlier := await plans.bindings(self._family(old), 0, MAX_MESSAGES):
                found = [*found, *(binding for binding in earlier if binding.depth >= shallowest)]
            else:
                self._never_in_version_1[old] = True
        found = [binding for binding in found if matches(body, binding)]
        return sorted(found, key=lambda binding: (binding.depth, binding.revision), reverse=True)

    async def _plan(self, id: str) -> StoredPlan | None:
        if cached := self._plans.get(id):
            return cached.stored
        if (data := await self._store.plans.plan(id)) is None:
            return None
        stored = StoredPlan.decode(data)
        if stored.version == 1:
            stored = await self._with_its_reader(stored)
        self._plans[id] = _Cached(stored, len(data))
        return stored

    async def _with_its_reader(self, stored: StoredPlan) -> StoredPlan:
        """Version 1 states neither. The journal may know its model, and its text shows its recall tool."""
        try:
            record = await self._store.journal.record(stored.request)
        except StoreError:
            record = None
        texts = [*(cut.text.partition("\n")[0] for cut in stored.plan.cuts), *(f.note[:600] for f in stored.plan.folds)]
        named = next((found[1] or found[2] for text in texts if (found := _NAMED_IN_VERSION_1.search(text))), "")
        return replace(stored, model=record.model if record else None, recall_tool=named)

    async def _restored(
        self, body: RequestBody, reader: Reader, binding: PlanBinding, stored: StoredPlan, is_lost: bool = False
    ) -> Draft:
        """The body under a plan, after storing again what the store has lost. Without the plan if that fails."""
        draft = await self._under(body, reader, binding, stored)
        if is_lost or not await self._store.archive.holds(stored.cites):
            await self._put(
                binding.plan, stored.encode(), stored.cites, await reader.rebuild_originals(stored), body.caller
            )
            if not await self._store.archive.holds(stored.cites):
                return Draft(body, binding=binding)
            if is_lost:
                await self._store.plans.bind(self._place(draft, binding.depth)[0], binding)
        return draft

    async def _under(self, body: RequestBody, reader: Reader, binding: PlanBinding, stored: StoredPlan) -> Draft:
        spelling = body.links[stored.reach - 1].bytes_hash
        made_from, head = self._heads.get(binding.plan, (b"", None))
        if not head or made_from != spelling or (head.counted_in and head.counted_in != (await reader.counter()).name):
            head = (await self.draft(body, reader, stored)).head
            assert head
            self._heads[binding.plan] = spelling, head
        return Draft(body, stored, head, binding.plan, binding)

    def _place(self, draft: Draft, depth: int) -> tuple[str, bytes]:
        """A binding's family and key. A plan that edits the opening turn holds only for that turn's clock."""
        assert draft.stored
        cuts, body = draft.stored.plan.cuts, draft.body
        exact = bool(cuts and cuts[0].at.message < body.first_model_index())
        link = body.links[depth - 1]
        return self._family(body.opening().clockless_hash), link.content_hash if exact else link.clockless_hash

    def _family(self, root_hash: bytes) -> str:
        return self._prefix + root_hash[:16].hex()


def matches(body: RequestBody, binding: PlanBinding) -> bool:
    link = body.links[binding.depth - 1] if 0 < binding.depth <= len(body.links) else None
    return bool(link and binding.key in (link.clockless_hash, link.content_hash))


def _weight(size: int) -> int:
    """Bounds the number of entries too, and lets the largest in."""
    return min(max(size, _CACHE_BYTES // 1000), _CACHE_BYTES // 2)
