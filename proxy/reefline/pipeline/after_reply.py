"""The work that waits until the client has its reply: counting, learning, and getting ready for the next relief."""

import asyncio
import logging
from typing import TYPE_CHECKING

from cachetools import LRUCache

from reefline.formats.record import CacheMiss, Record
from reefline.judge import Judge
from reefline.pipeline.compactions import Compactions
from reefline.pipeline.context import Attempt, RequestContext
from reefline.pipeline.diagnosis import diagnose
from reefline.pipeline.measuring import Measurer
from reefline.pipeline.meter import Meter
from reefline.pipeline.planner_threads import PlannerThreads
from reefline.pipeline.proposing import Proposer
from reefline.plans.draft import Draft
from reefline.sizing import prompt_cache
from reefline.sizing.pressure import Figure
from reefline.sizing.previous import Counted
from reefline.sizing.windows import Windows
from reefline.wire.dialects.base import ServerHistory
from reefline.wire.messages import NO_TEXT
from reefline_rules.conversation import Role
from reefline_rules.plan import Plan

if TYPE_CHECKING:
    from reefline_rules.hindsight import Hindsight

log = logging.getLogger("reefline")
_PREPARE_FROM = 0.5  # of the trigger; from there on, the planner reads along
_PREPARE_EVERY = 8000  # bytes, since each pass has a fixed cost
_PROVIDER_EDITS = ("context_management", "truncation", "transforms", "plugins")


