"""The plan store as a recording sees it."""

from collections import defaultdict
from collections.abc import Callable

from reefline.formats.plan import StoredPlan
from reefline.store.base import Archived, PlanBinding, Store
from reefline.tape.lines import Inherited


class Watched:
    """Notices the plans that a recording uses but did not make, since a replay could not make them either."""

    def __init__(self, store: Store, found: Callable[[str, bytes, list[Archived]], None]) -> None:
        self._store, self.put_plan = store, store.plans.put_plan
        self._found = found
        self._made: set[tuple[str, PlanBinding]] = set()
        self._untold: defaultdict[str, list[tuple[str, int, str, int]]] = defaultdict(list)
        self._fetched: set[str] = set()

    async def bindings(self, family: str, shallowest: int, deepest: int) -> list[PlanBinding]:
        claims = await self._store.plans.bindings(family, shallowest, deepest)
        for claim in claims:
            self._note(family, claim)
        return claims

    async def bind(self, family: str, claim: PlanBinding) -> str:
        self._made.add((family, claim))
        winner = await self._store.plans.bind(family, claim)
        self._note(family, claim._replace(plan=winner))
        return winner

    async def plan(self, id: str) -> bytes | None:
        data = await self._store.plans.plan(id)
        if data and id in self._untold and id not in self._fetched:
            self._fetched.add(id)
            originals = [await self._store.archive.original(cited) for cited in StoredPlan.decode(data).cites]
            self._found(id, data, [original for original in originals if original])
        return data

    def news(self) -> list[Inherited]:
        """The claims on inherited plans that have come to light since the last call."""
        return [Inherited(id, self._untold.pop(id)) for id in self._fetched & self._untold.keys()]

    def _note(self, family: str, claim: PlanBinding) -> None:
        if (family, claim) not in self._made:
            self._made.add((family, claim))
            self._untold[claim.plan].append((family, claim.depth, claim.key.hex(), claim.revision))
