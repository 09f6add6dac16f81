"""The dashboard's search box: requests, conversations, ids, and the text of originals."""

import asyncio
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct

from reefline.errors import ReeflineError
from reefline.formats.record import Record
from reefline.journal.cuts import Originals, title_of
from reefline.journal.visibility import notes_of
from reefline.server.dashboard import lists
from reefline.server.dashboard.context import ViewContext
from reefline.server.dashboard.detail import ShortenedRequest
from reefline.server.dashboard.hits import MOST_HITS, EarlierRequest, Hit, SearchTerm, hits_in
from reefline.store import Query
from reefline.store.counters import SHORTENED
from reefline.store.rollups import Conversation, total

MOST_CONVERSATIONS = 20
SEARCHED_CHARACTERS = 30_000_000  # of other conversations' originals, in one go
_PLANS_TRIED = 500
_LEAST_ID = 4


class _Wanted(Struct):
    q: Annotated[str, Meta(max_length=500, pattern=r"\S")]
    request: str = ""
    conversation: str = ""
    before: Annotated[float, Meta(ge=0, le=1e10)] = 1e10


async def search(context: ViewContext) -> object:
    """A request by its id, and the places in the chosen request's conversation."""
    wanted = context.parameters(_Wanted)
    term, requests = SearchTerm(wanted.q), []
    with suppress(ReeflineError):
        if len(id := wanted.q.strip()) >= _LEAST_ID:
            requests.append(lists.line_for(await context.record(id)))
    hits, in_sent = await _here(context, await context.record(wanted.request), term) if wanted.request else ([], False)
    if term.id and not any(term.names(hit.id) for hit in hits):
        hits = [*await _located(context, term.id), *hits]
    return {"requests": requests, "hits": hits[:MOST_HITS], "more": len(hits) > MOST_HITS, "in_sent": in_sent}


async def elsewhere(context: ViewContext) -> object:
    """Conversations that the words name, or other ones whose originals have them. `before` is where to go on."""
    wanted = context.parameters(_Wanted)
    term, found, room = SearchTerm(wanted.q), list[object](), SEARCHED_CHARACTERS
    async for each in context.conversations(Query(until=wanted.before)):
        if _is_named(each, wanted.q.strip(), term):
            found.append(lists.described(each))
        elif each.id != wanted.conversation and any(total(each.lines).get(f"outcome:{name}") for name in SHORTENED):
            last = await _last_shortened(context, each.id, each.caller)
            originals = await last.all_originals() if last else []
            if await asyncio.to_thread(any, map(term.is_in, originals)):
                found.append(lists.described(each) | {"has_text": True})
            room -= sum(len(original.text) for original in originals)
        if room < 0 or len(found) == MOST_CONVERSATIONS:
            return {"conversations": found, "before": each.last}
    return {"conversations": found, "before": None}


def _is_named(conversation: Conversation, typed: str, term: SearchTerm) -> bool:
    names = (conversation.agent, conversation.project, conversation.session, conversation.model, conversation.caller)
    return conversation.id.startswith(typed) or any(map(term.pattern.search, names))


async def _here(context: ViewContext, chosen: Record, term: SearchTerm) -> tuple[list[Hit], bool]:
    """The hits in all that the conversation has lost, and whether the words are in what stood in for the cuts."""
    originals = Originals(context.store, context.caller)
    now = await ShortenedRequest.load(context, chosen, originals) if chosen.plan else None
    last = await _last_shortened(context, chosen.conversation, chosen.caller, originals)
    hits = await hits_in(now, term) if now else []
    if last and last.record.plan != chosen.plan:
        hits += await hits_in(last, term, await EarlierRequest.of(chosen, now))
    sent = [notes_of(now.stored.plan.folds), *(cut.text for cut in now.stored.plan.cuts)] if now else []
    return sorted(hits, key=lambda hit: bool(hit.line)), any(map(term.pattern.search, sent))


async def _last_shortened(
    context: ViewContext, conversation: str, caller: str, originals: Originals | None = None
) -> ShortenedRequest | None:
    with suppress(ReeflineError):  # its plan is gone
        query = Query(conversation=conversation, caller=caller, outcomes=SHORTENED)
        for record in await context.store.journal.newest(query, 1):
            return await ShortenedRequest.load(context, record, originals)
    return None


async def _located(context: ViewContext, id: str) -> list[Hit]:
    """The newest relief that cites an id. A later plan may have bound its steps into another chapter."""
    if not (original := await Originals(context.store, context.caller).get(id)):
        return []
    query = Query(caller=original.caller, outcomes=("relieved",))
    for record in reversed(await context.store.journal.newest(query, _PLANS_TRIED)):
        if (data := await context.store.plans.plan(record.plan)) and id.encode() in data:
            return [Hit(record.id, id, title_of(original), "elsewhere")]
    return []
