"""Compares two texts that may differ in volatile values and where the recorded one is masked."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from reefline.tape.edits import escaped, spliced, whole_value
from reefline.tape.matching.volatile import CLIENT_NOTE, FOLDER, LISTED, Place, Rule
from reefline.tape.privacy import ANY_MASK, TEXT_MASK

SECRET = "secret"
_SHORTEST_MAPPED = 4  # a shorter value could turn up in a reply by chance
_WORD = re.compile(r"\S+")


class Pair(NamedTuple):
    """A value on the tape, and the one that today's request has in its place."""

    kind: str
    old: str
    new: str
    mapped: bool = False


class Alignment(NamedTuple):
    fits: bool
    pairs: list[Pair]
    """Folders that have stayed the same are among them. If the texts don't fit, they are only guesses."""
    old: str
    """The text, with the kind of each volatile value in its place."""
    new: str


class _Hole(NamedTuple):
    start: int
    end: int
    rule: Rule


def align(old: str, new: str, place: Place, rules: Sequence[Rule], known: Iterable[Pair] = ()) -> Alignment:
    """`known` holds values that may differ wherever they stand."""
    rules = [*map(_rule_of, sorted(known, key=lambda pair: (-len(pair.old), pair))), *rules]
    holes = _holes(old, place, rules), _holes(new, place, rules)
    was, now = _template(old, holes[0]), _template(new, holes[1])
    secrets = [] if was == now else _secrets(was, now)
    fits, pairs = secrets is not None, list(secrets or ())
    for kind in dict.fromkeys(hole.rule.kind for hole in holes[0]):
        alike = [[hole for hole in side if hole.rule.kind == kind] for side in holes]
        for before, after in zip(*alike, strict=False):
            values, rule = (old[before.start : before.end], new[after.start : after.end]), after.rule
            if values[0] == values[1]:
                pairs += [Pair(kind, *values)] if kind == FOLDER else []
            elif all(each.allows(*values) for each in (before.rule, rule) if each.allows):
                recorded, today = (value.replace("\\\\", "\\") for value in values)  # a Windows path inside JSON
                pairs.append(Pair(kind, recorded, today, rule.mapped and len(recorded) >= _SHORTEST_MAPPED))
            else:
                fits, was, now = False, old, new
    return Alignment(fits, pairs, was, now)


def _rule_of(pair: Pair) -> Rule:
    spellings = {(pair.old, pair.new), (escaped(pair.old), escaped(pair.new))}
    values = sorted({value for both in spellings for value in both}, key=lambda value: (-len(value), value))
    return Rule(pair.kind, Place.ANY, "|".join(map(whole_value, values)), allows=lambda *both: both in spellings)


def _holes(text: str, place: Place, rules: Sequence[Rule]) -> list[_Hole]:
    notes = [found.span() for found in CLIENT_NOTE.finditer(text)] if place is not Place.MODEL else []
    holes, taken = [], bytearray(len(text))
    for rule in rules:
        in_notes = notes if rule.places & (Place.CLIENT | Place.OUTPUT) else []
        for start, end in _values(rule, text, [(0, len(text))] if place in rule.places else in_notes):
            if start < end and taken.find(1, start, end) < 0:
                taken[start:end] = b"\1" * (end - start)
                holes.append(_Hole(start, end, rule))
    return sorted(holes, key=lambda hole: hole.start)


def _values(rule: Rule, text: str, within: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, end in within:
        pattern = re.compile(rule.pattern, 0 if rule.kind == LISTED else re.MULTILINE)
        for found in pattern.finditer(text, start, end):
            yield found.span(0 if rule.kind == LISTED else found.lastindex or 0)


def _template(text: str, holes: list[_Hole]) -> str:
    return spliced(text, ((start, end, f"‹{rule.kind.replace(' ', '-')}›") for start, end, rule in holes))


def _secrets(masked: str, text: str) -> list[Pair] | None:
    """What stands where the recorded text has masks. None if anything else differs."""
    pieces = ANY_MASK.split(masked)  # literal text and masks by turns
    if len(pieces) == 1 or not (text.startswith(pieces[0]) and text.endswith(pieces[-1])):
        return None
    pairs, position = [], len(pieces[0])
    for n in range(1, len(pieces), 2):
        mask, literal = pieces[n : n + 2]
        found = len(text) - len(literal) if n + 2 == len(pieces) else text.find(literal, position + 1)
        if found <= position or not (mask.startswith(TEXT_MASK) or _WORD.fullmatch(text, position, found)):
            return None
        pairs.append(Pair(SECRET, mask, text[position:found], mapped="#" in mask))
        position = found + len(literal)
    return pairs
