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
from reefline.server.dashboard.asking import Asking
from reefline.server.dashboard.detail import Shortened
from reefline.server.dashboard.hits import MOST_HITS, Earlier, Hit, Words, hits_in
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


async def search(asking: Asking) -> object:
    """A request by its id, and the places in the chosen request's conversation."""
    wanted = asking.parameters(_Wanted)
    words, requests = Words(wanted.q), []
    with suppress(ReeflineError):
        if len(id := wanted.q.strip()) >= _LEAST_ID:
            requests.append(lists.line_for(await asking.record(id)))
    hits, in_sent = await _here(asking, await asking.record(wanted.request), words) if wanted.request else ([], False)
    if words.id and not any(words.name(hit.id) for hit in hits):
        hits = [*await _located(asking, words.id), *hits]
    return {"requests": requests, "hits": hits[:MOST_HITS], "more": len(hits) > MOST_HITS, "in_sent": in_sent}


async def elsewhere(asking: Asking) -> object:
    """Conversations that the words name, or other ones whose originals have them. `before` is where to go on."""
    wanted = asking.parameters(_Wanted)
    words, found, room = Words(wanted.q), list[object](), SEARCHED_CHARACTERS
    async for each in asking.conversations(Query(until=wanted.before)):
        if _is_named(each, wanted.q.strip(), words):
            found.append(lists.described(each))
        elif each.id != wanted.conversation and any(total(each.lines).get(f"outcome:{name}") for name in SHORTENED):
            last = await _last_shortened(asking, each.id, each.caller)
            originals = await last.all_originals() if last else []
            if await asyncio.to_thread(any, map(words.are_in, originals)):
                found.append(lists.described(each) | {"has_text": True})
            room -= sum(len(original.text) for original in originals)
        if room < 0 or len(found) == MOST_CONVERSATIONS:
            return {"conversations": found, "before": each.last}
    return {"conversations": found, "before": None}


def _is_named(conversation: Conversation, typed: str, words: Words) -> bool:
    names = (conversation.agent, conversation.project, conversation.session, conversation.model, conversation.caller)
    return conversation.id.startswith(typed) or any(map(words.pattern.search, names))


async def _here(asking: Asking, chosen: Record, words: Words) -> tuple[list[Hit], bool]:
    """The hits in all that the conversation has lost, and whether the words are in what stood in for the cuts."""
    originals = Originals(asking.store, asking.caller)
    now = await Shortened.load(asking, chosen, originals) if chosen.plan else None
    last = await _last_shortened(asking, chosen.conversation, chosen.caller, originals)
    hits = await hits_in(now, words) if now else []
    if last and last.record.plan != chosen.plan:
        hits += await hits_in(last, words, await Earlier.of(chosen, now))
    sent = [notes_of(now.stored.plan.folds), *(cut.text for cut in now.stored.plan.cuts)] if now else []
    return sorted(hits, key=lambda hit: bool(hit.line)), any(map(words.pattern.search, sent))


async def _last_shortened(
    asking: Asking, conversation: str, caller: str, originals: Originals | None = None
) -> Shortened | None:
    with suppress(ReeflineError):  # its plan is gone
        query = Query(conversation=conversation, caller=caller, outcomes=SHORTENED)
        for record in await asking.store.journal.newest(query, 1):
            return await Shortened.load(asking, record, originals)
    return None


async def _located(asking: Asking, id: str) -> list[Hit]:
    """The newest relief that cites an id. A later plan may have bound its steps into another chapter."""
    if not (original := await Originals(asking.store, asking.caller).get(id)):
        return []
    query = Query(caller=original.caller, outcomes=("relieved",))
    for record in reversed(await asking.store.journal.newest(query, _PLANS_TRIED)):
        if (data := await asking.store.plans.plan(record.plan)) and id.encode() in data:
            return [Hit(record.id, id, title_of(original), "elsewhere")]
    return []
