"""Changes to stretches of a text, which may have been streamed in fragments."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

Edit = tuple[int, int, str]
"""A start, an end, and what goes in their place. Edits come in order, and don't overlap."""

_STARTS = re.compile(r"(?<![A-Za-z0-9_.](?<!\\[nrt]))")  # in JSON, a value may follow an escape
_ENDS = re.compile(r"(?!-?[A-Za-z0-9_])")


def spliced(text: str, edits: Iterable[Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def spliced_across(fragments: list[str], edits: Iterable[Edit]) -> list[str]:
    """Edit the text that these make up. A replacement goes into the fragment in which its stretch began."""
    starts = [0, *accumulate(map(len, fragments))]
    own: defaultdict[int, list[Edit]] = defaultdict(list)
    for start, end, replacement in edits:
        first = bisect_right(starts, start) - 1
        for n in range(first, bisect_right(starts, end - 1)):
            own[n].append((max(start - starts[n], 0), end - starts[n], replacement if n == first else ""))
    return [spliced(fragment, own[n]) for n, fragment in enumerate(fragments)]


def whole_value(value: str) -> str:
    """A pattern for this value, but not as a part of a longer word or path."""
    return f"{_STARTS.pattern}{re.escape(value)}{_ENDS.pattern}"


def occurrences(value: str, text: str) -> Iterator[tuple[int, int]]:
    """Where `whole_value` matches. This is far quicker for each of many values."""
    start = -1
    while (start := text.find(value, start + 1)) >= 0:
        if _STARTS.match(text, start) and _ENDS.match(text, start + len(value)):
            yield start, start + len(value)


def escaped(value: str) -> str:
    """As it stands in a call's arguments, which are JSON inside a string."""
    return json.dumps(value, ensure_ascii=False)[1:-1]
