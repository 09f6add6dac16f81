"""The data behind the dashboard. `caller` is whose conversations may be shown; None shows everyone's."""

import asyncio
from collections.abc import Mapping

import msgspec

from reefline.errors import ReeflineError
from reefline.formats.plan import StoredPlan
from reefline.formats.record import Record
from reefline.recall import Answer, Wanted, recall
from reefline.store import Query, Store
from reefline.store.rollups import total

CONVERSATIONS = 200
POINTS = 5000
SHOWN_CHARACTERS = 200_000
Parameters = Mapping[str, str]


async def conversations(store: Store, _: Parameters, caller: str | None) -> object:
    listed = []
    for each in await store.journal.conversations(Query(caller=caller), CONVERSATIONS):
        tally = total(each.lines)
        real = total(line for line in each.lines if not line.source.shadow)
        facts = ("id", "caller", "first", "last", "model", "subagent", "tokens_in", "tokens_out", "usable")
        listed.append(
            {name: getattr(each, name) for name in facts}
            | {
                "requests": tally.get("requests", 0),
                "reliefs": tally.get("outcome:relieved", 0),
                "refusals": tally.get("outcome:refused", 0),
                "recovered": tally.get("recovered", 0),
                "received": real.get("tokens_in", 0),
                "forwarded": real.get("tokens_out", 0),
                "shadow": any(line.source.shadow for line in each.lines),
            }
        )
    return listed


async def conversation(store: Store, given: Parameters, caller: str | None) -> object:
    query = Query(conversation=given.get("id", ""), caller=given.get("caller") if caller is None else caller)
    fields = ("id", "time", "outcome", "reason", "tokens_in", "tokens_out", "trigger", "usable", "shadow")
    records = await store.journal.newest(query, POINTS)
    return [{name: getattr(record, name) for name in fields} for record in records if not record.counting]


async def request(store: Store, given: Parameters, caller: str | None) -> Record:
    """A request's record. One that was sent under an earlier plan gets that plan's edits."""
    record = await _record(store, given.get("id", ""), caller)
    if record.plan and not record.edits:
        earlier = Query(until=record.time, conversation=record.conversation, caller=record.caller)
        reliefs = await store.journal.newest(earlier._replace(outcomes=["relieved"]), 20)
        record.edits = next((relief.edits for relief in reliefs if relief.plan == record.plan), [])
    chapter = None
    for edit in record.edits:  # folded steps with no id of their own are in the chapter before them
        if edit.id and edit.reason == "chapter":
            chapter = edit
        elif chapter and not edit.id:
            chapter.tokens_before += edit.tokens_before
            chapter.tokens_after += edit.tokens_after
    record.edits = [edit for edit in record.edits if edit.id]
    return record


async def cut(store: Store, given: Parameters, caller: str | None) -> object:
    """What a request's plan sent in the place of an original, and that original."""
    record = await _record(store, given.get("request", ""), caller)
    id = given.get("id", "")
    if not (data := await store.plans.plan(record.plan)):
        raise ReeflineError("this request's plan is no longer stored")
    plan = (await asyncio.to_thread(StoredPlan.decode, data)).plan
    texts = [each.text for each in plan.cuts if each.id == id] + [each.note for each in plan.folds if id in each.ids]
    original = await recall(store, Wanted(id), caller)
    if original.kind == "media":
        original = await recall(store, Wanted(id, page=1), caller)
    omitted = max(len(original.text) - SHOWN_CHARACTERS, 0)
    original.text = original.text[:SHOWN_CHARACTERS]
    return {"sent": next(iter(texts), ""), "original": original, "omitted": omitted}


async def recalled(store: Store, given: Parameters, caller: str | None) -> Answer:
    return await recall(store, msgspec.convert(dict(given), Wanted, strict=False), caller)


async def _record(store: Store, id: str, caller: str | None) -> Record:
    record = await store.journal.record(id)
    if not record or caller not in (None, record.caller):
        raise ReeflineError("the journal has no such request")
    return record
