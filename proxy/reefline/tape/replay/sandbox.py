"""The store as a replay sees it."""

from collections import defaultdict
from collections.abc import Sequence

from reefline.store.base import Archived, PlanBinding, Store
from reefline.tape.lines import Inherited, unpack


class Sandboxed:
    """Originals and the journal go to the real store, for recall and reports. What could bind a request stays here."""

    def __init__(self, store: Store, inherited: Sequence[Inherited]) -> None:
        self._store, self.put_plan = store, store.plans.put_plan
        self._claims: defaultdict[str, list[PlanBinding]] = defaultdict(list)
        self._named: dict[str, bytes] = {}
        self._inherited = {each.id: each for each in inherited if each.plan}
        for each in inherited:
            for family, depth, key, revision in each.claims:
                self._claims[family].append(PlanBinding(depth, bytes.fromhex(key), revision, each.id))

    async def bindings(self, family: str, shallowest: int, deepest: int) -> list[PlanBinding]:
        found = [claim for claim in self._claims[family] if shallowest <= claim.depth <= deepest]
        return sorted(found, key=lambda claim: (claim.depth, claim.revision), reverse=True)

    async def bind(self, family: str, claim: PlanBinding) -> str:
        self._claims[family].append(claim)
        standing = next(each for each in self._claims[family] if each[:3] == claim[:3])
        if standing is not claim:
            self._claims[family].pop()
        return standing.plan

    async def plan(self, id: str) -> bytes | None:
        if not (inherited := self._inherited.get(id)):
            return await self._store.plans.plan(id)
        originals = [
            Archived(cited, kind, *(unpack(each).decode(errors="surrogatepass") for each in (title, text)))
            for cited, kind, title, text in inherited.originals
        ]
        # Under another id, since redaction may have changed it: a live request must never be given this copy.
        await self._store.plans.put_plan(
            f"tape-{id}", unpack(inherited.plan), [each.id for each in originals], originals
        )
        return unpack(inherited.plan)

    async def get(self, name: str) -> bytes | None:
        return self._named.get(name)

    async def put(self, name: str, value: bytes, ttl_s: float | None = None) -> None:
        self._named[name] = value

    async def swap(self, name: str, expected: bytes | None, value: bytes) -> bool:
        if unchanged := self._named.get(name) == expected:
            self._named[name] = value
        return unchanged

    async def increment(self, name: str, ttl_s: float) -> int:
        return await self._store.values.increment(name, ttl_s)
