"""Asks the planner for a plan, in its own units, and writes the answer into a draft. Nothing is stored yet."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import structs

from reefline.formats.plan import StoredPlan
from reefline.formats.record import Consultation
from reefline.judge import Judge, Situation
from reefline.pipeline.context import Planning, RequestContext, Room
from reefline.pipeline.measuring import Measurer
from reefline.pipeline.meter import Meter
from reefline.pipeline.planner_threads import PlannerThreads
from reefline.plans.draft import Draft
from reefline.plans.lookup import Plans, Reader
from reefline.sizing.pressure import Count, Scale
from reefline_rules.plan import Budget, Original, Plan, Relief

_UNLIMITED = 1 << 40
_BYTES_TARGET = 0.7
_BOUND_MARGIN = 1.02  # the planner only estimates even the least that a plan leaves
ESTIMATE_ERROR = 1.1
"""The most by which the planner's estimate of a plan is taken to be low."""


class Proposal(NamedTuple):
    draft: Draft
    originals: tuple[Original, ...] = ()
    planning: Planning = Planning()
    at_most: int | None = None
    """In the provider's tokens, by the planner's estimate. None if it has to be counted."""
    at_least: int | None = None
    """Set if no plan was made, because none could be useful. The draft is then the one that there was."""


class Proposer:
    def __init__(self, plans: Plans, measurer: Measurer, threads: PlannerThreads, judge: Judge) -> None:
        self._plans, self._measurer, self._threads, self._judge = plans, measurer, threads, judge

    def reader(self, context: RequestContext) -> Reader:
        body, counter = context.body, partial(self._measurer.counter, context.model)

        async def rebuild(stored: StoredPlan) -> tuple[Original, ...]:
            await body.load(await counter())
            messages, options = body.messages(), context.options(stored.salt)
            return await self._threads.run(body, lambda planner: planner.originals(messages, stored.plan, options))

        return Reader(context.model, body.tools().recall, counter, rebuild)

    async def situation(
        self, context: RequestContext, room: Room, meter: Meter, draft: Draft, salt: str, useful: int | None = None
    ) -> Situation:
        """All that the planner and the judge need, with the limits for the messages alone in Reefline's count."""
        body, limits, window = context.body, room.limits, room.window
        await body.load(meter.counter)
        count, preamble = await meter.count(draft), body.preamble.values()
        scale, fixed = _for_planner(meter.scale, count), sum(entry.tokens for entry in preamble)
        usable = _UNLIMITED if limits.usable is None else limits.usable
        limit, target, trigger = (
            max(0, scale.to_local(min(tokens or usable, usable)) - fixed)
            for tokens in (usable, limits.target, limits.trigger)
        )
        ratio = usable / max(1, scale.to_local(usable))
        budget = Budget(target, limit, None, ratio, room=math.ceil(limits.room / ratio) if ratio else None)
        if useful is not None:
            budget = replace(budget, useful=int(scale.to_local(useful) * _BOUND_MARGIN) - fixed)
        if window:
            budget = replace(
                budget, max_images=window.max_images, max_messages=window.max_messages, max_string=window.max_string
            )
            if window.max_bytes:
                left = int(window.max_bytes * _BYTES_TARGET) - sum(entry.size for entry in preamble)
                budget = replace(budget, max_bytes=max(0, left))
        size, run = count.local + count.media - fixed, partial(self._threads.run, body)
        return Situation(
            context.conversation, context.model, body.messages(), budget, context.options(salt), trigger, size, run
        )

    async def propose(
        self, context: RequestContext, room: Room, meter: Meter, current: Draft, unsure: bool, useful: int | None
    ) -> Proposal:
        """`unsure` says that no refusal has confirmed the count, so a provider that refuses honestly may decide.

        A plan that leaves more than `useful` would be declined.
        """
        began, salt = time.perf_counter(), self._salt(context, current)
        situation = await self.situation(context, room, meter, current, salt, useful)
        verdicts, judge = await self._judge.advise(situation) if self._judge.enabled else ({}, None)
        verdicts = context.hook.record_or_replay("verdicts", verdicts, dict[str, float])
        plan = partial(self._plan, context, meter, current, situation, salt, verdicts, judge)
        proposal = await plan(situation.budget)
        received = await meter.count(current)
        if unsure and (proposal.planning.warnings or meter.guessed(received)) and not _truncates(room):
            budget, doubt = situation.budget, partial(_doubt, room, meter, received)
            might_fit = int((budget.limit + doubt(received) / (budget.ratio or 1)) * _BOUND_MARGIN)
            gentle = await plan(replace(budget, keep_pins=True, useful=might_fit))
            count = await meter.count(gentle.draft)
            if not gentle.at_least and meter.scale.tokens(count) - doubt(count) <= (room.limits.usable or _UNLIMITED):
                proposal = gentle
        return proposal._replace(planning=structs.replace(proposal.planning, ms=(time.perf_counter() - began) * 1000))

    async def apply_arrival_floor(self, context: RequestContext, meter: Meter, current: Draft) -> Proposal | None:
        """Excerpt results above the floor. Nothing has been built on them, so no thinking is invalidated."""
        body, floor = context.body, round((context.policy.arrival_floor or 0) / meter.scale.ratio)
        await body.load(meter.counter)
        old = current.stored or self._stored(context, Plan(), self._salt(context, current), 0)
        messages, options = body.messages(), context.options(old.salt)
        if not (
            relief := await self._threads.run(body, lambda planner: planner.admit(messages, floor, options, old.plan))
        ):
            return None
        cites = tuple(dict.fromkeys((*old.cites, *(original.id for original in relief.originals))))
        stored = structs.replace(old, plan=relief.plan, cites=cites, request=context.id)
        return Proposal(await self._plans.draft(body, self.reader(context), stored), relief.originals)

    async def without_thinking(self, context: RequestContext, current: Draft) -> Proposal:
        old = current.stored or self._stored(context, Plan(), self._salt(context, current), 0)
        stored = structs.replace(
            old, remove_thinking=True, stale_thinking_before=len(context.body.links), request=context.id
        )
        return Proposal(await self._plans.draft(context.body, self.reader(context), stored))

    async def _plan(
        self,
        context: RequestContext,
        meter: Meter,
        current: Draft,
        situation: Situation,
        salt: str,
        verdicts: dict[str, float],
        judge: Consultation | None,
        budget: Budget,
        again: bool = True,
    ) -> Proposal:
        body, previous = context.body, current.stored.plan if current.stored else None
        relief: Relief = await situation.run(
            lambda planner: planner.relieve(situation.messages, budget, situation.options, verdicts, previous)
        )
        fixed, received = sum(entry.tokens for entry in body.preamble.values()), await meter.count(current)
        if relief.is_useless:
            least = _for_planner(meter.scale, received).to_provider(fixed + relief.tokens)
            return Proposal(current, planning=Planning(relief.steps, relief.warnings, judge), at_least=least)
        removes = current.stored and current.stored.remove_thinking
        stored = structs.replace(
            self._stored(context, relief.plan, salt, len(body.links)),
            remove_thinking=bool(removes or body.dialect.must_remove_thinking(body, context.model)),
            cites=tuple(original.id for original in relief.originals),
        )
        draft = await self._plans.draft(body, self.reader(context), stored)
        if again and relief.tokens <= budget.limit < relief.tokens * ESTIMATE_ERROR + received.media:
            counted = _for_planner(meter.scale, received).to_local(await meter.tokens(draft)) - fixed
            if counted > budget.limit:  # the planner's estimate was low, and that decides the fit
                share = 0.98 * relief.tokens / counted
                budget = replace(budget, target=int(budget.target * share), limit=int(budget.limit * share))
                return await self._plan(context, meter, current, situation, salt, verdicts, judge, budget, False)
        steps = tuple(replace(step, saved=meter.scale.part(step.saved)) for step in relief.steps)
        at_most = (
            None
            if body.tallies.up_to[-1].media
            else meter.scale.to_provider(fixed + int(relief.tokens * ESTIMATE_ERROR))
        )
        return Proposal(draft, relief.originals, Planning(steps, relief.warnings, judge), at_most)

    def _salt(self, context: RequestContext, current: Draft) -> str:
        if current.stored:
            return current.stored.salt
        return context.hook.record_or_replay("salt", self._plans.salt(context.body))

    def _stored(self, context: RequestContext, plan: Plan, salt: str, stale_before: int) -> StoredPlan:
        tool = context.body.tools().recall or ""
        return StoredPlan(
            plan=plan,
            salt=salt,
            stale_thinking_before=stale_before,
            request=context.id,
            model=context.model,
            recall_tool=tool,
        )


def _for_planner(scale: Scale, count: Count) -> Scale:
    """The planner adds text and media up in one unit, so with media it gets their average."""
    return Scale(scale.tokens(count) / (count.local + count.media)) if count.media else scale


def _doubt(room: Room, meter: Meter, received: Count, count: Count) -> int:
    """By how many tokens the count of one form of a request may be too high."""
    is_sure = room.window and room.window.authoritative
    return meter.guessed(count) + (0 if is_sure else meter.text_error(received, count))


def _truncates(room: Room) -> bool:
    return bool(room.window and room.window.truncates)
