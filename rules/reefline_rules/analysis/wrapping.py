"""Output that a client wraps in a JSON string, such as `{"output": "one\\ntwo"}`, with its real lines brought back."""

import json
import re

from reefline_rules.analysis.sizes import slices

# A wrapper opens a line, perhaps after a short header. A file that is shown with line numbers never matches.
_WRAPPER = re.compile(r'^(?:\[\s*)?\{\s*"', re.MULTILINE)
_HEADER = 400
_STRING_BODY = re.compile(r'(?:[^"\\]{1,256}+|\\.){0,4096}+', re.DOTALL)
_WHOLE_ESCAPES = re.compile(r"(?:\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\[^u]|[^\\]{1,256}+){1,2048}+", re.DOTALL)
_LEAST_LINES = 3


def unwrap(text: str) -> str:
    """The text with its many-lined JSON strings decoded in place, if they make up most of it. Else the same text."""
    wrapper = _WRAPPER.search(text, 0, _HEADER)
    if not wrapper or sum(part.count("\\n") for part in slices(text)) < _LEAST_LINES:
        return text
    parts, done, wrapped = [], 0, 0
    start = wrapper.end()
    while start:
        end = _string_end(text, start)
        if text.count("\\n", start, end) >= _LEAST_LINES and (decoded := _decode(text, start, end)):
            parts += [text[done:start], decoded]
            done, wrapped = end, wrapped + end - start
        start = text.find('"', end + 1) + 1
    return "".join([*parts, text[done:]]) if wrapped * 2 > len(text) else text


def _string_end(text: str, at: int) -> int:
    """Where the closing quote is, or the text's end if the client cut the string short."""
    while (body := _STRING_BODY.match(text, at)) and body.end() > at:
        at = body.end()
    return at


def _decode(text: str, at: int, end: int) -> str:
    """Empty if this is no JSON string. It goes piece by piece, so that other threads are not kept waiting."""
    pieces = []
    try:
        while piece := _WHOLE_ESCAPES.match(text, at, end):
            pieces.append(json.loads(f'"{piece[0]}"', strict=False))
            at = piece.end()
    except ValueError:
        return ""
    return "".join([*pieces, text[at:end]])
