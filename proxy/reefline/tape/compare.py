"""What differs between two tapes."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import Struct

from reefline.settings.model import Settings
from reefline.tape.bodies import DATA_FIELDS
from reefline.tape.lines import Reply
from reefline.tape.matching.canonical import Canonical
from reefline.tape.matching.difference import Difference, first_difference
from reefline.tape.matching.index import Matcher, comparer_for
from reefline.tape.matching.loose import Comparer
from reefline.tape.matching.mapping import mapped, mapping_of
from reefline.tape.reading import Recorded, Tape
from reefline.tape.replies import events_of, texts_in
from reefline.wire import json_spans
from reefline_rules.render.markers import MARKER_ID

# What a provider makes anew for each reply, and a client then sends back.
_ISSUED = ("signature", "thoughtSignature", "thought_signature", "encrypted_content", "previous_response_id")
# Fields of a reply that differ between two answers that say the same.
_VOLATILE = frozenset(
    (
        *_ISSUED,
        *("id", "call_id", "item_id", "tool_use_id", "toolUseId", "responseId", "request_id", "prompt_cache_key"),
        *("created", "created_at", "completed_at", "createTime", "expires_at", "sequence_number", "obfuscation", "p"),
        *("system_fingerprint", "timings", "time_info", "x_groq", "metrics", "amazon-bedrock-invocationMetrics"),
        *("total_duration", "load_duration", "prompt_eval_duration", "eval_duration"),
        *("usage", "usageMetadata", "prompt_eval_count", "eval_count", "tokens_cached"),
        *("queue_time", "prompt_time", "completion_time", "total_time"),
    )
)
_OWN_NAMES = DATA_FIELDS - {"response"}
_ENDS = re.compile(r"'(?:finish_reason|finishReason|done_reason)': '")
_PING = {"type": "ping"}


class Change(Struct):
    """`old` and `new` number the exchanges on each tape. One is None for an exchange that only the other holds."""

    old: int | None
    new: int | None
    part: str  # settings, exchange, request, forwarded or reply
    where: str
    was: str = ""
    now: str = ""


def compare(old: Tape, new: Tape, settings: Settings, closely: bool = False) -> Iterator[Change]:
    """Compared `closely`, the ids of markers count too, as they do in a strict replay."""
    regimes = [msgspec.to_builtins([run.recording.settings for run in tape.runs[:1]]) for tape in (old, new)]
    for before, after in zip(*regimes, strict=False):
        found = (first_difference(before[name], after[name], name) for name in before)
        yield from (Change(None, None, "settings", *each[:3]) for each in found if each)
    ignoring = settings.but(
        match_ignore=settings.match_ignore if closely else (*settings.match_ignore, MARKER_ID.pattern),
        match_ignore_fields=(*settings.match_ignore_fields, *_ISSUED),
    )
    comparer = comparer_for([old, new], ignoring, masks_fit=False)
    tapes = _Comparison(old, new, comparer, _VOLATILE.union(settings.match_ignore_fields))
    for was, now in tapes.paired():
        if was and now:
            if change := next(((part, found) for part, found in tapes.differences(was, now) if found), None):
                yield Change(was.number, now.number, change[0], *change[1][:3])
        elif only := was or now:
            where = f"{only.exchange.method} {only.exchange.target}"
            yield Change(was.number if was else None, now.number if now else None, "exchange", where)


class _Comparison:
    def __init__(self, old: Tape, new: Tape, comparer: Comparer, ignored: frozenset[str]) -> None:
        self._tapes, self._comparer, self._ignored, self._canonical = (old, new), comparer, ignored, Canonical()
        self._old, self._new = (Matcher(tape, comparer, self._canonical) for tape in (old, new))

    def paired(self) -> list[tuple[Recorded | None, Recorded | None]]:
        """Requests that match pair up in any order, as in a replay, and the rest in the order in which they come."""
        old, new = self._tapes
        partners: dict[Recorded, Recorded] = {}
        for now in new.exchanges:
            if match := next(self._old.alike(self._new.shape(now), partners), None):
                partners[match.recorded] = now
        taken = set(partners.values())
        rest = [each for each in old.exchanges if each not in partners], [e for e in new.exchanges if e not in taken]
        return sorted([*partners.items(), *zip_longest(*rest)], key=lambda pair: next(e.number for e in pair if e))

    def differences(self, was: Recorded, now: Recorded) -> Iterator[tuple[str, Difference | None]]:
        loosened = self._comparer.compare(self._old.shape(was), self._new.shape(now))
        if isinstance(loosened, Difference):
            yield "request", loosened
            return
        yield "forwarded", first_difference(len(was.exchange.attempts), len(now.exchange.attempts), "attempts")
        if was.edited or now.edited:
            for pair in zip(was.forwarded(), now.forwarded(), strict=True):
                before, after = (self._canonical.shape("", "", parts) for parts in pair)
                found = self._comparer.compare(before, after)
                yield "forwarded", found if isinstance(found, Difference) else None
        mapping = mapping_of(each.pair for each in loosened)
        replies = was.exchange.reply and mapped(was.exchange.reply, mapping, now.parts().join())[0], now.exchange.reply
        yield "reply", self._comparer.compare_replies(*map(self._said, replies))

    def _said(self, reply: Reply | None) -> dict[str, Any]:
        """A stream's texts are joined, since a provider cuts the same one differently each time."""
        if not reply:
            return {"status": None}
        events = events_of(reply) or [reply.readable().decode(errors="backslashreplace")]
        continued: set[int] = set()
        for text in texts_in(events):
            if len(text.places) > 1:
                whole = "".join(text.fragments())
                for n, (_, holder, key) in enumerate(text.places):
                    holder[key] = "" if n else whole
                continued.update(position for position, _, _ in text.places[1:])
        kept = [self._stable(_with_numbers(event)) for event in events]
        if len(kept) == 1:
            return {"status": reply.status, "body": kept[0]}
        # An event that only went on with a text says nothing now, unless it also says why the reply ended.
        new = [each for n, each in enumerate(kept) if each != _PING and (n not in continued or _ENDS.search(str(each)))]
        return {"status": reply.status, "events": new}

    def _stable(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._stable, value))
        if not isinstance(value, dict):
            return value
        kept = {name: child for name, child in value.items() if name not in self._ignored}
        return {name: child if name in _OWN_NAMES else self._stable(child) for name, child in kept.items()}


def _with_numbers(event: Any) -> Any:
    """Events are read with their fractions as they were spelled."""
    return json.loads(json_spans.dumps(event))
