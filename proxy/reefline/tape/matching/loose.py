"""Compares two requests that are not equal: either all that differs is volatile, or it names the first difference."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from reefline.settings.model import Settings
from reefline.tape.bodies import DATA_FIELDS
from reefline.tape.edits import escaped
from reefline.tape.matching.alignment import SECRET, Alignment, Pair, align
from reefline.tape.matching.canonical import MARK_COUNT, RECALL_SIGN, Node, Shape, answered_call
from reefline.tape.matching.difference import ABSENT, Difference, first_difference
from reefline.tape.matching.volatile import FOLDER, LABEL_FIELDS, STAMP_FIELDS, TIMING, TIMING_FIELD, Place, Rule
from reefline.tape.privacy import ANY_MASK, WORD_MASK
from reefline.wire.dialects import DIALECTS
from reefline_rules.analysis.clients.actions import Strength
from reefline_rules.analysis.clients.formats import header_end

_CLIENT_FIELDS = {name for dialect in DIALECTS.values() for name in (*dialect.system_fields, *dialect.tool_fields)}
_ROLES = {"system": Place.CLIENT, "developer": Place.CLIENT, "assistant": Place.MODEL, "model": Place.MODEL}
_RECALL_TOOL = re.compile(r"(?:mcp_{1,2})?reefline[_.-]{1,2}recall")


class Loosened(NamedTuple):
    where: str
    pair: Pair


class _Texts(NamedTuple):
    place: Place
    old: str
    new: str


_Finding = tuple[str, Pair | _Texts | Difference]


class Comparer:
    """Remembers each pair of messages, since a conversation brings the same ones again."""

    def __init__(self, rules: Sequence[Rule], settings: Settings, masks_fit: bool = True) -> None:
        self._rules, self._masks_fit, self._strict = rules, masks_fit, settings.strict
        self._listed, self._output_patterns = frozenset(settings.match_ignore_fields), settings.output_patterns
        self._findings: dict[tuple[Node, Node, Place], list[_Finding]] = {}
        self._alignments: dict[tuple[_Texts, frozenset[Pair]], Alignment] = {}

    def compare(self, old: Shape, new: Shape, given: Collection[Pair] = ()) -> list[Loosened] | Difference:
        """`given` holds the values that replies were changed to, which the client may send back anywhere."""
        findings = list(self._differing(old, new))
        texts = [found for _, found in findings if isinstance(found, _Texts)]
        guesses = {pair for each in texts for pair in self._align(each).pairs if pair.mapped}
        loosened: list[Loosened] = []
        for where, found in findings:
            if isinstance(found, Difference):
                return found._replace(where=where)
            if isinstance(found, Pair):
                loosened.append(Loosened(where, found))
            elif (alignment := self._best(found, guesses, given)).fits:
                loosened += [Loosened(where, pair) for pair in alignment.pairs]
            else:
                return _difference(alignment, found, where)
        return _confusion(loosened) or [each for each in loosened if each.pair.old != each.pair.new]

    def compare_replies(self, old: Any, new: Any) -> Difference | None:
        """Two replies as plain values, in which only what the user listed and temporary folders may differ."""
        for where, found in self._values("", old, new, Place.MODEL, is_data=True):
            if isinstance(found, Difference):
                return found._replace(where=where[1:])
            if isinstance(found, _Texts) and not (alignment := self._align(found)).fits:
                return _difference(alignment, found, where[1:])
        return None

    def _best(self, texts: _Texts, guesses: set[Pair], given: Collection[Pair]) -> Alignment:
        """Tries the rules alone, then with the request's folders, and then with any value that may be echoed."""
        if (alignment := self._align(texts)).fits:
            return alignment
        if (alignment := self._align(texts, (pair for pair in guesses if pair.kind == FOLDER))).fits:
            return alignment
        echoes = texts.place in Place.MODEL | Place.OUTPUT
        return self._align(texts, (*given, *(pair for pair in guesses if echoes or pair.kind == FOLDER)))

    def _align(self, texts: _Texts, known: Iterable[Pair] = ()) -> Alignment:
        held = (
            pair for pair in known if pair.kind != SECRET and (pair.old in texts.old or escaped(pair.old) in texts.old)
        )
        key = texts, frozenset(held)
        if not (alignment := self._alignments.get(key)):
            alignment = align(texts.old, texts.new, texts.place, self._rules, key[1])
            if not self._masks_fit and any(pair.kind == SECRET and pair.old != pair.new for pair in alignment.pairs):
                alignment = alignment._replace(fits=False)
            self._alignments[key] = alignment
        return alignment

    def _differing(self, old: Shape, new: Shape) -> Iterator[_Finding]:
        yield from self._nodes("the request line", old.line, new.line, Place.PERSON)
        for name in old.fields | new.fields:
            if (before := old.fields.get(name)) is (after := new.fields.get(name)):
                continue
            if name in self._listed or (not self._strict and (name in LABEL_FIELDS or name == MARK_COUNT)):
                yield name, _whole("field", _value(before), _value(after))
            else:
                yield from self._nodes(name, before, after, Place.CLIENT if name in _CLIENT_FIELDS else Place.PERSON)
        for n, (before, after) in enumerate(zip_longest(old.messages, new.messages)):
            if before is not after:
                yield from self._nodes(f"{old.history_field or new.history_field}[{n}]", before, after, Place.PERSON)

    def _nodes(self, where: str, old: Node | None, new: Node | None, place: Place) -> Iterator[_Finding]:
        if not (old and new):
            findings = list(self._values("", _value(old), _value(new), place))
        elif (old, new, place) in self._findings:
            findings = self._findings[old, new, place]
        else:
            findings = self._findings[old, new, place] = list(self._values("", old.value, new.value, place))
        return ((where + inside, found) for inside, found in findings)

    def _values(self, where: str, old: Any, new: Any, place: Place, is_data: bool = False) -> Iterator[_Finding]:
        if isinstance(old, dict) and isinstance(new, dict):
            if not (is_data or self._strict) and _is_reeflines(old, new):
                yield from [(where, _whole("recall", old, new))] if old != new else ()
                return
            place = place if is_data or place is Place.OUTPUT else _place_of(old, place)
            for name in old | new:
                before, after = old.get(name, ABSENT), new.get(name, ABSENT)
                if kind := self._ignored(name, place, is_data):
                    yield from [(f"{where}.{name}", _whole(kind, before, after))] if before != after else ()
                else:
                    yield from self._values(f"{where}.{name}", before, after, place, is_data or name in DATA_FIELDS)
        elif isinstance(old, list) and isinstance(new, list):
            for n, (before, after) in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
                yield from self._values(f"{where}[{n}]", before, after, place, is_data)
        elif isinstance(old, str) and isinstance(new, str):
            if old != new:  # an agent without native tools puts their output in the user's messages
                header = header_end(old, Strength.MARKUP, self._output_patterns) if place is Place.PERSON else None
                yield where, _Texts(place if header is None else Place.OUTPUT, old, new)
        elif difference := first_difference(old, new):
            numbers = type(old) is type(new) is int  # a call may pass a volatile value on as a number
            yield where, _Texts(place, str(old), str(new)) if numbers and is_data else difference

    def _ignored(self, name: str, place: Place, is_data: bool) -> str:
        if name in self._listed or (name in STAMP_FIELDS and not (is_data or self._strict or place is Place.OUTPUT)):
            return "field"
        return TIMING if place is Place.OUTPUT and not self._strict and TIMING_FIELD.fullmatch(name) else ""


