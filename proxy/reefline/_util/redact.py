"""Takes secrets out of text that is about to leave the machine or reach a file.

Each rule is a pattern that captures the secret. Quotes and escapes around a secret stay, so a JSON string stays one.
Time is linear: a repeat is either bounded, or consumes what it scans, or can start only where a run starts.
"""

import re
from collections.abc import Iterator
from functools import cache

MASK = "[redacted]"

# Where a word starts, in plain text and after an escaped line break or tab.
_START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))"

_KNOWN_SHAPES = {
    "OpenAI, Anthropic and their like": r"sk-[\w-]{16,}",
    "Stripe": r"(?:[sr]k_(?:live|test)|whsec)_\w{10,}",
    "GitHub": r"(?:gh[pousr]|github_pat)_\w{20,}",
    "GitLab": r"gl(?:pat|rt|dt|ptt)-[\w.-]{16,}",
    "Slack": r"(?:xox[a-z]|xapp)-[\w-]{10,}",
    "AWS": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",
    "Google": r"(?:AIza|ya29\.|GOCSPX-)[\w.-]{20,}",
    "Hugging Face, npm, Groq, Replicate, DigitalOcean, Shopify": r"(?:hf|npm|gsk|r8|do[opr]_v1|shpat)_[A-Za-z0-9]{24,}",
    "xAI, Perplexity, NVIDIA, PyPI, Tavily": r"(?:xai|pplx|nvapi|pypi|tvly)-[\w-]{30,}",
    "SendGrid, Vault": r"(?:SG|hvs)\.[\w.-]{24,}",
    "age": r"AGE-SECRET-KEY-\w{20,}",
    "JSON web token": r"eyJ[\w-]{8,}+(?:\.[\w-]*+){1,4}",
}

_SECRET_NAME = (
    r"(?i:(?=[stpcademl_k]))"  # the names' first letters: most places fail here, and quickly
    r"(?i:secret|token|pass(?:word|wd|phrase)|credentials?|(?<=[_.-])(?:pass|pwd|pw|auth|pat|dsn)|(?<=;)pwd"
    r"|(?:api|access|account|private|signing|encryption|master|license|client|subscription|auth)[_ -]?key"
    r"|(?-i:_KEY)|(?<=[?&])(?:key|sig)|(?<=-)signature)(?i:[_-]?(?:key|base|data|value|prod|dev|\d{1,2})){0,2}"
)
_QUOTE = r"""\\{0,3}["']"""
_IS = rf"(?:{_QUOTE})?\]?(?::[ ]?str)?[ \t]{{0,40}}(?:=>|:=|=(?!=)|:(?!:))[ \t]{{0,40}}"
_ESCAPE = r"""\\++[^\s"'\\nrt]"""  # a backslash inside a value, but not one that ends a line or a string
_WORD = rf"""(?:[^\s"'`\\]++|{_ESCAPE})++"""
_CODE = r"(?:(?i:none|null|nil|true|false|str|string|int|await|new)(?![^\s,;)}])|[{\[]|(?<= )[\w.]{1,60}[(\[])"
_VALUES = {
    "in double quotes": rf"""{_IS}\\{{0,3}}"((?:[^"\\\r\n]++|{_ESCAPE})++)""",
    "in single quotes": rf"""{_IS}\\{{0,3}}'((?:[^'"\\\r\n]++|{_ESCAPE})++)""",
    "bare": rf"{_IS}(?!{_CODE})({_WORD})",
    "in an XML element": r">([^<>\r\n]{1,300}+)</",
}

