"""Writes a plan into a history's own bytes. Messages that the plan leaves alone are copied as they came."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from reefline.formats.plan import StoredPlan
from reefline.wire.body import RequestBody
from reefline.wire.json_spans import Json, dumps, loads
from reefline.wire.messages import MessageCache, WireMessage
from reefline_rules.conversation import Role
from reefline_rules.plan import Cut, Fold


@dataclass(frozen=True, slots=True)
class Rendering:
    """What takes the place of the messages that a plan reaches."""

    data: bytes
    entries: list[WireMessage]


def render(history: RequestBody, stored: StoredPlan, entries: MessageCache) -> Rendering:
    cuts: defaultdict[int, list[Cut]] = defaultdict(list)
    for cut in stored.plan.cuts:
        cuts[cut.at.message].append(cut)
    folds = {fold.start: fold for fold in stored.plan.folds}
    writer, index, reach = _Writer(history, stored), 0, stored.reach
    while index < reach:
        if fold := folds.get(index):
            writer.fold(fold)
            index = fold.end
        else:
            writer.message(index, cuts[index])
            index += 1
    raws = [history.raw(item) if isinstance(item, int) else dumps(item) for item in writer.items]
    return Rendering(
        b",".join(raws),
        [
            history.entries[item] if isinstance(item, int) else entries.message(history.dialect, raw)
            for item, raw in zip(writer.items, raws, strict=True)
        ],
    )


class _Writer:
    def __init__(self, history: RequestBody, stored: StoredPlan) -> None:
        self._history, self._dialect, self._stored = history, history.dialect, stored
        self.items: list[int | Json] = []
        """Each is a rewritten message, or the index of an unchanged one."""
        self._last_role: Role | None = None
        self._last_is_folded = False

    def message(self, index: int, cuts: list[Cut]) -> None:
        entry = self._history.entries[index]
        unthink = self._stored.remove_thinking and index < self._stored.unbound and entry.thoughts
        item: int | Json = index
        if cuts or unthink:
            item = message = loads(self._history.raw(index))
            slots = list(self._dialect.slots(message))
            for cut in cuts:
                put = slots[cut.at.block].put
                assert put, "only results and media are cut"
                put(cut.text)
            if unthink:
                self._dialect.remove_thinking(message, self._stored.bridge)
        self._add(item, entry.message.role, folded=False)

    def fold(self, fold: Fold) -> None:
        if fold.note:
            self._say(self._dialect.turn("user", fold.note))
        for index, addresses in groupby(fold.keep, key=lambda at: at.message):
            message = self._kept(index, [at.block for at in addresses])
            if (role := self._history.entries[index].message.role) is Role.CLIENT:
                self._say(message)
            else:
                self._add(message, role, folded=True)

    def _kept(self, index: int, blocks: list[int]) -> Json:
        message: Json = loads(self._history.raw(index))
        if len(blocks) < len(self._history.entries[index].message.blocks):
            slots = list(self._dialect.slots(message))
            message[self._dialect.content_field] = [
                slots[block].part or self._dialect.text_part(slots[block].block.text) for block in blocks
            ]
        return message

    def _say(self, message: Json) -> None:
        """Add a message in the user's role, in such a way that roles still alternate."""
        dialect = self._dialect
        if dialect.seam != "none" and self._last_role in (Role.CLIENT, Role.SYSTEM):
            if self._last_role is Role.CLIENT and (dialect.seam == "merge" or self._last_is_folded):
                last: Any = self.items[-1]
                last = loads(self._history.raw(last)) if isinstance(last, int) else last
                if last.get("name") == message.get("name"):  # a speaker's name belongs to the whole message
                    if not isinstance(last.get(dialect.content_field), list):
                        last[dialect.content_field] = dialect.parts(last)
                    last[dialect.content_field] += dialect.parts(message)
                    self.items[-1] = last
                    return
            self._add(dialect.turn(dialect.model_role, self._stored.bridge), Role.MODEL, folded=True)
        self._add(message, Role.CLIENT, folded=True)

    def _add(self, item: int | Json, role: Role, folded: bool) -> None:
        self.items.append(item)
        if role is not Role.SYSTEM or self._last_role:  # the first user message may follow leading system text
            self._last_role, self._last_is_folded = role, folded
