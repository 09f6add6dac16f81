"""What to try next when the provider objects to a request.

| The provider's reply                                    | Next                                               |
|---------------------------------------------------------|----------------------------------------------------|
| Too large, with no figures, though it should have fitted | The same request again, one at a time              |
| Too large only with the output that it asks for         | A lower output limit                               |
| Too large                                               | A harder relief, up to four times                  |
| A 400 that gives no cause, after the conversation grew  | A harder relief, once                              |
| Thinking that is bound to another history               | The same without that thinking                     |
"""

from msgspec.structs import replace

from reefline.pipeline.context import Attempt, RequestContext
from reefline.pipeline.measuring import Measurer
from reefline.pipeline.meter import Meter
from reefline.pipeline.proposing import Proposer
from reefline.pipeline.relay import Relay
from reefline.pipeline.relief import Reliever, with_room_for_output
from reefline.pipeline.rooms import find_room
from reefline.plans.draft import Draft
from reefline.plans.lookup import Plans
from reefline.sizing.pressure import Figure
from reefline.sizing.windows import Windows
from reefline.wire.overflow import Overflow
from reefline_rules.policy import Action, Decision, Measurements

RETRY_SHARES = (0.6, 0.45, 0.3, 0.2)
"""After each refusal for size, the most that the next attempt aims at, as a share of the last."""
RESEND_PAUSES_S = (0.2, 0.8, 2.0, 4.0)
"""llama.cpp's slots share one cache, so it can refuse a request that fits while others are running."""
_LEAST_SUSPECT_TOKENS = 2000