_RULES = {
    "private key": r"-----BEGIN[A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"""((?:[^"\\-]++|\\.|-(?!----))++)""",
    "a line from the middle of a private key": r"(?<![\w+/])(?=[A-Za-z0-9+/]{64,76}(?![\w+/=]))"
    r"(?=[^A-Z]{0,20}[A-Z][^A-Z]{0,20}[A-Z])(?=[^a-z]{0,30}[a-z])(?=\D{0,63}\d)([A-Za-z0-9+/]++)",
    "known shape": rf"{_START}({'|'.join(_KNOWN_SHAPES.values())})",
    "authorization header": rf"(?i:authorization){_IS}(?:{_QUOTE})?(?:[A-Za-z]{{3,10}} )?({_WORD})",
    "bearer token": r"(?i:bearer) (?=[A-Za-z]{0,19}[\d_.~+/=-][\w]|[A-Za-z]{20})([\w.~+/=-]{8,})",
    "cookie header": rf"""(?i:cookie)(?:{_QUOTE})?: ?(?:{_QUOTE})?([\w.-]{{1,80}}=[^\r\n"'\\]++)""",
    "password in a URL": r"""://[^\s/:@"'\\]{0,200}+:([^\s/"'\\]{1,300})@""",
    "webhook": r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]++)",
    "user and password flag": rf"""(?<!\S)(?:-u|--user)[ =](?:{_QUOTE})?[\w.@-]{{1,80}}:(?!\d+\s)({_WORD})""",
    "flag": rf"--[a-z-]{{0,20}}(?:password|token|secret|api-key) (?:{_QUOTE})?(?!-)({_WORD})",
    "named value": rf"{_SECRET_NAME}(?:{'|'.join(_VALUES.values())})",
}


def redact(text: str) -> str:
    """Replace whatever looks like a key, token or password. It errs towards taking too much."""
    for pattern in _patterns().values():
        text = pattern.sub(_masked, text)
    return text


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {name: re.compile(rule, re.ASCII) for name, rule in _RULES.items()}


def _masked(found: re.Match[str]) -> str:
    start, end = found.span(found.lastindex or 0)
    return found.string[found.start() : start] + MASK + found.string[end : found.end()]


# `redact` suits text that is only read. What follows is for text that is used again, where a mask in the wrong place
# would change what a program does.

_WORDS_ONLY = re.compile(r"[A-Za-z]{1,12}(?:[-_.][A-Za-z]{1,12}){2,}\W*")
_KEY_BODY = re.compile(r"[A-Za-z0-9+/]{32}")
_STANDS_FOR_ONE = re.compile(r"[$<{%*~]|\.{0,2}/[\w.-]+/|\[redacted|(?i:true|false|none|null|disabled|enabled)$")
_NAME_IN_CODE = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|[A-Za-z]+\d*(?:_[A-Za-z]+\d*)+|.*[\s(\[].*")
_VARIABLE = re.compile(
    r"""(?:PASS(?:WORD|WD|PHRASE)?|_PWD?|SECRET|TOKEN|(?:API|ACCESS|PRIVATE|SECRET|MASTER)_?KEY)[A-Z0-9_]*=\\*["']?$"""
)
_NEEDS_NO_CHECK = ("password in a URL", "webhook", "user and password flag")
_BY_CONTEXT = (*_NEEDS_NO_CHECK, "authorization header", "bearer token", "cookie header", "flag", "named value")


def find_keys(text: str) -> Iterator[tuple[int, int]]:
    """Where text holds what is a key by its very shape, such as an issuer's prefix."""
    for start, end in _spans("private key", text):
        if _KEY_BODY.search(text, start, end):
            yield start, end
    for start, end in _spans("known shape", text):
        if not _WORDS_ONLY.fullmatch(text, start, end):
            yield start, start + len(text[start:end].rstrip("."))


def find_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Also the secret variables of a `.env` file, and generated values under a secret's name. Spans may overlap."""
    yield from find_keys(text)
    for rule in _BY_CONTEXT:
        for start, end in _spans(rule, text):
            if _STANDS_FOR_ONE.match(value := text[start:end]):
                continue
            if rule in _NEEDS_NO_CHECK or (len(value) >= 6 and _VARIABLE.search(text, max(0, start - 40), start)):
                yield start, end
            elif _is_generated(value := value.partition("&")[0].rstrip(".,;)]}")) or rule == "cookie header":
                yield start, start + len(value)


def _is_generated(value: str) -> bool:
    mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return len(value) >= 10 and bool(mixed) and not (len(value) < 40 and _NAME_IN_CODE.fullmatch(value))


def _spans(rule: str, text: str) -> Iterator[tuple[int, int]]:
    return (found.span(found.lastindex or 0) for found in _patterns()[rule].finditer(text))
