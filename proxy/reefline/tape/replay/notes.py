"""Tells the user which requests matched only loosely, and what differed."""

from collections.abc import Iterable

from reefline._util.redact import find_secrets
from reefline.tape.matching.alignment import SECRET, Pair
from reefline.tape.matching.difference import first_difference, shown
from reefline.tape.matching.loose import Loosened
from reefline.tape.privacy import Scrubber


class LooseMatches:
    """A history repeats its differences in every later request, so each is told once."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._told: set[Pair] = set()
        self._new: dict[int, list[Loosened]] = {}

    def __len__(self) -> int:
        return len(self._new)

    def add(self, number: int, loosened: Iterable[Loosened]) -> None:
        for each in loosened:
            if each.pair.kind != SECRET:
                new = self._new.setdefault(number, [])
                new += [each] if each.pair not in self._told else []
                self._told.add(each.pair)

    def lines(self) -> list[str]:
        told = [
            f"Exchange {number} matched loosely {self._of(each)}" for number, new in self._new.items() for each in new
        ]
        if repeating := [str(number) for number, new in self._new.items() if not new]:
            told.append(
                f"The same differences came again in exchange{'s' * (len(repeating) > 1)} {', '.join(repeating)}"
            )
        return told

    def _of(self, loosened: Loosened) -> str:
        where, (kind, *values, _) = loosened
        old, new = (self._scrubber.text(str(value), find_secrets) for value in values)
        difference = first_difference(old, new) if max(len(old), len(new)) > 100 else None
        old, new = difference[1:3] if difference else (shown(old), shown(new))
        return f"at {where} ({kind}): the tape has {old}, the request had {new}"
