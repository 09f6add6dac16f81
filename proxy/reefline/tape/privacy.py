"""Keeps credentials, and the text that the user's patterns name, off a tape."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from urllib.parse import unquote

from reefline.tape.lines import Headers
from reefline.transport.types import Request

# A tape cannot hold the patterns, since one may spell out its secret. So in matching a mask stands for any text of
# its kind: one word, or anything.
WORD_MASK, TEXT_MASK = "[redacted]", "[redacted-text]"

_CREDENTIAL_NAME = re.compile(
    r"(?i)^(?!.*ratelimit|idempotency-key|www-authenticate|access-control-)"
    r".*(key|token(?!s)|secret|auth|cookie|passw|credential|signature|jwt|bearer|^(sig|code|pwd?|pass)$)"
)
# Of other names in a request, only short values are kept, and those of these.
_HARMLESS_NAME = re.compile(
    r"(?i)content-(type|encoding)|accept(-\w+)?|user-agent|anthropic-(version|beta)|openai-beta|x-stainless-[\w-]+"
    r"|x-claude-code-(session|agent)-id|(x-(parent-)?)?(session|thread)-id|x-openai-subagent"
    r"|originator|x-codex-turn-metadata"
    r"|api-version|client_version|(after|before)(_id)?|starting_after|include(\[]|%5B%5D)?|model|purpose"
)
_SHORT = 8
_SHORTEST_SOUGHT = 12  # a shorter credential is a placeholder, and may well be an ordinary word
_PARAMETER = re.compile(r"(?<=[?&])([^=&#\s]*)=([^&#\s>]*)")
_USERINFO = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_JSON_OR_EVENTS = re.compile(r'\s*+(?:[\[\]{,":]|(?:data|event|id|retry):)')
# The fields in which a stream delivers a text a few characters at a time.
_FRAGMENT = re.compile(
    rf'"(text|content|delta|thinking|partial_json|arguments|reasoning|reasoning_content|refusal)":\s*({_STRING.pattern})'
)


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.match(unquote(name)))


class Scrubber:
    def __init__(self, patterns: Iterable[str], secrets: Iterable[str] = ()) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._secrets: frozenset[str] = frozenset()
        self._learn(secrets)

    def learn(self, request: Request) -> None:
        """Look for this request's credentials in all text from now on: providers and tools both echo them."""
        for name, value in [*request.headers.items(), *_PARAMETER.findall(request.target)]:
            if is_credential(name):
                words = re.findall(r"(?<==)[^;\s]+", value) if name.lower() == "cookie" else value.split()[-1:]
                self._learn([*words, *map(unquote, words)])

    def target(self, target: str) -> str:
        return self.text(_PARAMETER.sub(lambda found: f"{found[1]}={_in_request(found[1], found[2])}", target))

    def request_headers(self, headers: Mapping[str, str]) -> Headers:
        return [(str(name), _encodable(self.text(_in_request(name, value)))) for name, value in headers.items()]

    def reply_headers(self, headers: Mapping[str, str]) -> Headers:
        return [
            (str(name), WORD_MASK if is_credential(name) else _encodable(self.target(_USERINFO.sub(WORD_MASK, value))))
            for name, value in headers.items()
            if not name.lower().startswith("set-cookie")
        ]

    def text(self, text: str) -> str:
        return self._fragments([text])[0]

    def body(self, data: bytes) -> bytes:
        """A body or a piece of one. In JSON only strings change, so it stays JSON."""
        if not self._patterns and not any(secret.encode() in data for secret in self._secrets):
            return data
        text = data.decode(errors="surrogateescape")
        if _JSON_OR_EVENTS.match(text):
            text = _STRING.sub(lambda found: _respelled(found[0], self.text(_value(found[0]))), text)
        else:
            text = self.text(text)
        return text.encode(errors="surrogateescape")

    def reply(self, data: bytes) -> bytes:
        """Also finds a secret that a stream spreads over several events."""
        text = data.decode(errors="surrogateescape")
        fields: defaultdict[str, list[re.Match[str]]] = defaultdict(list)
        for found in _FRAGMENT.finditer(text) if self._patterns or self._secrets else ():
            fields[found[1]].append(found)
        edits = []
        for series in fields.values():
            scrubbed = self._fragments([_value(found[2]) for found in series])
            edits += [(*found.span(2), _respelled(found[2], new)) for found, new in zip(series, scrubbed, strict=True)]
        return self.body(_spliced(text, sorted(edits)).encode(errors="surrogateescape"))

    def _learn(self, secrets: Iterable[str]) -> None:
        self._secrets |= {secret for secret in secrets if len(secret) >= _SHORTEST_SOUGHT and secret.isascii()}

    def _fragments(self, fragments: list[str]) -> list[str]:
        """Scrub the text that these make up. A mask goes into the fragment in which its secret began."""
        whole = "".join(fragments)
        patterns = [*self._patterns, *(re.compile(re.escape(secret)) for secret in self._secrets if secret in whole)]
        spans = _merged(found.span() for pattern in patterns for found in pattern.finditer(whole) if found[0])
        if not spans:
            return fragments
        starts = [0, *accumulate(map(len, fragments))]
        edits: defaultdict[int, list[tuple[int, int, str]]] = defaultdict(list)
        for start, end in spans:
            mask = TEXT_MASK if re.search(r"\s", whole[start:end]) else WORD_MASK
            first = bisect_right(starts, start) - 1
            for n in range(first, bisect_right(starts, end - 1)):
                edits[n].append((max(start - starts[n], 0), end - starts[n], mask if n == first else ""))
        return [_spliced(fragment, edits[n]) for n, fragment in enumerate(fragments)]


def _in_request(name: str, value: str) -> str:
    kept = not is_credential(name) and (len(value) <= _SHORT or _HARMLESS_NAME.fullmatch(name))
    return value if kept else WORD_MASK


def _encodable(value: str) -> str:
    """Header bytes that are not UTF-8 arrive as lone surrogates, which JSON cannot hold."""
    return value.encode(errors="replace").decode()


def _value(spelled: str) -> str:
    try:
        return str(json.loads(spelled, strict=False))
    except ValueError:
        return spelled[1:-1]


def _respelled(spelled: str, value: str) -> str:
    return spelled if value == _value(spelled) else json.dumps(value)


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, before = merged.pop()
            end = max(end, before)
        merged.append((start, end))
    return merged


def _spliced(text: str, edits: list[tuple[int, int, str]]) -> str:
    pieces, position = [], 0
    for start, end, replacement in edits:
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])
