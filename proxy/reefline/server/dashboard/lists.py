"""The dashboard's totals, its list of conversations, and one conversation's requests."""

import math
import time
from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from reefline.errors import ReeflineError
from reefline.formats.record import Record
from reefline.journal import explain, report
from reefline.journal.summary import of_conversation, priced, summarise
from reefline.server.dashboard.context import ViewContext
from reefline.store import Query
from reefline.store.baseline import Baseline
from reefline.store.counters import Tally, is_error, tokens_saved, was_refused
from reefline.store.rollups import Conversation, total

POINTS, OTHER_REQUESTS = 5000, 200
_TROUBLE = ("errors", "outcome:refused", "shadow_refused", "outcome:failed", "fault", "truncated")
_SHOWN: dict[str, Callable[[Tally], bool]] = {
    "all": lambda tally: True,
    "shortened": lambda tally: bool(tally.get("outcome:relieved") or tally.get("outcome:planned")),
    "trouble": lambda tally: any(map(tally.get, _TROUBLE)),
}


class _Listing(Struct):
    age: Annotated[float, Meta(ge=0)] = math.inf
    """How far back the period goes, in seconds."""
    show: Literal["all", "shortened", "trouble"] = "all"
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 50

    @property
    def since(self) -> float:
        return max(time.time() - self.age, 0)


async def pulse(context: ViewContext) -> object:
    """Changes whenever the journal does."""
    return {"end": await context.store.journal.end()}


async def totals(context: ViewContext) -> object:
    """What `report` says of the period. Periods are not kept by caller, so a caller gets its conversations' sum."""
    query = Query(since=context.parameters(_Listing).since, caller=context.caller)
    if context.caller is None:
        lines = await report.lines_in(context.store, query)
    else:
        lines = [priced(line, each.last) async for each in context.conversations(query) for line in each.lines]
    other = await _other(context, query.since)
    return {
        "total": summarise("total", lines),
        "caveats": report.caveats(lines),
        "other": {"requests": len(other), "errors": sum(map(_is_trouble, other)), "more": len(other) == OTHER_REQUESTS},
        "empty": not await context.store.journal.newest(Query(caller=context.caller), 1),
    }


async def conversations(context: ViewContext) -> object:
    wanted, listed = context.parameters(_Listing), list[object]()
    async for each in context.conversations(Query(since=wanted.since), wanted.limit):
        if _SHOWN[wanted.show](total(each.lines)):
            listed.append(described(each))
        if len(listed) == wanted.limit:
            break
    return listed


def described(conversation: Conversation) -> dict[str, object]:
    tally, summary = total(conversation.lines), of_conversation(conversation)
    names = (
        "id",
        "caller",
        "first",
        "last",
        "model",
        "subagent",
        "agent",
        "project",
        "session",
        "tokens_out",
        "usable",
    )
    faults = max(tally.get("fault", 0), tally.get("outcome:failed", 0))
    return {name: getattr(conversation, name) for name in names} | {"summary": summary, "faults": faults}


async def summary(context: ViewContext) -> object:
    if not (found := await context.store.journal.conversations(_named(context), 1)):
        raise ReeflineError("the journal has no such conversation")
    return described(found[0]) | {"caveats": report.caveats(found[0].lines)}


async def conversation(context: ViewContext) -> object:
    records = await context.store.journal.newest(_named(context), POINTS)
    return [_point(record) for record in records if not record.counting]


async def other(context: ViewContext) -> object:
    """The requests that belong to no conversation, newest first."""
    return [line_for(record) for record in reversed(await _other(context, context.parameters(_Listing).since))]


def line_for(record: Record) -> dict[str, object]:
    names = ("id", "time", "conversation", "caller", "method", "path", "model", "status", "reason", "bytes_in")
    return {name: getattr(record, name) for name in names} | {"error": explain.error(record)}


async def _other(context: ViewContext, since: float) -> list[Record]:
    return await context.store.journal.newest(Query(since, conversation="", caller=context.caller), OTHER_REQUESTS)


def _named(context: ViewContext) -> Query:
    caller = context.given.get("caller") if context.caller is None else context.caller
    return Query(conversation=context.given.get("id", ""), caller=caller)


def _is_trouble(record: Record) -> bool:
    return is_error(record) or bool(record.fault) or record.outcome == "failed" or record.truncated


def _point(record: Record) -> dict[str, object]:
    baseline = Baseline.of(record)
    modelled = baseline.compacts and tokens_saved(record) and not record.shadow
    mark = "refusal" if was_refused(record) else "error" if _is_trouble(record) else ""
    names = ("id", "time", "outcome", "status", "tokens_in", "tokens_out", "trigger", "usable", "shadow")
    return {name: getattr(record, name) for name in names} | {
        "mark": mark or ("relief" if record.outcome == "relieved" else "compaction" if record.client_compacted else ""),
        "without": baseline.size(record.tokens_in) if modelled else None,
    }
