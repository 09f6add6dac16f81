"""Reads the numbers in a refusal, from its text in plain form."""

import re
from collections import defaultdict

from reefline.wire.overflow.wordings import WINDOW, any_of

_SMALLEST_WINDOW = 200
_BYTE_COUNT = any_of(r"(?<![\d.])(\d{1,12}(?:\.\d{1,3})?) ?(bytes|[km](?=i?b\b))")
_BYTE_UNITS = {"bytes": 1, "k": 1000, "m": 1_000_000}

# What each number stands for. The first phrase to claim a number keeps it. `part`s add up to the input, `total` has the
# output in it, `count` is the input unless a better figure says otherwise, and `skip` is none of our business.
_LINK = r"(?: (?:tokens?|length|size|count|is|of|was|are|only|allowed|set to|about))*[ :=(\[]*"
_FIGURES = [
    any_of(re.sub(r"\{([a-z]+)(\d?)\}", r"(?<![\\d.])(?P<\1\2>\\d{1,9})(?!\\w|\\.\\d)", phrase))
    for phrase in (
        r"(?:at least|\bby|bound for|value=|code[ :=]*|status[ :=]*|error[ :(]*|http|\bid[ :=]*|\bpos|-) ?{skip}",
        r"{skip} ?(?:bytes|char|[kmg]i?b\b|(?:tokens? )?(?:over|too many|more than))",
        r"(?:input|prompt) (?:and|plus|\+) [^\d]{0,30}\({total}\)",
        r"{part} \+ {output} (?:= \d+ )?> {window}",
        r"{output} > {window} - {part}",
        r"\[\d, ?{window}\]",
        r"n keep" + _LINK + "{skip}",
        r"(?:exceeds?|than) (?:the )?(?:model'?s? )?maxout" + _LINK + "{window}|maxout of {window1} exceeded",
        r"length {part} \+ {output} is",
        r"{output} (?:tokens? )?(?:reserved )?(?:in|for|from|of) (?:the |your )?(?:completion|output)",
        r"(?<!model's )(?<!model )\bmaxout(?: is too large)?" + _LINK + "{output}",
        r"(?:(?<!max )(?:output|completion|generation|new) (?:tokens?|length)|(?:output|completion) ?[:=(]|generating)"
        + _LINK
        + "{output}",
        r"{output} (?:maxout|(?:output|completion) tokens)",
        r"{part} (?:tokens? )?(?:in|of|from) (?:the |your )?(?:\w+ )?(?:messages?|prompt|input|functions|tools)",
        r"(?=(?:4[0-2]\d|50\d|2013)\b){skip}",  # statuses, and MiniMax's code
        WINDOW + r"(?: (?:of|for) (?:this|the) model)?" + _LINK + "{window}",
        r"(?:\blimit|\bmax(?:imum)?|\ballowed|at most|up to|(?:less|fewer) than(?: or equal to)?|[<>]=?|more than"
        r"|supports?|(?:cannot|not) exceed|capacity)" + _LINK + "{window}",
        r"{window}[ -](?:tokens? )?(?:max|limit|context|window|allowed)",
        r"(?:\blimit|\bmax|\ballowed|上限|限制|最大)[^\d.,;，。]{0,45}{window}",
        r"(?:total(?: of)?|requested)" + _LINK + "{total}",
        r"(?:prompt|inputs?|messages?|request|given|got|current|actual|found|received|sent|provided|resulted in|has"
        r"|contains|tokens?|length|keep the first)" + _LINK + "{count}",
        r"{count} (?:input |prompt )?tokens|\({count1} >|(?:输入|当前|实际)[^\d，。]{0,12}{count2}",
        r"exceed\w*" + _LINK + "{window}",
        r"(?<!\w){other}",
    )
]
_NUMBER = r"(?a)(?<![\w.\[])(?<!code )(?<!code: )(?<!status )(?<!error )(?<!http )(?<!error \()(\d{1,12})(?!\w|\.\d)"
_BOUND = (
    r"(?:at most|up to|more than|only|\bmax(?:imum)?|\blimit(?:ed)?|exceed\w*|less than|<=|最多|上限|超过|不能大于)"
    r"[^\d.;,，]{0,45}(?<![a-z])(\d{1,12})(?![a-z\d]|\.\d)"
)
_STATUSES = (400, 413, 422, 429, 500, 502)


def of_tokens(text: str) -> tuple[int | None, int | None, int | None]:
    """The window, the input and the reserved output."""
    claimed: set[int] = set()
    found: defaultdict[str, list[int]] = defaultdict(list)
    for phrase in _FIGURES:
        for match in re.finditer(phrase, text):
            for role, digits in match.groupdict().items():
                if digits and match.start(role) not in claimed:
                    claimed.add(match.start(role))
                    found[role.rstrip("12")].append(int(digits))
    output = next(iter(found["output"]), 0)
    windows = [size for size in found["window"] if size >= _SMALLEST_WINDOW]
    counts = [sum(set(found["part"])), *found["count"], *(total - output for total in found["total"])]
    sizes = sorted({size for size in (*windows, *counts, *found["other"]) if size >= _SMALLEST_WINDOW})
    if len(sizes) == 2 and not output and not (windows and set(counts) & (set(sizes) - set(windows))):
        return sizes[0], sizes[1], None  # whatever they are called, the larger did not fit in the smaller
    # A server may also name what the reservation leaves of the window.
    window = min((size for size in windows if not (output and size + output in windows)), default=None)
    # A count that would have fitted is some other number.
    tokens = next((count for count in counts if count > 0 and count + output >= (window or _SMALLEST_WINDOW)), None)
    return window, tokens, output or None


def of_output(text: str) -> tuple[int | None, int | None]:
    """The window if that is what the output exceeds, or else the cap on output."""
    if window := re.search(WINDOW + _LINK + r"(\d{3,9})\b", text):
        return int(window[1]) or None, None
    if bounds := re.search(r"\b[01](?: \(inclusive\))? ?(?:,|~|-|and|to) ?(\d{3,9})(?!\d) ?(\(exclusive|\))?", text):
        return None, max(int(bounds[1]) - bool(bounds[2]), 0) or None
    return None, min((number for number in _numbers(text) if number >= _SMALLEST_WINDOW), default=None)


def of_items(text: str, noun: str = "") -> int | None:
    """The most that there may be. None unless the text holds `noun`."""
    if not re.search(noun, text) or "pixel" in text:
        return None
    text = re.sub(r"\b(?:one|a single)\b", "1", text)
    bounds = re.findall(r"(?:> ?|image=|\b(?=\d+-message))(\d{1,9})\b", text) or re.findall(_BOUND, text)
    return min(map(int, bounds), default=None)


def of_characters(text: str) -> int | None:
    return min((number for number in _numbers(text) if number >= 1000), default=None)


def of_bytes(text: str) -> int | None:
    sizes = [int(float(number) * _BYTE_UNITS[unit]) for number, unit in re.findall(_BYTE_COUNT, text)]
    bounds = re.findall(r"(?:>|vs\.) ?(\d+)", text) or re.findall(_BOUND, text)
    bare = [] if "char" in text else [int(bound) for bound in bounds if 5 < len(bound) < 11]
    return min(filter(None, sizes or bare), default=None)


def _numbers(text: str) -> list[int]:
    return [number for number in map(int, re.findall(_NUMBER, text)) if number not in _STATUSES]
