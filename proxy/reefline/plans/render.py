"""Writes a plan into a history's own bytes. Messages that the plan leaves alone are copied as they came."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from reefline.formats.plan import StoredPlan
from reefline.wire.body import RequestBody
from reefline.wire.json_spans import Json, dumps, loads
from reefline.wire.messages import MessageCache, WireMessage
from reefline_rules.conversation import Block, Kind, Role
from reefline_rules.plan import Fold


@dataclass(frozen=True, slots=True)
class Rendering:
    """What takes the place of the messages that a plan reaches."""

    data: bytes
    entries: list[WireMessage]


def render(history: RequestBody, stored: StoredPlan, entries: MessageCache) -> Rendering:
    cuts = defaultdict[int, dict[int, str]](dict)
    for cut in stored.plan.cuts:
        cuts[cut.at.message][cut.at.block] = cut.text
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
        self._uncited = set(stored.plan.uncited)
        self.items: list[int | Json] = []
        """Each is a rewritten message, or the index of an unchanged one."""
        self._roles: list[Role] = []
        self._last_is_folded = False

    def message(self, index: int, texts: Mapping[int, str]) -> None:
        self._add(self._edited(index, texts), self._role(index), folded=False)

    def fold(self, fold: Fold) -> None:
        if fold.rewrites is None:
            self._fold_of_version_1(fold)
            return
        if fold.note:
            self._add_note(fold.note)
        rewrites = {rewrite.at: rewrite for rewrite in fold.rewrites}
        previous = None
        for index, group in groupby(fold.keep, key=lambda at: at.message):
            places, role = list(group), self._role(index)
            follows_own, previous = previous == index - 1, index
            texts = {at.block: rewrites[at].text for at in places if at in rewrites}
            if (rewrite := rewrites.get(places[0])) and rewrite.alone:
                self._add(self._dialect.only_text(self._parsed(index), rewrite.text), role, folded=True)
                continue
            item = self._edited(index, texts, [at.block for at in places])
            blocks = self._history.entries[index].message.blocks
            if role is Role.CLIENT and not follows_own and not any(_answers(blocks[at.block]) for at in places):
                self._add_users(item, shared_with_results=any(map(_answers, blocks)))
            else:
                self._add(item, role, folded=True)

    def _edited(self, index: int, texts: Mapping[int, str], kept: Sequence[int] | None = None) -> int | Json:
        """A message with these texts in the place of its blocks, and with only the blocks that are `kept`."""
        entry = self._history.entries[index]
        unthink = self._stored.remove_thinking and index < self._stored.stale_thinking_before and entry.thinking_count
        kept = kept if kept and len(kept) < len(entry.message.blocks) else None
        if not (texts or kept or unthink or index in self._uncited):
            return index
        message = self._parsed(index)
        slots = list(self._dialect.slots(message))
        for block, text in texts.items():
            put = slots[block].put
            assert put, "a sealed block is never cut"
            put(text)
        if kept:
            self._dialect.keep_slots(message, [slots[block] for block in kept])
        if index in self._uncited:
            self._dialect.remove_citations(message)
        if unthink:
            self._dialect.remove_thinking(message, self._stored.bridge)
        return message

    def _add_users(self, item: int | Json, shared_with_results: bool) -> None:
        """Add a client's notice, whose own turn may be gone. It follows results in the way that it followed its own."""
        place = self._last_spoken()
        if place >= 0 and self._roles[place] is Role.CLIENT:
            last, message = self._parsed(self.items[place]), self._parsed(item)
            follows_result = any(_answers(slot.block) for slot in self._dialect.slots(last))
            # A speaker's name belongs to the whole message.
            if last.get("name") == message.get("name") and (shared_with_results or not follows_result):
                self._dialect.join(last, message)
                self.items[place] = last
                return
            self.items.insert(place + 1, item)
            self._roles.insert(place + 1, Role.CLIENT)
        else:
            self._add(item, Role.CLIENT, folded=True)

    def _add_note(self, note: str) -> None:
        """Put a note that no call carries at the end of the last result, or else of the user's last message."""
        place, turn = self._last_spoken(), self._dialect.turn("user", note)
        if place < 0 or self._roles[place] is not Role.CLIENT:
            self._add(turn, Role.CLIENT, folded=True)
            return
        self.items[place] = last = self._parsed(self.items[place])
        slots = list(self._dialect.slots(last))
        if not any(_answers(slot.block) for slot in slots) or slots[-1].block.kind is Kind.USER:
            self._dialect.join(last, turn)
        elif host := next((s for s in reversed(slots) if s.put and s.block.kind is Kind.RESULT), None):
            assert host.put
            host.put(f"{host.block.text}\n\n{note}")
        else:
            self._add_users(turn, shared_with_results=self._dialect.note_placement == "merge")

    def _last_spoken(self) -> int:
        """The place of the last message that is not the system's."""
        return next((n for n in reversed(range(len(self._roles))) if self._roles[n] is not Role.SYSTEM), -1)

    def _fold_of_version_1(self, fold: Fold) -> None:
        if fold.note:
            self._say(self._dialect.turn("user", fold.note))
        for index, places in groupby(fold.keep, key=lambda at: at.message):
            message, blocks = self._parsed(index), [at.block for at in places]
            if len(blocks) < len(slots := list(self._dialect.slots(message))):
                self._dialect.keep_slots(message, [slots[block] for block in blocks])
            if (role := self._role(index)) is Role.CLIENT:
                self._say(message)
            else:
                self._add(message, role, folded=True)

    def _say(self, message: Json) -> None:
        """Add a message in the user's role as version 1 did, after a turn of the model where roles need one."""
        dialect = self._dialect
        if dialect.note_placement != "none" and self._last_spoken() >= 0 and self._roles[-1] is not Role.MODEL:
            if self._roles[-1] is Role.CLIENT and (dialect.note_placement == "merge" or self._last_is_folded):
                last = self._parsed(self.items[-1])
                if last.get("name") == message.get("name"):
                    dialect.join(last, message)
                    self.items[-1] = last
                    return
            self._add(dialect.turn(dialect.model_role, self._stored.bridge), Role.MODEL, folded=True)
        self._add(message, Role.CLIENT, folded=True)

    def _add(self, item: int | Json, role: Role, folded: bool) -> None:
        self.items.append(item)
        self._roles.append(role)
        self._last_is_folded = folded

    def _parsed(self, item: int | Json) -> Json:
        message: Json = loads(self._history.raw(item)) if isinstance(item, int) else item
        return message

    def _role(self, index: int) -> Role:
        return self._history.entries[index].message.role


def _answers(block: Block) -> bool:
    return block.kind is Kind.RESULT or bool(block.call_id)
