"""Learns from the journal what a restart has forgotten about a conversation, or what only another instance saw."""

from reefline.pipeline.context import Turn
from reefline.sizing.pressure import Count
from reefline.store.base import Query, Store

_LOOK_BACK = 64


async def catch_up(turn: Turn, store: Store) -> None:
    if turn.caught_up:
        return
    turn.caught_up, record = True, turn.record
    past = await store.journal.newest(Query(conversation=record.conversation), _LOOK_BACK)
    past = [earlier for earlier in past if not earlier.counting and earlier.outcome != "refused"]
    if past:
        idle_s = record.time - past[-1].time
        record.idle_s = idle_s if record.idle_s is None else min(idle_s, record.idle_s)
    same = (record.messages, record.bytes_in, turn.draft.plan_id)
    turn.resent = turn.resent or any((earlier.messages, earlier.bytes_in, earlier.plan) == same for earlier in past)
    for earlier in past if turn.anchor is None else ():
        if earlier.usage and earlier.counted and earlier.model == record.model and earlier.messages <= record.messages:
            count = Count(earlier.counted_in, earlier.counted, earlier.bytes_out)
            turn.anchor = turn.estimator.learn(record.model, turn.anchor, count, earlier.usage.input)
