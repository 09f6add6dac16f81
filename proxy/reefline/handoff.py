"""Briefs, from which a new conversation can go on.

The journal holds no bodies, so a brief is made from the newest request that a proxy still has in memory: when it is
asked for, and otherwise at each relief, refusal and shutdown, so that one outlives the process.
"""

import json
import secrets
import time

from msgspec.structs import asdict

from reefline.clients import recall_tool
from reefline.entries import total
from reefline.history import Histories, History
from reefline.plans import Plans
from reefline.relief import Reliever
from reefline.settings import Settings
from reefline.store.base import Store
from reefline.stored_brief import DEFAULT_TOKENS, StoredBrief, name_of
from reefline.tokens import Vocabulary
from reefline.turn import Turn
from reefline_rules.plan import Options

_AT_SHUTDOWN = 8


class Briefs:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        plans: Plans,
        reliever: Reliever,
        histories: Histories,
        vocabulary: Vocabulary,
    ) -> None:
        self._settings, self._store, self._plans = settings, store, plans
        self._reliever, self._histories, self._vocabulary = reliever, histories, vocabulary

    async def follow(self, turn: Turn) -> None:
        if turn.record.outcome in ("relieved", "refused"):
            await self._save(turn.history, DEFAULT_TOKENS)

    async def refresh(self, conversation: str, tokens: int) -> bool:
        """Return whether this process has the conversation."""
        history = next((found for found in self._histories.recent() if found.conversation == conversation), None)
        if history:
            await self._save(history, tokens)
        return history is not None

    async def save_newest(self) -> None:
        newest = {history.conversation: history for history in reversed(self._histories.recent()) if history.answered()}
        for history in list(newest.values())[-_AT_SHUTDOWN:]:
            await self._save(history, DEFAULT_TOKENS)

    async def _save(self, history: History, tokens: int) -> None:
        await total(history.entries, self._vocabulary.ruler)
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
        await self._store.put(name_of(history.conversation), id.encode(), self._settings.keep_days * 86400)
