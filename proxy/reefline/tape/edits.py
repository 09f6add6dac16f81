"""Changes to stretches of a text, which may have been streamed in fragments."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

Edit = tuple[int, int, str]
"""A start, an end, and what goes in their place. Edits come in order, and don't overlap."""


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
    """A pattern for this value, but not as a part of a longer word or path. In JSON it may follow an escape."""
    return rf"(?<![A-Za-z0-9_.](?<!\\[nrt])){re.escape(value)}(?!-?[A-Za-z0-9_])"


def escaped(value: str) -> str:
    """As it stands in a call's arguments, which are JSON inside a string."""
    return json.dumps(value, ensure_ascii=False)[1:-1]
