"""Measures a request, asks the policy what to do, and carries that out."""

import asyncio
from weakref import WeakValueDictionary

from msgspec.structs import replace

from reefline.pipeline.context import Attempt, RequestContext
from reefline.pipeline.measuring import Measurer, is_likely_over
from reefline.pipeline.meter import Meter, excess
from reefline.pipeline.planner_threads import PlannerThreads, lane_of
from reefline.pipeline.proposing import Proposal, Proposer
from reefline.pipeline.rooms import find_room
from reefline.plans.lookup import Plans
from reefline.sizing import prompt_cache
from reefline.sizing.windows import Windows
from reefline_rules.policy import Action, Decision, Measurements, Size, decide, largest_useful


class Reliever:
    def __init__(
        self, plans: Plans, windows: Windows, measurer: Measurer, proposer: Proposer, threads: PlannerThreads
    ) -> None:
        self._plans, self._windows, self._measurer, self._proposer = plans, windows, measurer, proposer
        self._threads = threads
        self._planning = WeakValueDictionary[tuple[bytes, int], asyncio.Lock]()

    async def relieve_if_needed(self, context: RequestContext, attempt: Attempt) -> Attempt:
        attempt, expired, plain = await self._screen(context, attempt)
        if plain:
            return replace(attempt, decision=plain)
        body, limits = context.body, attempt.room.limits
        if is_likely_over(context, attempt.draft, limits.trigger) and not (
            attempt.meter or self._threads.is_busy(body)
        ):
            self._threads.read_ahead(body, limits.idle)  # while another core counts
        meter = attempt.meter or await self._measurer.meter(context, attempt.draft)
        meter = await self._measurer.checked(context, attempt.room, meter, attempt.draft)
        attempt = replace(attempt, meter=meter)
        arrival = None
        if _has_large_arrival(context, attempt):
            arrival = await self._proposer.apply_arrival_floor(context, meter, attempt.draft)

        measured = await self._measure(context, attempt, meter, arrival, expired)
        if decide(measured).action is Action.RELIEVE and await self._windows.changed(context.query):
            attempt = replace(attempt, room=await find_room(context, self._windows, attempt.guesses))
            measured = await self._measure(context, attempt, meter, arrival, expired)
        if decide(measured) == (Action.RELIEVE, "trigger"):
            repeat = await self._measurer.was_sent_before(context, attempt.draft)
            measured = replace(measured, sent_before=context.hook.record_or_replay("repeat", repeat))
        attempt = replace(attempt, decision=(decision := decide(measured)))

        if decision.action is Action.RELIEVE:
            # Conversations that share their opening take turns, since one's plan may serve the others.
            family = context.body.opening().clockless_hash, lane_of(context.body)
            async with self._planning.setdefault(family, asyncio.Lock()):
                reused = None if arrival or decision.reason != "trigger" else await self._reuse(context, attempt, meter)
                attempt = reused or await self.plan(context, attempt, meter, measured, arrival)
        if arrival and attempt.decision and attempt.decision.action in (Action.FORWARD, Action.DECLINE):
            attempt = await self.commit(context, attempt, arrival, "arrival")
        return attempt

    async def plan(
        self,
        context: RequestContext,
        attempt: Attempt,
        meter: Meter,
        measured: Measurements,
        over: Proposal | None = None,
    ) -> Attempt:
        """Make a plan, and use it if the policy says so."""
        current, window = over.draft if over else attempt.draft, attempt.room.window
        useful = largest_useful(measured)
        proposal = await self._proposer.propose(context, attempt.room, meter, current, not measured.refused, useful)
        size = Size(proposal.at_most or 0, *excess(proposal.draft, window))
        decision = decide(replace(measured, proposal=size))
        if useful is not None and proposal.at_least:
            decision = decide(replace(measured, proposal=Size(max(proposal.at_least, useful + 1))))
        elif not 0 < size.tokens <= (measured.limits.usable or 0) or decision.action is not Action.RELIEVE:
            decision = decide(replace(measured, proposal=await meter.size(proposal.draft, window)))
        planning = replace(proposal.planning, ms=attempt.planning.ms + proposal.planning.ms)
        if decision.action is Action.RELIEVE:
            return await self.commit(context, replace(attempt, planning=planning), proposal, decision.reason)
        if decision.action is Action.REFUSE:
            smallest = attempt.draft if measured.refused else proposal.draft
            return replace(attempt, draft=smallest, decision=decision, planning=planning)
        declined_at = measured.size.tokens if decide(measured).reason == "trigger" else attempt.declined_at
        return replace(attempt, decision=decision, planning=replace(planning, warnings=()), declined_at=declined_at)

    async def commit(self, context: RequestContext, attempt: Attempt, proposal: Proposal, cause: str) -> Attempt:
        """Store a plan. One that rests on a guess is bound later, once the provider has served it."""
        draft = await self._plans.save(proposal.draft, proposal.originals)
        replaces = attempt.draft.binding or attempt.replaces
        attempt = replace(
            attempt, draft=draft, decision=Decision(Action.RELIEVE, cause), declined_at=0, replaces=replaces
        )
        return attempt if attempt.guesses else await self.bind(context, attempt)

    async def bind(self, context: RequestContext, attempt: Attempt) -> Attempt:
        standing = await self._plans.bind(attempt.draft, self._proposer.reader(context), attempt.replaces)
        if standing.plan_id == attempt.draft.plan_id:
            self._plans.offer(standing)
            return replace(attempt, draft=standing)
        return replace(attempt, draft=standing, decision=Decision(Action.FORWARD))  # another request came first

    async def _screen(self, context: RequestContext, attempt: Attempt) -> tuple[Attempt, bool, Decision | None]:
        """Whether the cache has expired, and the decision if the request is too small to need counting."""
        hook, draft, limits, window = context.hook, attempt.draft, attempt.room.limits, attempt.room.window
        bound, expired = 0, False
        if limits.trigger:
            bound = hook.record_or_replay("bound", await self._measurer.upper_bound(context, draft, limits.idle))
        if bound > limits.idle:
            attempt = replace(attempt, idle_s=await self._measurer.idle_s(context))
            can_expire = not (context.counting or (window and window.local))
            expired = can_expire and prompt_cache.has_expired(context.model, context.body, attempt.idle_s or 0)
            expired = hook.record_or_replay("expired", expired)
        decision = decide(Measurements(limits, Size(bound, *excess(draft, window)), cache_expired=expired))
        crowds_output = window and window.size and window.reserves == "all" and bound + context.output > window.size
        is_plain = decision.action is Action.FORWARD and not (crowds_output or _has_large_arrival(context, attempt))
        return attempt, expired, decision if is_plain else None

    async def _measure(
        self, context: RequestContext, attempt: Attempt, meter: Meter, arrival: Proposal | None, expired: bool
    ) -> Measurements:
        draft, window = arrival.draft if arrival else attempt.draft, attempt.room.window
        ceiling = window.ceiling(context.output) if window and window.authoritative and not context.counting else None
        if ceiling and window and not window.truncates:
            ceiling += meter.guessed(await meter.count(draft))
        declined_at = context.hook.record_or_replay("declined_at", attempt.declined_at)
        return Measurements(attempt.room.limits, await meter.size(draft, window), ceiling, expired, False, declined_at)

    async def _reuse(self, context: RequestContext, attempt: Attempt, meter: Meter) -> Attempt | None:
        reader, body, previous = self._proposer.reader(context), context.body, context.previous
        offered = await self._plans.reusable(attempt.draft, reader)
        if not (offered and offered.stored):
            return None
        size = await meter.size(offered, attempt.room.window)
        if decide(Measurements(attempt.room.limits, size)).action is not Action.FORWARD:
            return None
        # If the turn before went under this plan and yet its binding doesn't match, the client rewrites its newest
        # messages. The new binding then stops short of those.
        goes_on = bool(previous and previous.plan_id == offered.plan_id and previous.depth < body.last_model_end())
        depth = max(body.last_model_end(), offered.reach, offered.stored.plan.evidence_reach or 0) if goes_on else 0
        decision = Decision(Action.FORWARD) if goes_on else Decision(Action.RELIEVE, "trigger")
        return replace(
            attempt, draft=await self._plans.bind(offered, reader, None, depth), decision=decision, declined_at=0
        )


def _has_large_arrival(context: RequestContext, attempt: Attempt) -> bool:
    body, floor, binding = context.body, context.policy.arrival_floor, attempt.draft.binding
    if not floor or not (answered := body.last_model_end()) or (binding and binding.depth == len(body.links)):
        return False
    return any(entry.size > floor for entry in body.entries[answered:])


def with_room_for_output(context: RequestContext, attempt: Attempt, tokens: int) -> Attempt:
    """Lower the output limit where it alone would keep an input of that size from fitting."""
    window = attempt.room.window
    if context.counting or not (window and window.size and window.reserves == "all"):
        return attempt
    left = window.size - tokens
    if not (context.output > left and tokens <= (window.ceiling(context.output) or 0)):
        return replace(attempt, output_limit=0)
    return replace(attempt, output_limit=max(left - tokens // 50, left // 2))
