"""What every view of the dashboard is given: the store, the query, and whose conversations may be shown."""

from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from reefline.errors import ReeflineError
from reefline.formats.record import Record
from reefline.store import Query, Store
from reefline.store.journal_base import PAGE
from reefline.store.rollups import Conversation

T = TypeVar("T")


class ViewContext(NamedTuple):
    store: Store
    given: Mapping[str, str]
    caller: str | None
    """None is the operator, who sees everyone's."""

    def parameters(self, kind: type[T]) -> T:
        return msgspec.convert(dict(self.given), kind, strict=False)

    async def record(self, id: str) -> Record:
        record = await self.store.journal.record(id)
        if not record or self.caller not in (None, record.caller):
            raise ReeflineError("the journal has no such request")
        return record

    async def conversations(self, query: Query, page: int = PAGE) -> AsyncIterator[Conversation]:
        """The viewer's conversations, last active first. More are read only as they are needed."""
        query, done = query._replace(caller=self.caller), 0
        while len(found := await self.store.journal.conversations(query, done + page)) > done:
            for conversation in found[done:]:
                yield conversation
            if len(found) < done + page:
                return
            done, page = len(found), len(found) * 3
