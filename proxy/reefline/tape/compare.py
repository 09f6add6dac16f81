"""What differs between two tapes."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import Struct

from reefline.settings.model import Settings
from reefline.tape.lines import Reply
from reefline.tape.matching.difference import Difference, first_difference
from reefline.tape.matching.index import Index, index_of
from reefline.tape.reading import Recorded, Tape

# Fields of a reply that differ between two answers that say the same.
_REPLY_FIELDS = (
    *("created", "completed_at", "item_id", "responseId", "signature", "encrypted_content", "obfuscation"),
    *("usage", "usageMetadata"),
)


class Change(Struct):
    """`old` and `new` number the exchanges on each tape. One is None for an exchange that only the other holds."""

    old: int | None
    new: int | None
    part: str  # settings, exchange, request, forwarded or reply
    where: str
    was: str = ""
    now: str = ""


def compare(old: Tape, new: Tape, settings: Settings) -> Iterator[Change]:
    regimes = [msgspec.to_builtins([run.recording.settings for run in tape.runs[:1]]) for tape in (old, new)]
    for before, after in zip(*regimes, strict=False):
        found = (first_difference(before[name], after[name], name) for name in before)
        yield from (Change(None, None, "settings", *each[:3]) for each in found if each)
    ignoring = settings.but(
        match_ignore=(*settings.match_ignore, r"reef:[0-9a-f]{16,}"),
        match_ignore_fields=(*settings.match_ignore_fields, *_REPLY_FIELDS),
    )
    index = index_of([old, new], ignoring, loose=True)
    for was, now in _paired(old.exchanges, new.exchanges, index):
        if was and now:
            if change := next(((part, found) for part, found in _differences(was, now, index) if found), None):
                yield Change(was.number, now.number, change[0], *change[1][:3])
        elif only := was or now:
            where = f"{only.exchange.method} {only.exchange.target}"
            yield Change(was.number if was else None, now.number if now else None, "exchange", where)


def _paired(old: list[Recorded], new: list[Recorded], index: Index) -> list[tuple[Recorded | None, Recorded | None]]:
    """Equal requests pair up in any order, as in a replay, and the rest in the order in which they come."""
    pairs: list[tuple[Recorded | None, Recorded | None]] = []
    waiting = dict.fromkeys(new)
    unmatched = []
    for was in old:
        if now := next((each for each in index.recordings[index.keys[was]] if each in waiting), None):
            del waiting[now]
            pairs.append((was, now))
        else:
            unmatched.append(was)
    pairs += zip_longest(unmatched, waiting)
    return sorted(pairs, key=lambda pair: next(each.number for each in pair if each))


def _differences(was: Recorded, now: Recorded, index: Index) -> Iterator[tuple[str, Difference | None]]:
    if index.keys[was] != index.keys[now]:
        yield "request", index.difference(index.shape(was), index.shape(now))
    yield "forwarded", first_difference(len(was.exchange.attempts), len(now.exchange.attempts), "attempts")
    if was.edited or now.edited:
        for pair in zip(was.forwarded(), now.forwarded(), strict=True):
            yield "forwarded", index.difference(*(index.normaliser.shape("", "", parts) for parts in pair))
    yield "reply", first_difference(_said(was.exchange.reply, index), _said(now.exchange.reply, index))


def _said(reply: Reply | None, index: Index) -> dict[str, Any]:
    if not reply:
        return {"status": None}
    body = reply.readable()
    events = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
    said = {"events": list(map(index.normaliser.value, events))} if events else {"body": index.normaliser.value(body)}
    return {"status": reply.status, **said}
