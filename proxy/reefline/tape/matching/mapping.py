"""Puts today's values in a reply where it quotes the recording's, so that a client is sent to its own folder."""

import re
from collections.abc import Iterable

from reefline.tape import replies
from reefline.tape.edits import Edit, escaped, whole_value
from reefline.tape.lines import Reply
from reefline.tape.matching.alignment import SECRET, Pair
from reefline.tape.matching.volatile import FOLDER

# Signed thinking must go back to a provider as it came, and the rest is not the model's own words.
_LEFT_ALONE = frozenset(("thinking", "reasoningContent", "signature", "model", "modelVersion", "id", "call_id"))
_JSON_IN_A_STRING = (("arguments",), ("partial_json",), ("toolUse", "input"))


def mapping_of(pairs: Iterable[Pair]) -> dict[str, Pair]:
    """By the recorded value. One that has become two different ones is left out."""
    mapping: dict[str, Pair] = {}
    unclear = {pair.old for pair in pairs if pair.mapped and mapping.setdefault(pair.old, pair).new != pair.new}
    return {old: pair for old, pair in mapping.items() if old not in unclear}


def mapped(reply: Reply, mapping: dict[str, Pair], body: bytes) -> tuple[Reply, set[Pair]]:
    """The reply, and the pairs that it used."""
    used: set[Pair] = set()

    def edits(text: str, path: replies.Path) -> list[Edit]:
        if _LEFT_ALONE.intersection(path):
            return []
        is_json = any(path[-len(ending) :] == ending for ending in _JSON_IN_A_STRING)
        spelled = {escaped(old) if is_json else old: pair for old, pair in mapping.items()}
        held = [old for old, pair in spelled.items() if old in text and not _still_stands(pair, body)]
        found = re.finditer("|".join(map(whole_value, sorted(held, key=len, reverse=True))), text) if held else ()
        pairs = [(each.span(), spelled[each[0]]) for each in found]
        used.update(pair for _, pair in pairs)
        return [(*span, escaped(pair.new) if is_json else pair.new) for span, pair in pairs]

    return replies.edited(reply, edits) if mapping else reply, used


def _still_stands(pair: Pair, body: bytes) -> bool:
    """Whether today's request holds the recorded value too. Then a person wrote it, and the reply means that one."""
    return pair.kind not in (FOLDER, SECRET) and pair.old.encode(errors="replace") in body