class Recovery:
    def __init__(
        self, plans: Plans, windows: Windows, measurer: Measurer, proposer: Proposer, reliever: Reliever
    ) -> None:
        self._plans, self._windows, self._measurer = plans, windows, measurer
        self._proposer, self._reliever = proposer, reliever

    async def next_attempt(self, context: RequestContext, attempt: Attempt, relay: Relay) -> Attempt | None:
        """None if the client is to have the provider's reply."""
        if context.settings.shadow:
            return None
        if await self._objects_to_thinking(context, attempt.draft, relay.complaint()):
            relieved = attempt.decision and attempt.decision.action is Action.RELIEVE
            cause = attempt.decision.reason if attempt.decision and relieved else "thinking"
            proposal = await self._proposer.without_thinking(context, attempt.draft)
            return await self._reliever.commit(context, attempt, proposal, cause)
        if context.counting or not (refusal := relay.refusal()):
            return None
        meter = attempt.meter or await self._measurer.meter(context, attempt.draft)
        attempt, tokens = replace(attempt, meter=meter, pause_s=0), await meter.tokens(attempt.draft)
        if refusal.about == "output":
            return await self._lower_output(context, attempt, meter, refusal)
        if refusal.about == "unstated":
            return await self._try_smaller(context, attempt, meter, refusal, tokens)
        pauses = RESEND_PAUSES_S if relay.status != 400 else RESEND_PAUSES_S[:1]
        is_vague = refusal.about == "tokens" and not (refusal.window or refusal.input_tokens or attempt.guesses)
        doubtful = is_vague and self._windows.is_doubtful(context.query, tokens, context.output)
        if attempt.resends < len(pauses) and context.hook.record_or_replay("doubtful", doubtful):
            resends, overflows = attempt.resends + 1, attempt.overflows + 1
            return replace(attempt, resends=resends, overflows=overflows, pause_s=pauses[attempt.resends])
        return await self._shrink(context, attempt, meter, refusal)

    async def confirm(self, context: RequestContext, attempt: Attempt) -> Attempt:
        """The provider has served this attempt, so what was guessed on the way to it is kept."""
        for guess in attempt.guesses:
            await self._windows.book.add(guess)
        if attempt.draft.stored and not attempt.draft.binding:
            attempt = await self._reliever.bind(context, attempt)
        return attempt

    async def learn(
        self, context: RequestContext, attempt: Attempt, meter: Meter, refusal: Overflow, sent: Draft
    ) -> tuple[Attempt, Meter]:
        """Take in a refusal: what it names or suggests of the limit, and what it proves of the count."""
        if await self._windows.changed(context.query):
            attempt = replace(attempt, room=await find_room(context, self._windows, attempt.guesses))
        size, usable = await meter.sent(sent), attempt.room.limits.usable
        size = size._replace(tokens=refusal.input_tokens or size.tokens)
        lesson, guesses = self._windows.lesson_from(context.query, refusal, size), attempt.guesses
        if not lesson.conversation:
            await self._windows.book.add(lesson)
        elif lesson.kind != "tokens" or usable is None or size.tokens <= usable:  # or the known window explains it
            guesses = (*guesses, lesson)
        room = await find_room(context, self._windows, guesses)
        proven = refusal.input_tokens
        if refusal.window and not proven and refusal.about == "tokens":
            output = (attempt.output_limit or context.output) if refusal.output_tokens else 0
            proven = max(size.tokens, refusal.window - output + 1)
        if proven:
            figure = Figure(await meter.count(sent), proven, messages=len(context.body.links))
            calibration = self._measurer.estimator.refused_at(context.model, meter.calibration, figure)
            meter = await self._measurer.rescaled(context, replace(meter, calibration=calibration), sent)
        overflows = attempt.overflows + 1
        return replace(
            attempt, room=room, meter=meter, guesses=guesses, overflows=overflows, provider_said=refusal.message
        ), meter

    async def _shrink(self, context: RequestContext, attempt: Attempt, meter: Meter, refusal: Overflow) -> Attempt:
        tried, lowered = attempt.overflows - attempt.resends, attempt.output_limit
        attempt, meter = await self.learn(context, attempt, meter, refusal, attempt.draft)
        size, limits = await meter.size(attempt.draft, attempt.room.window), attempt.room.limits
        about_tokens = refusal.about in ("tokens", "unstated")
        refused = Decision(Action.REFUSE, "provider-refused" + ("" if about_tokens else f": {refusal.about}"))
        if tried >= len(RETRY_SHARES):
            return replace(attempt, decision=refused)
        fitted = with_room_for_output(context, attempt, size.tokens)
        if refusal.output_tokens and fitted.output_limit and not lowered and size.tokens <= (limits.trigger or 0):
            return fitted
        room = attempt.room
        if about_tokens:
            usable, target = min(limits.usable or size.tokens, size.tokens - 1), int(size.tokens * RETRY_SHARES[tried])
            room = replace(room, limits=limits._replace(usable=usable, target=min(limits.target or target, target)))
        measured = Measurements(room.limits, size, refused=True)
        shrunk = replace(
            await self._reliever.plan(context, replace(attempt, room=room), meter, measured), room=attempt.room
        )
        if not shrunk.is_refused:
            return with_room_for_output(context, shrunk, await meter.tokens(shrunk.draft))
        if refusal.output_tokens and fitted.output_limit:  # nothing can be cut, so the output gives way further
            return replace(fitted, output_limit=min(fitted.output_limit, lowered // 2 or fitted.output_limit))
        return replace(shrunk, decision=refused)

    async def _lower_output(
        self, context: RequestContext, attempt: Attempt, meter: Meter, refusal: Overflow
    ) -> Attempt | None:
        """The output alone fills the window. A limit on output as such is the client's to meet."""
        if not refusal.window or attempt.output_limit or not context.output:
            return None
        attempt, meter = await self.learn(
            context, attempt, meter, refusal._replace(output_tokens=context.output), attempt.draft
        )
        attempt = await self._reliever.relieve_if_needed(context, attempt)
        attempt = with_room_for_output(context, attempt, await meter.tokens(attempt.draft))
        return attempt if attempt.output_limit else None

    async def _try_smaller(
        self, context: RequestContext, attempt: Attempt, meter: Meter, refusal: Overflow, tokens: int
    ) -> Attempt | None:
        previous = context.previous
        grew = bool(previous and previous.served and attempt.draft.size() > previous.size)
        suspect = grew and not attempt.overflows and tokens > _LEAST_SUSPECT_TOKENS
        if not context.hook.record_or_replay("grew", suspect):
            return None
        smaller = await self._shrink(context, attempt, meter, refusal)
        return None if smaller.is_refused else smaller

    async def _objects_to_thinking(self, context: RequestContext, draft: Draft, complaint: bytes) -> bool:
        """Whether a plan, for this model or another, invalidated thinking that is still in the request."""
        body, stored = context.body, draft.stored
        removed = draft.stale_thinking() if stored and stored.remove_thinking else 0
        if body.links[-1].thinking_count <= removed or not body.dialect.objects_to_thinking(complaint):
            return False
        return bool(stored) or await self._plans.has_other_plan(body)
