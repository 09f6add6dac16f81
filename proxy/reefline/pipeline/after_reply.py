"""The work that waits until the client has its reply: counting, learning, and getting ready for the next relief."""

import asyncio
import logging
from typing import TYPE_CHECKING

from reefline._util.lru import Lru
from reefline.formats.record import CacheMiss, Record
from reefline.judge import Judge
from reefline.pipeline.context import Turn
from reefline.pipeline.diagnosis import diagnose
from reefline.pipeline.handoff import Briefs
from reefline.pipeline.relief import Reliever
from reefline.plans.lookup import Draft
from reefline.sizing import prompt_cache
from reefline.sizing.pressure import Anchor, Count
from reefline.sizing.windows import Windows
from reefline_rules.conversation import Role
from reefline_rules.plan import Plan

if TYPE_CHECKING:
    from reefline_rules.hindsight import Hindsight

log = logging.getLogger("reefline")

# Shares of the trigger from which the planner reads along, and the judge is asked ahead.
_PREPARE_FROM, _ASK_FROM = 0.5, 0.6
_BUSY_JOBS = 2  # work that can be skipped must not queue up before a relief, holding its request in memory
_MOST_BYTES_PER_TOKEN = 12


class Aftermath:
    def __init__(self, reliever: Reliever, windows: Windows, judge: Judge, briefs: Briefs) -> None:
        self._reliever, self._windows, self._judge, self._briefs = reliever, windows, judge, briefs
        self._hindsights: Lru[str, asyncio.Task[Hindsight]] = Lru(256)
        self._told: Lru[tuple[str, str], bool] = Lru(256)

    async def account(self, turn: Turn) -> None:
        """Complete the record, and anchor the conversation on what the provider reported."""
        record, seen = turn.record, turn.seen
        sent = Draft(turn.history) if record.shadow else turn.draft
        if seen and record.usage and record.usage.input * _MOST_BYTES_PER_TOKEN > seen.size:
            # The next request may come before this one has been counted.
            seen.anchor = Anchor(record.model, Count("", 0, seen.size), record.usage.input)
        turn.tokenizer = turn.tokenizer or turn.tokenizers.tokenizer
        if not record.diagnosis:
            await self.size_up(turn, of_bytes=False)
        if seen:
            seen.tokens, seen.anchor = record.tokens_in if record.shadow else record.tokens_out, turn.anchor
            if record.usage:
                count = await turn.count(sent)
                record.counted_in, record.counted, _ = count
                seen.anchor = turn.estimator.learn(record.model, turn.anchor, count, record.usage.input)
                if seen.anchor and seen.anchor is not turn.anchor:
                    seen.tokens = seen.anchor.reported
                    self._windows.accepted(turn.request.route, record.model, seen.tokens)
                seen.cached = seen.cached or bool(record.usage.cached or record.usage.cache_write)
                record.cache_miss = _cache_miss(turn)
        await self._look_back(turn)
        self._tell(turn)

    async def size_up(self, turn: Turn, of_bytes: bool) -> None:
        record, draft = turn.record, turn.refused_draft or turn.draft
        record.tokens_out = await turn.measure(draft)
        record.tokens_in = await turn.measure(Draft(turn.history)) if draft.stored else record.tokens_out
        if record.outcome == "refused" and not record.shadow:
            record.bytes_out = draft.size()
        if record.steps or record.outcome in ("relieved", "refused"):
            plan, makeup = draft.stored.plan if draft.stored else Plan(), self._reliever.planner.makeup
            shares = await self._reliever.in_worker(makeup, turn.history.messages(), plan, turn.options())
            record.diagnosis = diagnose(turn, shares, record.tokens_out, of_bytes)

    async def look_ahead(self, turn: Turn) -> None:
        record, trigger = turn.record, turn.limits.trigger
        if record.counting:
            return
        if trigger and record.tokens_in > trigger * _PREPARE_FROM and self._reliever.jobs < _BUSY_JOBS:
            messages, planner = turn.history.messages(), self._reliever.planner
            await self._reliever.in_worker(planner.prepare, messages)
            if self._judge.enabled and record.tokens_out > trigger * _ASK_FROM:
                self._judge.ask_ahead(await self._reliever.in_worker(planner.candidates, messages, turn.options()))
        self._briefs.follow(record)

    async def _look_back(self, turn: Turn) -> None:
        """Note what the model's newest calls say about the cuts that it was shown."""
        last, stored, history = turn.last, turn.draft.stored, turn.history
        if not (last and stored and last.plan_id == turn.draft.plan_id) or turn.record.counting:
            return
        if not (making := self._hindsights.get(last.plan_id)):
            job = self._reliever.in_worker(self._reliever.planner.hindsight, history.messages(), stored.plan)
            self._hindsights.put(last.plan_id, making := asyncio.create_task(job))
        hindsight = await making
        answer = [entry.message for entry in history.entries[last.depth :] if entry.message.role is Role.MODEL]
        turn.record.regrets = [regret for message in answer for regret in hindsight.regrets(message)]

    def _tell(self, turn: Turn) -> None:
        record, key = turn.record, (turn.record.route, turn.record.model)
        if record.outcome in ("relieved", "refused"):
            log.info("%s", _headline(record))
        for warning in record.warnings:
            log.warning("Request %s: %s", record.id, warning)
        unknown = record.reason == "unknown-window" and not self._windows.pending(turn.request.route, record.model)
        if unknown and not self._told.get(key):
            self._told.put(key, True)
            log.warning(
                "The window of %r is unknown, so nothing is shortened until the provider refuses a request. "
                "Set --window to relieve in time",
                record.model,
            )


def _headline(record: Record) -> str:
    verb = f"would be {record.outcome}" if record.shadow else record.outcome
    return f"Request {record.id} {verb} ({record.reason}): {record.tokens_in:,} -> {record.tokens_out:,} tokens"


def _cache_miss(turn: Turn) -> CacheMiss:
    record, last = turn.record, turn.last
    assert record.usage and turn.seen
    if not turn.seen.cached:
        return ""
    edited = not record.shadow and (record.outcome == "relieved" or bool(last and last.plan_id != turn.draft.plan_id))
    if not (edited or (last and record.usage.cached < last.tokens / 2)):
        return ""
    if prompt_cache.has_expired(record.model, turn.history, record.idle_s or 0):
        return "expiry"
    return "edit" if edited else "other"
