"""Briefs, from which a new conversation can go on.

The journal holds no bodies, so a brief is made from the newest request that a proxy still has in memory: when it is
asked for, and otherwise after a relief or a refusal and at shutdown, so that one outlives the process.
"""

import asyncio
import json
from contextlib import suppress
from typing import NamedTuple

from cachetools import FIFOCache
from msgspec.structs import asdict

from reefline.errors import StoreError
from reefline.pipeline.context import Attempt, RequestContext
from reefline.pipeline.faults import Faults
from reefline.pipeline.planner_threads import PlannerThreads
from reefline.plans.lookup import Plans
from reefline.settings.model import Settings
from reefline.store import briefs
from reefline.store.base import Store
from reefline.wire.body_reader import BodyReader
from reefline_rules.plan import Options
from reefline_rules.policy import Action

_DELAY_S = 20
_AT_SHUTDOWN = 8


class _Newest(NamedTuple):
    bytes_hash: bytes
    time: float
    options: Options
    answered: bool


class Briefs:
    def __init__(
        self, settings: Settings, store: Store, plans: Plans, threads: PlannerThreads, bodies: BodyReader
    ) -> None:
        self._settings, self._store, self._plans, self._threads, self._bodies = settings, store, plans, threads, bodies
        self._newest = FIFOCache[str, _Newest](1000)
        self._due: dict[str, asyncio.Task[None]] = {}

    def follow(self, context: RequestContext, attempt: Attempt) -> None:
        """Note a conversation's newest request. A relief or a refusal has its brief saved soon, once for several."""
        body, conversation, stored = context.body, context.conversation, attempt.draft.stored
        if context.counting or ((known := self._newest.get(conversation)) and known.time > context.time):
            return
        options = context.options(stored.salt if stored else self._plans.salt(body))
        self._newest[conversation] = _Newest(
            body.links[-1].bytes_hash, context.time, options, bool(body.last_model_end())
        )
        acted = attempt.decision and attempt.decision.action in (Action.RELIEVE, Action.REFUSE)
        if acted and conversation not in self._due:
            self._due[conversation] = asyncio.create_task(self._refresh_soon(conversation, context.faults))

    async def close(self) -> None:
        due = set(self._due)
        for task in self._due.values():
            task.cancel()
        newest = [conversation for conversation, request in self._newest.items() if request.answered]
        with suppress(StoreError):
            for conversation in due.union(newest[-_AT_SHUTDOWN:]):
                await self.refresh(conversation, briefs.DEFAULT_TOKENS)

    async def refresh(self, conversation: str, tokens: int) -> bool:
        """Return whether this process has the conversation."""
        if not (newest := self._newest.get(conversation)) or not (body := self._bodies.with_text(newest.bytes_hash)):
            return False
        messages = body.messages()
        brief = await self._threads.run(body, lambda planner: planner.brief(messages, newest.options, tokens))
        kept = briefs.StoredBrief(
            conversation, newest.time, len(messages), tokens, brief.opening, brief.index, brief.request
        )
        cites = [original.id for original in brief.originals]
        id = await self._plans.archive(json.dumps(asdict(kept)).encode(), cites, brief.originals, body.caller)
        other = await briefs.load(self._store, conversation)
        if not other or other.time <= kept.time:  # another worker may have seen a later request
            await self._store.values.put(briefs.name_of(conversation), id.encode(), self._settings.keep_days * 86400)
        return True

    async def _refresh_soon(self, conversation: str, faults: Faults) -> None:
        await asyncio.sleep(_DELAY_S)
        with faults.failing_open("saving a brief"), suppress(StoreError):  # the journal's writer reports a broken store
            await self.refresh(conversation, briefs.DEFAULT_TOKENS)
        del self._due[conversation]
