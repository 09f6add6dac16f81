"""Says which kind of limit an error speaks of.

Servers word this in many ways, and new ones keep coming, so the tables hold kinds of phrase, not whole messages. An
error's text is first brought to a plain form: lower case, identifiers split into words, digits ungrouped, and every
name for the output limit spelled `maxout`. Only its start is read, so the time is bounded whatever the body holds.
"""

import re
from typing import Literal

from reefline.wire.overflow.envelope import ErrorTexts

About = Literal["tokens", "bytes", "images", "messages", "string", "output", "unstated"]
"""`string` is a limit on one text. `output` means that only the requested output is too large, and `unstated` that a
400 gives no cause at all."""

_LONGEST = 3000


def any_of(*phrases: str) -> str:
    """A pattern, left to `re` to compile when an error first comes: all of them together would slow the start."""
    return "(?a)" + "|".join(phrases)


_PLAIN = [
    (any_of(pattern), replacement)
    for pattern, replacement in (
        (r"https?://\S+|\\+n|\b(?:invalid_request|BadRequest)\w*|Input(?= should be)", " "),
        (r"\\+u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16))),
        (r"&([lg])t;", lambda found: "<" if found[1] == "l" else ">"),
        (r"(?i)\b(?:request|trace)[ _-]?id[ :=]+[\w-]+", " "),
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
WINDOW = (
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
_CERTAIN = any_of(
    r"context (?:length|window|size|limit) (?:exceeded|error)|exceeds? context size|max(?:imum)? context length is \d",
    r"(?:prompt|input) (?:is )?too long|max prompt tokens exceeded",
)
_RATIONED = any_of(
    r"rate.?limit|too many requests|quota|throttl|\b[io]?[tr]p[mdh]\b|(?:per|/)[ -]?(?:min|sec|hour|day|week|month)",
    r"daily|hourly|weekly|monthly|credits?\b|billing|balance|afford|\bbudget (?:has|exceeded)|usage limit|concurren",
    r"(?:have|has|'ve) used|(?:this|current|the) period|(?:organi[sz]ation|account|project|key|team) (?:has )?exceed",
    r"memory(?! size)|\b(?:v?ram|gpu|oom|cuda)\b|\d ?gi?b\b",
    r"限流|频率|额度|余额|配额|每分钟",
)
_PASSING_TROUBLE = any_of(r"overloaded|please wait|again (?:later|in \d)|timed? ?out|deadline|unavailable")
_NAMED_LIMIT = any_of(
    WINDOW, r"\b(?:input|prompt) tokens\b\D{0,80}\d{4,9}\D{1,80}\d{4}", r"\btoken count\b.{0,80}\d{4}"
)
_NOT_ABOUT_SIZE = frozenset({401, 402, 403, 404, 408, 429, 503, 504, 529})
# One part of the request is too large, whatever the size of the rest.
_ONE_FIELD = any_of(
    r"string (?:too long|above max|should have at most)|headers? (?:fields? )?(?:is |are )?too|uri too",
    r"\b(?:name|id|description|schema|stop|metadata|user|url|key|grammar|enum|tools|functions)\b"
    r"(?: length| array)? ?:? (?:is |are |array |list )?(?:too |longer|exceed|must |should |cannot |may not )",
    r"too many (?:tools|functions|stop|states)|number of (?:tools|functions)",
    r"\b(?:image|file|pdf|audio|video)(?: file)?(?: size)?(?: \([^)]{0,30}\))? (?:is )?(?:too (?:large|big)|exceeds)",
)
_ABOUT_OUTPUT = any_of(
    r"maxout|(?:output|completion|response|reasoning|thinking|budget) (?:tokens?|length|limit|budget)"
)
_ABOUT_INPUT = any_of(
    r"prompt|(?<!malformed )(?<!reformat your )input(?! validation)|messages|conversation|history|total|输入",
    r"tokens in (?:the )?request|\+|got -\d|maxout of \d+ exceeded",
)
# Each row is a set of signs that together mean too many tokens.
_TOO_MANY_TOKENS = [
    tuple(map(any_of, signs))
    for signs in (
        (WINDOW, _EXCESS),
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
        (r"context (?:is )?(?:overflow|full|exceed)|(?:exceeds?|overflows?|out of) (?:\w+ ){0,2}context\b",),
        (r"(?:not enough|insufficient|no) (?:context (?:space|left)|(?:room|space) (?:\w+ ){0,3}context)",),
        (r"range of (?:input|prompt) length|reduce the length of the",),
        (r"maxout must be at least 1, got -\d|maxout of \d+ exceeded",),
        (
            r"上下文|输入|提示|消息|对话|prompt|token|长度",
            r"超[过過出长長限]|[过過太][长長]|(?:小于|不能大于|最多) ?\d{4}",
        ),
        (r"コンテキスト|入力|プロンプト|トークン", r"超え|超過|長すぎ"),
        (r"컨텍스트|입력|프롬프트|토큰", r"초과|너무 [길깁]"),
        (r"контекст|токен|промпт", r"превыш|слишком (?:длин|мног)"),
    )
]
_TOO_MANY_BYTES = any_of(
    r"(?:request|payload|body|entity|content)(?: size| length)?(?: is| was)? too (?:large|big)",
    r"(?:(?:request|payload|body) (?:size|body|length|exceed)|message size).{0,60}(?:exceed|limit|max|large)",
    r"(?:exceed|limit).{0,30} (?:request|payload) (?:body|size)|prompt: expected max length",
    r"(?:content|input|prompt)(?: length| size)? exceeds? (?:threshold|.{0,40}\d ?(?:[km]i?b|bytes)\b)",
    r"(?:message|body) (?:larger than|exceeded)|too (?:many|much) (?:\w+ ){0,2}bytes|请求体.{0,10}(?:过大|超)",
)
_IN_TOKENS = any_of("token|input limit|too large for (?:the |this )?model", WINDOW)
_OTHER_UNIT = any_of(r"\d ?(?:bytes|[kmg]i?b\b|char)")

_MEDIA = r"(?:images?|imgs?|pictures?|photos?|media|documents?|pdfs?|pdf pages|attachments?|files|videos?|frames)"
_TOO_MANY_MEDIA = any_of(
    rf"too (?:many|much) (?:\w+ ){{0,2}}{_MEDIA}\b|many-image|(?:number|count) of (?:\w+ )?{_MEDIA}\b",
    rf"(?:at most|maximum of|max(?:imum)?|up to|more than|only|limit(?:ed)? (?:of|is|to)) (?:\d{{1,4}}|one|a single)"
    rf" (?:\w+ )?{_MEDIA}\b",
    rf"\b\d{{1,4}} {_MEDIA}\b[^.]{{0,60}}(?:exceed|limit|max|allowed)",
    rf"\b{_MEDIA} (?:count|limit|number|per (?:request|prompt))",
    r"(?:exceed\w*|max(?:imum)?)(?: \w+){0,3} (?:images|attachments|documents)\b|multiple images",
    r"limit-mm-per-prompt|max data-uri",
    r"图[片像].{0,6}(?:数量|过多|个数|张数)|\d ?[张个]图|画像.{0,6}(?:数|多すぎ)",
)
_TOO_MANY_MESSAGES = any_of(
    r"too many (?:\w+ )?(?:messages|turns)|(?<!reduce the )number of (?:\w+ )?(?:messages|turns)|messages? count",
    r"(?:at most|maximum of|max(?:imum)?|up to|more than|limit of) \d+ (?:\w+ )?(?:messages|turns)|\d-message limit",
    r"\b(?:messages|input|contents)\b ?[:;]? ?(?:array|list)\b[^;]{0,30}(?:too long|at most|exceed)",
    r"消息.{0,4}(?:数量|条数)",
)
_TOO_MANY_ITEMS = any_of(r"array (?:too long|above max)|at most \d+ items")
_HISTORY_FIELD = any_of(r"(?:body )?(?:messages|input|contents)")
_LONG_STRING = any_of(
    r"string (?:too long|above max|should have at most|(?:value )?length)|\btext length\b|value has at most \d+ char",
    r"\b(?:content|text|output|result|string|message)\b[^;.]{0,60}"
    r"(?:exceed|too long|longer than|at most)[^;]{0,60}\d ?char",
    r"(?:content|text)\b.{0,60}must have length less than",
)
# Of the strings in a request, only these can be shortened.
_NOT_A_RESULT = any_of(
    r"\b(?:name|id|description|arguments|instructions|system|stop|metadata|user|url|key|tools|functions|data)\b"
)
_FOR_LONG_CONTEXT = any_of(r"long[ -]context|\b1m context|supports? only \d+ context|only supports? \d+ context")
_PLAN = any_of(r"required|not (?:yet )?(?:available|included|enabled)|upgrade|plan|subscription|tier|only")
_NOT_THE_PLAN = any_of(r"\bbeta\b|per (?:min|hour|day)")  # a shorter request cures neither a header nor a rate
_OUTPUT_TOO_LARGE = any_of(
    _EXCESS,
    r"range|between|less or|[\[(]\d, ?\d{3}|above|<=? ?\d|范围|超|上限|小于|不能大于|max(?:imum)? (?:value|allowed|is)",
)
_OUTPUT_OTHERWISE = any_of(
    r"budget|at least|minimum|below|(?:must|should) be greater|unsupported param|not supported",
    r"(?:higher|larger|increase|increasing) (?:the )?maxout",
)
# An error that has no other words gives no cause.
_EMPTY_WORDS = any_of(
    "a|again|an|and|api|arguments?|backend|bad|be|body|by|call|center|check|client|cloudflare|code|contains|could",
    "did|error|errors|exception|fail|failed|failure|formed|from|gateway|h|has|head|hr|html|http|id|improperly|in",
    "inference|input|internal|invalid|is|it|later|malformed|message|nginx|no|none|not|null|occurred|of|openai|or",
    "parameters?|params?|please|process|processed|processing|provider|received|rejected|request|response",
    "retry|returned|server|service|something|status|the|there|this|title|to|try|unable|unexpected|unknown|upstream",
    "valid|validation|was|went|while|with|wrong|your",
)
_NAMES = r"\([^()]{0,40}\)|\b[\w.]{1,60}(?:Error|Exception)\b"


def plain(texts: list[str]) -> str:
    text = " ; ".join(texts)[:_LONGEST]
    for pattern, replacement in _PLAIN:
        text = re.sub(pattern, replacement, text)
    return text.lower()


def cause_of(status: int, error: ErrorTexts) -> About | None:
    """None if the error has a cause that is no size."""
    text, codes, place = plain(error.said), plain(error.codes), plain([" ".join(error.places)]).strip()
    everything = f"{text} ; {codes}"
    certain = bool(re.search(_CERTAIN, everything))
    if _needs_another_plan(text):
        return "tokens"
    if not certain and _is_rationed(status, text, codes):
        return None
    in_tokens = re.search(_IN_TOKENS, text)
    if not in_tokens and (counted := _counted(everything, place)):
        return counted
    if not certain and re.search(_ONE_FIELD, text):
        return None
    if not certain and re.search(_ABOUT_OUTPUT, f"{text} ; {place}") and not re.search(_ABOUT_INPUT, text):
        return "output" if re.search(_OUTPUT_TOO_LARGE, text) and not re.search(_OUTPUT_OTHERWISE, text) else None
    in_bytes = status == 413 or re.search(_TOO_MANY_BYTES, everything)
    if certain or in_bytes or any(all(re.search(sign, everything) for sign in signs) for signs in _TOO_MANY_TOKENS):
        return "bytes" if not in_tokens and (re.search(_OTHER_UNIT, text) or (in_bytes and not certain)) else "tokens"
    return "unstated" if status == 400 and not place and _says_nothing(error) else None


def depends_on_key(status: int, error: ErrorTexts) -> bool:
    return status in (401, 402, 403, 429) or _needs_another_plan(plain(error.said))


def _needs_another_plan(text: str) -> bool:
    return bool(re.search(_FOR_LONG_CONTEXT, text) and re.search(_PLAN, text)) and not re.search(_NOT_THE_PLAN, text)


def _is_rationed(status: int, text: str, codes: str) -> bool:
    """A gateway may give any status and code to a refusal, which then counts if its words name the window."""
    if re.search(_RATIONED, text):
        return True
    if re.search(_NAMED_LIMIT, text) and re.search(_EXCESS, text):
        return False
    return bool(
        status in _NOT_ABOUT_SIZE or re.search(_RATIONED, codes) or re.search(_PASSING_TROUBLE, f"{text} {codes}")
    )


def _counted(text: str, place: str) -> About | None:
    """A limit on how many images or messages there are, or on the characters of one text."""
    if re.search(_TOO_MANY_MEDIA, text):
        return "images"
    if re.search(_TOO_MANY_MESSAGES, text) or (
        re.search(_TOO_MANY_ITEMS, text) and re.fullmatch(_HISTORY_FIELD, place)
    ):
        return "messages"
    if re.search(_LONG_STRING, text) and re.search(r"\d{4}", text) and not re.search(_NOT_A_RESULT, f"{text} {place}"):
        return "string"
    return None


def _says_nothing(error: ErrorTexts) -> bool:
    text = plain([re.sub(_NAMES, " ", each) for each in (*error.said, *error.codes)])
    return text.isascii() and all(re.fullmatch(_EMPTY_WORDS, word) for word in re.findall(r"\b[a-z]+\b", text))
