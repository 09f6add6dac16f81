"""Recognises a provider's refusal for size, and reads its figures.

Servers word this in many ways, and new ones keep coming, so the tables hold kinds of phrase, not whole messages. An
error's text is first brought to a plain form: lower case, identifiers split into words, digits ungrouped, and every
name for the output limit spelled `maxout`. Only its start is read, so the time is bounded whatever the body holds.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from reefline.wire.framing import sse_data


class Overflow(NamedTuple):
    window: int | None = None
    input_tokens: int | None = None
    """Without the reserved output. None if the server gave no count, or only a lower bound."""
    output_tokens: int | None = None
    """Set if the server counted the reserved output against the window."""
    bytes: bool = False
    """The limit is on bytes, characters, images or messages, and says nothing of the window."""
    message: str = ""
    max_bytes: int | None = None


_LONGEST = 2000
_SMALLEST_WINDOW = 200


def _any(*phrases: str) -> str:
    """A pattern, left to `re` to compile when an error first comes: all of them together would slow the start."""
    return "(?a)" + "|".join(phrases)


# The fields of an error that are read. Others may echo the request, which can say anything.
_WORDS = _any(
    r"(err(or)?s?|status)?_?(message|msg|details?|description)?", "raw|metadata|body|cause|title|inner_?error"
)
_CODES = _any(r"(err(or)?)?_?(code|type)|status|reason")
_COUNTS = _any(r"n_\w+|\w*(tokens|length|window|limit)")
_ECHO = _any(r"""[,{] ?\\?['"](input|messages)\\?['"]: """, "input_value=", r"\nMessages: ")

_PLAIN = [
    (_any(pattern), replacement)
    for pattern, replacement in (
        (r"https?://\S+|\\+n|\b(?:invalid_request|BadRequest)\w*|Input(?= should be)", " "),
        (r"\\+u003([ce])|&([lg])t;", lambda found: "<" if (found[1] or found[2]) in "cl" else ">"),
        (r"(?<=\d)[,_](?=\d{3}\b)", ""),
        (r"(?<![\w.-])(\d{1,4})[kK]\b", r"\g<1>000"),
        (r"\b[A-Za-z][\w.]{0,40}-[\w.-]{0,60}\d[\w.-]*", " "),  # model names and ids hold digits that are no figures
        (r"(?<=[a-z])(?=[A-Z][a-z])|[_\s`\"\\*]+|'(?!s\b)", " "),
        (r"(?i)\bmax(?: (?:new|output|completion|gen))? tokens(?: to sample)?\b|\b(?:n|num) predict\b", "maxout"),
        (r"(?i)\bmaximum tokens (?:you requested|value)", "maxout"),
        (r"(?<=\d{3})\.0\b", ""),
        (r" +", " "),
    )
]

_INPUT = r"(?:prompts?|inputs?|messages?|conversation|history|contents?|query|text|request)"
_WINDOW = (
    r"(?:context[ -](?:length|window|size|limit|tokens|capacity)|n ctx|num ctx|max(?:imum)? context|model'?s? context"
    r"|max(?:imum)? (?:model|seq|sequence|input|prompt|total|num|position) (?:len|length|tokens?|embeddings)"
    r"|sequence length|model'?s? max(?:imum)? length)"
)
_EXCESS = (
    r"(?:exceed|too (?:long|lengthy|large|big|many|much)|(?:long|larg|great|bigg|high)er than|more than|overflow|beyond"
    r"|\b(?:over|above|full|hit)\b|reached|reduce|shorten|(?:not|n't|cannot) fit|(?:less|fewer) than|at most"
    r"|up to \d|only (?:supports?|accepts?|allows?)|must be <|\d\)? (?:tokens )?>|out of range|surpass|not enough"
    r"|(?:\bbut|however|you requested)\b[^.]{0,50}\d{4}|token limit is \d)"
)

# Said of nothing but the window, so these count even where a gateway has wrapped them in a rate limit's status.
_CERTAIN = _any(
    r"context (?:length|window|size|limit) (?:exceeded|error)|exceeds? context size|max(?:imum)? context length is \d",
    r"(?:prompt|input) (?:is )?too long|max prompt tokens exceeded",
)
_RATIONED = _any(
    r"rate.?limit|too many requests|quota|throttl|\b[io]?[tr]p[mdh]\b|(?:per|/)[ -]?(?:min|sec|hour|day|week|month)",
    r"daily|hourly|weekly|monthly|credits?\b|billing|balance|afford|\bbudget (?:has|exceeded)|usage limit|concurren",
    r"(?:have|has|'ve) used|(?:this|current|the) period|(?:organi[sz]ation|account|project|key|team) (?:has )?exceed",
    r"overloaded|please wait|again (?:later|in \d)|timed? ?out|deadline|memory|unavailable",
    r"限流|频率|额度|余额|配额|每分钟",
)
_NOT_ABOUT_SIZE = frozenset({401, 402, 403, 404, 408, 429, 503, 504, 529})
# One part of the request is too large, whatever the size of the rest.
_ONE_FIELD = _any(
    r"string (?:too long|above max|should have at most)|headers? (?:fields? )?(?:is |are )?too|uri too",
    r"\b(?:name|id|description|schema|stop|metadata|user|url|key|grammar|enum|tools|functions)\b"
    r"(?: length| array)? ?:? (?:is |are |array |list )?(?:too |longer|exceed|must |should |cannot |may not )",
    r"too many (?:tools|functions|stop|states)|number of (?:tools|functions)",
    r"\b(?:image|file|pdf|audio|video)(?: file)?(?: size)?(?: \([^)]{0,30}\))? (?:is )?(?:too (?:large|big)|exceeds)",
)
_ABOUT_OUTPUT = _any(r"maxout|(?:output|completion|response|reasoning|thinking|budget) (?:tokens?|length|limit|budget)")
_ABOUT_INPUT = _any(r"prompt|input|messages|conversation|history|total|in (?:the )?request|\+|got -\d|输入")
# Each row is a set of signs that together mean too many tokens.
_TOO_MANY_TOKENS = [
    tuple(map(_any, signs))
    for signs in (
        (_WINDOW, _EXCESS),
        (rf"\b{_INPUT}\b", r"\btokens\b|token (?:count|limit|length|number|size)|(?:input|prompt) token", _EXCESS),
        (rf"\b(?:{_INPUT}|context|sequence)(?: \w+){{0,3}}(?<!took)(?<!takes) too (?:long(?! in)|lengthy)",),
        (r"(?:prompt|input|messages?|conversation|context)(?: is| was)? too (?:large|big)",),
        (
            r"(?:prompt|input|conversation|messages?) (?:length|len\b|exceed)|length of (?:the )?(?:prompt|input)",
            _EXCESS,
        ),
        (
            r"(?:request|current) length (?:is |\()?\d|(?:input|prompt) limit|token count",
            _EXCESS,
        ),
        (rf"\b{_INPUT}\b", r"\d{4} tokens", r"model|max|limit", r"\b\d{4,9}\b\D{1,80}\b\d{4}"),
        (r"conversation.{0,30} max(?:imum)? length", _EXCESS),
        (r"too many (?:\w+ ){0,2}tokens|tokens? limit (?:\w+ ){0,2}(?:exceeded|reached)|exceed.{0,40} tokens? limit",),
        (r"exceed.{0,30} (?:max|maximum|limit|allowed).{0,30} tokens|tokens.{0,30} exceed.{0,30} (?:max|limit)",),
        (r"context (?:is )?(?:overflow|full|exceeded)|(?:exceeds?|overflows?|out of) (?:\w+ ){0,2}context\b",),
        (r"range of (?:input|prompt) length|reduce the length of the|maxout must be at least 1, got -\d",),
        (r"上下文|输入|提示|消息|对话|prompt|token|长度", r"超[过過出长長限]|[过過太][长長]"),
        (r"コンテキスト|入力|プロンプト|トークン", r"超え|超過|長すぎ"),
    )
]
_TOO_MANY_BYTES = _any(
    r"(?:request|payload|body|entity|content)(?: size| length)?(?: is| was)? too (?:large|big)",
    r"(?:(?:request|payload|body) (?:size|body|length|exceed)|message size).{0,60}(?:exceed|limit|max|large)",
    r"(?:exceed|limit).{0,30} (?:request|payload) (?:body|size)|prompt: expected max length",
    r"too (?:many|much) (?:\w+ ){0,2}(?:images|media|documents|bytes|messages)|many-image",
    r"(?:at most|maximum of|up to|more than) \d+ (?:images?|pdf pages|messages)",
    r"(?<!reduce the )number of (?:images|messages)",
    r"\b(?:messages|input) ?: array too long|请求体.{0,10}(?:过大|超)",
)
_IN_TOKENS = _any("token|input limit", _WINDOW)
_OTHER_UNIT = _any(r"\d ?(?:bytes|[kmg]i?b\b|char)")
_BYTE_COUNT = _any(r"(?<![\d.])(\d{1,12}(?:\.\d{1,3})?) ?(bytes|[km](?=i?b\b))")
_BYTE_UNITS = {"bytes": 1, "k": 1000, "m": 1_000_000}

# What each number stands for. The first phrase to claim a number keeps it. `part`s add up to the input, `total` has the
# output in it, `count` is the input unless a better figure says otherwise, and `skip` is none of our business.
_LINK = r"(?: (?:tokens?|length|size|count|is|of|was|are|only|allowed|set to|about))*[ :=(\[]*"
_FIGURES = [
    _any(re.sub(r"\{([a-z]+)(\d?)\}", r"(?<![\\d.])(?P<\1\2>\\d{1,9})(?!\\w|\\.\\d)", phrase))
    for phrase in (
        r"(?:at least|\bby|bound for|value=|code[ :=]*|status[ :=]*|error[ :(]*|http|\bid[ :=]*|\bpos|-) ?{skip}",
        r"{skip} ?(?:bytes|char|[kmg]i?b\b|(?:tokens? )?(?:over|too many|more than))",
        r"(?:input|prompt) (?:and|plus|\+) [^\d]{0,30}\({total}\)",
        r"{part} \+ {output} (?:= \d+ )?> {window}",
        r"{output} > {window} - {part}",
        r"\[\d, ?{window}\]",
        r"n keep" + _LINK + "{skip}",
        r"(?:exceeds?|than) (?:the )?(?:model'?s? )?maxout" + _LINK + "{window}",
        r"{output} (?:tokens? )?(?:reserved )?(?:in|for|from|of) (?:the |your )?(?:completion|output)",
        r"(?<!model's )(?<!model )\bmaxout(?: is too large)?" + _LINK + "{output}",
        r"(?:(?<!max )(?:output|completion|generation|new) (?:tokens?|length)|(?:output|completion) ?[:=(]|generating)"
        + _LINK
        + "{output}",
        r"{output} (?:maxout|(?:output|completion) tokens)",
        r"{part} (?:tokens? )?(?:in|of|from) (?:the |your )?(?:\w+ )?(?:messages?|prompt|input|functions|tools)",
        r"(?=(?:4[0-2]\d|50\d|2013)\b){skip}",  # statuses, and MiniMax's code
        _WINDOW + r"(?: (?:of|for) (?:this|the) model)?" + _LINK + "{window}",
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


def read_overflow(status: int, body: bytes) -> Overflow | None:
    """The refusal that a reply holds, if a smaller input would cure it.

    Under a successful status, `body` is a whole reply or the data of one event, and only an error object counts.
    """
    error = _error(status, body)
    if error is None:
        return None
    fields = list(islice(_fields(error), 200))
    said = list(dict.fromkeys(re.split(_ECHO, text[:_LONGEST])[0] for is_code, text in fields if not is_code))
    text = _plain(" ; ".join(said))
    everything = f"{text} ; {_plain(' ; '.join(code for is_code, code in fields if is_code))}"
    message = max(said, key=len, default="").strip()

    certain = re.search(_CERTAIN, everything)
    if not certain and (status in _NOT_ABOUT_SIZE or re.search(_RATIONED, everything) or re.search(_ONE_FIELD, text)):
        return None
    if not certain and re.search(_ABOUT_OUTPUT, text) and not re.search(_ABOUT_INPUT, text):
        return None
    in_bytes = status == 413 or re.search(_TOO_MANY_BYTES, everything)
    too_long = certain or any(all(re.search(sign, everything) for sign in signs) for signs in _TOO_MANY_TOKENS)
    if not (too_long or in_bytes):
        return None
    if not re.search(_IN_TOKENS, text) and (re.search(_OTHER_UNIT, text) or (in_bytes and not certain)):
        sizes = [int(float(number) * _BYTE_UNITS[unit]) for number, unit in re.findall(_BYTE_COUNT, text)]
        return Overflow(bytes=True, message=message, max_bytes=min(filter(None, sizes), default=None))
    window, tokens, output = _figures(text)
    if window and output and output >= window:
        return None  # the reservation alone fills the window
    return Overflow(window, tokens, output, message=message)


def _error(status: int, body: bytes) -> Any:
    """The part of a body that may describe an error."""
    if status < 300 and b"error" not in body and b"base_resp" not in body:
        return None
    events = list(sse_data(body)) if body.startswith((b"data:", b"error:", b"event:", b"id:", b":")) else ()
    value = _parsed((events[-1] if events else body).decode("utf-8-sig", "replace"))
    if status >= 300:
        return value
    for reply in value[-1:] if isinstance(value, list) else [value]:
        match reply:
            case {"type": "error"} | {"object": "error"} | {"message": str(), "code": _}:
                return reply
            case {"error": error} | {"response": {"error": error}} | {"choices": [{"error": error}]} if error:
                return error
            case {"base_resp": {"status_code": code} as error} if code:  # MiniMax
                return error
    return None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _fields(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[bool, str]]:
    """Each text in an error, and whether it is a code and not a sentence."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = _parsed(value)
    if isinstance(value, str):
        yield bool(re.fullmatch(_CODES, name)), value
    elif isinstance(value, list) and depth < 12:
        for child in value[:10]:
            yield from _fields(child, name, depth + 1)
    elif isinstance(value, dict) and depth < 12:
        for key, child in value.items():
            key = key[:40].lower()
            if type(child) is int and re.fullmatch(_COUNTS, key):
                yield False, f"{key}={child}"
            elif re.fullmatch(_WORDS, key) or re.fullmatch(_CODES, key) or key in ("response", "base_resp"):
                yield from _fields(child, key, depth + 1)


def _plain(text: str) -> str:
    text = text[:_LONGEST]
    for pattern, replacement in _PLAIN:
        text = re.sub(pattern, replacement, text)
    return text.lower()


def _figures(text: str) -> tuple[int | None, int | None, int | None]:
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