class AfterReply:
    def __init__(
        self, windows: Windows, measurer: Measurer, proposer: Proposer, threads: PlannerThreads, judge: Judge
    ) -> None:
        self._windows, self._measurer, self._proposer, self._threads = windows, measurer, proposer, threads
        self._judge, self._compactions = judge, Compactions(windows)
        self._hindsights = LRUCache[str, tuple[str, "asyncio.Task[Hindsight]"]](256)
        self._told = LRUCache[tuple[str, ...], bool](256)

    async def record_usage(
        self, record: Record, context: RequestContext, attempt: Attempt, meter: Meter, summed: bool
    ) -> Counted:
        """Weigh what the provider reported, and anchor the conversation on it if it is within reason."""
        body, window, usage = context.body, attempt.room.window, record.usage
        before = await context.previous.figures() if context.previous else Counted()
        count = await meter.count(Draft(body) if context.settings.shadow else attempt.draft)
        if not usage or context.counting:
            return Counted(meter.calibration, meter.scale.tokens(count), before.cached)
        figure = Figure(
            count,
            usage.input,
            usage.output,
            len(body.links),
            summed,
            body.tools().hosted,
            window.size if window and window.truncates else None,
            bool(body.links[-1].thinking_count or body.fields.keys() & _PROVIDER_EDITS),
        )
        estimator = self._measurer.estimator
        calibration, believed, record.truncated = estimator.weigh(
            context.model, context.conversation, meter.calibration, figure
        )
        tokens = estimator.scale(context.model, calibration.anchor, count).tokens(count)
        if believed:
            record.counted_in, record.counted, record.counted_media = count.unit, count.local, count.media
            await self._windows.accepted(context.query, usage.input)
        cached = before.cached or bool(usage.cached or usage.cache_write)
        record.cache_miss = _cache_miss(record, context, attempt, before.tokens) if cached else ""
        return Counted(calibration, tokens, cached)

    async def record_diagnosis(self, record: Record, context: RequestContext, attempt: Attempt, meter: Meter) -> None:
        if attempt.planning.steps or record.outcome in ("relieved", "refused"):
            await context.body.load(meter.counter)
            messages, options = context.body.messages(), context.options()
            plan = attempt.draft.stored.plan if attempt.draft.stored else Plan()
            if record.outcome == "relieved":  # now, while the planner has this history at hand
                self._look_back(context, attempt.draft, is_new=True)
            shares = await self._threads.run(
                context.body, lambda planner: planner.makeup(messages, plan, options), True
            )
            record.diagnosis = diagnose(record, context.body, shares)

    async def record_effects(self, record: Record, context: RequestContext, attempt: Attempt, meter: Meter) -> None:
        """Note whether the client has compacted, and what the model's newest calls say about the cuts that it saw."""
        tokens = record.usage.input if record.usage else 0
        record.client_compacted = await self._compactions.notice(context, attempt, tokens)
        previous, stored, body = context.previous, attempt.draft.stored, context.body
        if not (previous and stored and previous.plan_id == attempt.draft.plan_id) or context.counting:
            return
        plan_id, making = self._hindsights.get(context.conversation, ("", None))
        if not making or plan_id != previous.plan_id:
            await body.load(meter.counter)
            making = self._look_back(context, attempt.draft, is_new=False)
        hindsight = await making
        answer = [entry.message for entry in body.entries[previous.depth :] if entry.message.role is Role.MODEL]
        record.regrets = [regret for message in answer for regret in hindsight.regrets(message)]

    async def look_ahead(self, record: Record, context: RequestContext, attempt: Attempt, meter: Meter) -> None:
        body, trigger = context.body, attempt.room.limits.trigger
        if context.counting or not trigger or body.unloaded() or self._threads.is_busy(body):
            return
        if not context.settings.replay:
            self._threads.warm_up()
        if record.tokens_in > trigger * _PREPARE_FROM:
            read = body.links[min(context.previous.depth, len(body.links)) - 1].end if context.previous else 0
            if body.links[-1].end // _PREPARE_EVERY > read // _PREPARE_EVERY:
                await self._threads.read_ahead(body, attempt.room.limits.idle)
            if self._judge.enabled:
                await self._judge.observe(
                    await self._proposer.situation(context, attempt.room, meter, attempt.draft, "")
                )

    def log_outcome(self, record: Record, context: RequestContext) -> None:
        if record.outcome in ("relieved", "refused"):
            verb = f"would be {record.outcome}" if record.shadow else record.outcome
            sizes = f"{record.tokens_in:,} -> {record.tokens_out:,} tokens"
            log.info("Request %s %s (%s): %s", record.id, verb, record.reason, sizes)
        for warning in record.warnings:
            log.warning("Request %s: %s", record.id, warning)
        if record.truncated:
            log.warning("Request %s: the server's count shows that it cut the prompt without saying so", record.id)
        if record.client_compacted:
            log.info("Request %s: %s compacted its history by itself", record.id, record.agent)
        unknown = record.reason == "unknown-window" and not self._windows.is_pending(context.query)
        if unknown and not (context.query.ollama is not None or self._was_told(record.route, record.model)):
            log.warning(
                "The window of %r is unknown, so nothing is shortened until the provider refuses a request. "
                "Set --window to relieve in time",
                record.model,
            )

    def log_held_history(self, held: ServerHistory) -> None:
        if not self._was_told(held.field):
            log.warning("The provider holds the history (%s), so Reefline cannot shorten it. To change that, %s", *held)

    def _look_back(self, context: RequestContext, draft: Draft, is_new: bool) -> "asyncio.Task[Hindsight]":
        assert draft.stored
        messages, plan, options = context.body.messages(), draft.stored.plan, context.options()
        if is_new:  # the planner leaves a history's last turn to be judged, so an empty one stands for the next
            messages += [NO_TEXT[Role.MODEL], NO_TEXT[Role.CLIENT]]
        job = self._threads.run(context.body, lambda planner: planner.hindsight(messages, plan, options), True)
        self._hindsights[context.conversation] = draft.plan_id, (making := asyncio.create_task(job))
        return making

    def _was_told(self, *subject: str) -> bool:
        told, self._told[subject] = subject in self._told, True
        return told


def _cache_miss(record: Record, context: RequestContext, attempt: Attempt, last_tokens: int) -> CacheMiss:
    assert record.usage
    previous, relieved = context.previous, record.outcome == "relieved"
    edited = not record.shadow and (relieved or bool(previous and previous.plan_id != attempt.draft.plan_id))
    if not (edited or record.usage.cached < last_tokens / 2):
        return ""
    if prompt_cache.has_expired(context.model, context.body, attempt.idle_s or 0):
        return "expiry"
    return "edit" if edited else "other"
