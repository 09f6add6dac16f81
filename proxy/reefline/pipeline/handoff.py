"""Briefs, from which a new conversation can go on.

The journal holds no bodies, so a brief is made from the newest request that a proxy still has in memory: when it is
asked for, and otherwise after a relief or a refusal and at shutdown, so that one outlives the process.
"""

import asyncio
import json
import secrets
import time
from contextlib import suppress
from copy import copy
from itertools import islice

from msgspec.structs import asdict

from reefline.errors import StoreError
from reefline.formats.record import Record
from reefline.pipeline.context import failing_open
from reefline.pipeline.relief import Reliever
from reefline.plans.lookup import Plans
from reefline.settings.model import Settings
from reefline.store.base import Store
from reefline.store.briefs import DEFAULT_TOKENS, StoredBrief, name_of
from reefline.wire.agent_signs import recall_tool
from reefline.wire.body import BodyReader, RequestBody
from reefline.wire.messages import total
from reefline.wire.tokens import TokenizerLoader
from reefline_rules.plan import Options

_DELAY_S = 20
_AT_SHUTDOWN = 8


class Briefs:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        plans: Plans,
        reliever: Reliever,
        bodies: BodyReader,
        tokenizers: TokenizerLoader,
    ) -> None:
        self._settings, self._store, self._plans = settings, store, plans
        self._reliever, self._bodies, self._tokenizers = reliever, bodies, tokenizers
        self._due: dict[str, asyncio.Task[None]] = {}

    def follow(self, record: Record) -> None:
        """Save the conversation's brief a little after a relief or a refusal, once for several in a row."""
        if record.outcome in ("relieved", "refused") and record.conversation not in self._due:
            self._due[record.conversation] = asyncio.create_task(self._refresh_soon(record))

    async def close(self) -> None:
        due = set(self._due)
        for task in self._due.values():
            task.cancel()
        newest = dict.fromkeys(history.conversation for history in self._bodies.recent() if history.answered())
        with suppress(StoreError):
            for conversation in due.union(islice(newest, _AT_SHUTDOWN)) - {""}:
                await self.refresh(conversation, DEFAULT_TOKENS)

    async def refresh(self, conversation: str, tokens: int) -> bool:
        """Return whether this process has the conversation."""
        history = next((found for found in self._bodies.recent() if found.conversation == conversation), None)
        if history:
            await self._save(history, tokens)
        return history is not None

    async def _refresh_soon(self, record: Record) -> None:
        await asyncio.sleep(_DELAY_S)
        with failing_open(copy(record)), suppress(StoreError):  # the journal's writer reports a store that fails
            await self.refresh(record.conversation, DEFAULT_TOKENS)
        del self._due[record.conversation]

    async def _save(self, history: RequestBody, tokens: int) -> None:
        await total(history.entries, self._tokenizers.tokenizer)
        stored = (await self._plans.find(history, None)).stored
        salt = bytes.fromhex(stored.salt) if stored else secrets.token_bytes(16)
        options = Options(salt, self._settings.pins, recall_tool(history))
        brief = await self._reliever.in_worker(self._reliever.planner.brief, history.messages(), options, tokens)
        kept = StoredBrief(
            conversation=history.conversation,
            time=time.time(),
            messages=len(history.links),
            cap=tokens,
            opening=brief.opening,
            index=brief.index,
            request=brief.request,
        )
        cites = [original.id for original in brief.originals]
        id = await self._plans.archive(json.dumps(asdict(kept)).encode(), cites, brief.originals, history.caller)
        await self._store.values.put(name_of(history.conversation), id.encode(), self._settings.keep_days * 86400)