def _value(node: Node | None) -> Any:
    return node.value if node else ABSENT


def _place_of(value: dict[str, Any], outer: Place) -> Place:
    if answered_call(value) is not None:
        return Place.OUTPUT
    if str(value.get("type")).endswith(("_call", "reasoning")):
        return Place.MODEL
    return _ROLES.get(str(value.get("role")), outer)


def _is_reeflines(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """The recall tool's definition and its answers are Reefline's own words, which change with its version."""
    if (answered := answered_call(old)) is not None:
        return RECALL_SIGN in answered and answered == answered_call(new)
    is_definition = "description" in old and old.get("name") == new.get("name")
    return is_definition and bool(_RECALL_TOOL.fullmatch(str(old.get("name"))))


def _whole(kind: str, old: Any, new: Any) -> Pair:
    def spelled(value: Any) -> str:
        return "" if value is ABSENT else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return Pair(kind, spelled(old), spelled(new))


def _difference(alignment: Alignment, texts: _Texts, where: str) -> Difference:
    """The first that is not volatile, if it can be told."""
    was, now = (ANY_MASK.sub(WORD_MASK, text) for text in (alignment.old, alignment.new))
    found = first_difference(was, now, where) or first_difference(texts.old, texts.new, where)
    assert found
    return found


def _confusion(loosened: list[Loosened]) -> Difference | None:
    """One folder on the tape must be one folder today, and two must stay two."""
    by_old: dict[str, Pair] = {}
    by_new: dict[str, Pair] = {}
    for where, pair in loosened:
        if pair.kind == FOLDER:
            alike = pair if pair.old == pair.new else by_old.setdefault(pair.old, pair)  # a quotation may lag behind
            for earlier in alike, by_new.setdefault(pair.new, pair):
                if earlier[:3] != pair[:3]:
                    return Difference(where, pair.old, f"{pair.new}, although {earlier.old} had become {earlier.new}")
    return None
