"""Sets up a request's meter. The journal supplies what a restart has forgotten, or what only another instance saw."""

from msgspec.structs import replace

from reefline.formats.record import CLIENT_LEFT, Record
from reefline.pipeline.context import RequestContext, Room
from reefline.pipeline.meter import Meter, sample_of, text_from, worst_surplus
from reefline.pipeline.rooms import usual_tokens_a_byte
from reefline.plans.draft import Draft
from reefline.sizing import prompt_cache
from reefline.sizing.pressure import Calibration, Count, Figure, Scale, TokenEstimator
from reefline.sizing.windows import Windows
from reefline.store.base import JournalStore, Query
from reefline.wire.media import rule_for
from reefline.wire.messages import Counter
from reefline.wire.tokens import TokenizerLoader

_LOOK_BACK = 8
_LARGEST_MEDIUM = 40_000  # tokens; one given by its address takes few bytes


class Measurer:
    def __init__(self, journal: JournalStore, windows: Windows, tokenizers: TokenizerLoader) -> None:
        self._journal, self._windows, self._tokenizers = journal, windows, tokenizers
        self.estimator = TokenEstimator()

    async def counter(self, model: str, wait: bool = True) -> Counter:
        """`wait` gives a vocabulary that has only just begun to load a moment."""
        tokenizer = await self._tokenizers.wait_until_ready() if wait else self._tokenizers.tokenizer
        return Counter(tokenizer, rule_for(model))

    async def upper_bound(self, context: RequestContext, draft: Draft, enough: int) -> int:
        """No less than the draft's tokens, found without counting: no byte is more than one token."""
        previous, media = context.previous, context.body.links[-1].media
        bound = draft.size() + media * _LARGEST_MEDIUM
        if not (previous and previous.plan_id == draft.plan_id and (previous.counted.done() or bound > enough)):
            return bound
        growth = max(0, draft.size() - previous.size) + max(0, media - previous.media) * _LARGEST_MEDIUM
        return tokens + growth if (tokens := (await previous.figures()).tokens) else bound

    async def meter(self, context: RequestContext, draft: Draft, after_reply: bool = False) -> Meter:
        counter = await self.counter(context.model, wait=not after_reply)
        calibration = (await context.previous.figures()).calibration if context.previous else Calibration()
        if not (context.previous or after_reply):
            calibration = self._calibrated(context, await self._past(context))
        return await self.rescaled(context, Meter(counter, calibration, Scale(1)), draft)

    async def rescaled(self, context: RequestContext, meter: Meter, draft: Draft) -> Meter:
        scale = self.estimator.scale(context.model, meter.calibration.anchor, await meter.count(draft))
        return replace(meter, scale=context.hook.record_or_replay("scale", scale, Scale))

    async def checked(self, context: RequestContext, room: Room, meter: Meter, draft: Draft) -> Meter:
        """A server that truncates cannot be left to decide. If the new text might not fit, it counts a sample."""
        window, scale, anchor = room.window, meter.scale, meter.calibration.anchor
        if not (window and window.truncates and window.size) or context.counting:
            return meter
        text, count = text_from(draft, anchor.figure.messages if anchor else 0), await meter.count(draft)
        if scale.tokens(count) + worst_surplus(text) > window.size:
            sample = sample_of(text)
            if theirs := await self._windows.count_sample(context.query, sample):
                scale = Scale(theirs / max(1, meter.counter.tokenizer.count(sample)), scale.local, scale.reported)
                if scale.tokens(count) > (room.limits.trigger or 0):  # what a relief keeps may be mostly the new text
                    scale = Scale(max(scale.ratio, scale.to_provider(count.local) / count.local))
        return replace(meter, scale=context.hook.record_or_replay("sampled scale", scale, Scale))

    async def idle_s(self, context: RequestContext) -> float | None:
        """Since the conversation's last request to any instance."""
        idle = [] if context.idle_s is None else [context.idle_s]
        if not idle or idle[0] > prompt_cache.SHORTEST_S:
            idle += [context.time - record.time for record in await self._past(context)]
        return min(idle, default=None)

    async def was_sent_before(self, context: RequestContext, draft: Draft) -> bool:
        """Whether this very request has been forwarded, under the same plan."""
        messages, previous = len(context.body.links), context.previous
        if draft.binding and draft.binding.depth == messages:
            return True
        if previous and (previous.depth, previous.size, previous.plan_id) == (messages, draft.size(), draft.plan_id):
            return True
        same = messages, len(context.request.body), draft.plan_id
        return any((record.messages, record.bytes_in, record.plan) == same for record in await self._past(context))

    async def _past(self, context: RequestContext) -> list[Record]:
        with context.faults.failing_open("reading the journal"):
            records = await self._journal.newest(Query(conversation=context.conversation), _LOOK_BACK)
            return [
                record
                for record in records
                if not record.counting and record.outcome != "refused" and record.reason != CLIENT_LEFT
            ]
        return []

    def _calibrated(self, context: RequestContext, past: list[Record]) -> Calibration:
        calibration = Calibration()
        for record in past:
            if record.usage and record.counted and record.messages <= len(context.body.links):
                media = record.counted_media
                count = Count(record.counted_in, record.counted, record.bytes_out, media, media)
                figure = Figure(count, record.usage.input, record.usage.output, record.messages, may_shrink=True)
                calibration = self.estimator.weigh(context.model, context.conversation, calibration, figure).calibration
        return calibration


def is_likely_over(context: RequestContext, draft: Draft, trigger: int | None) -> bool:
    """A guess from bytes, which only decides what work is begun early."""
    previous, tokens_a_byte = context.previous, usual_tokens_a_byte(context.model)
    if previous and previous.counted.done() and (tokens := previous.counted.result().tokens):
        tokens_a_byte = tokens / previous.size
    return bool(trigger and draft.size() * tokens_a_byte > trigger)
