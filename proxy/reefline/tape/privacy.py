"""Keeps credentials, recognisable secrets, and the text that the user's patterns name, off a tape."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from urllib.parse import unquote

from reefline._util.redact import MASK, find_keys, find_secrets
from reefline.tape import replies
from reefline.tape.edits import Edit, occurrences, spliced
from reefline.tape.lines import Headers, Reply
from reefline.transport.types import Request

# A tape cannot hold the patterns, since one may spell out its secret. So in matching a mask stands for any text of
# its kind: one word, or anything. A recognised secret's mask has a number, by which a replay gives it back in replies.
WORD_MASK, TEXT_MASK = MASK, "[redacted-text]"
ANY_MASK = re.compile(r"(\[redacted(?:-text)?\](?:#\d+)?)")

_Finder = Callable[[str], Iterable[tuple[int, int]]]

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
_ENCODED = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=-]{4000,}+")  # a medium, which may hold anything by chance
_NO_ORDINARY_WORD = re.compile(r"(?=.*[A-Za-z])(?=.*[^A-Za-z_.-]).{6,}|.{16,}")
_PLACEHOLDER = re.compile(r"(?i)example|your|xxxx")
_LINE_OF_A_KEY = re.compile(r"[A-Za-z0-9+/=]{32,}")


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.match(unquote(name)))


class Scrubber:
    """With `recognise`, it also masks what is recognisably a secret, and from then on looks for that everywhere."""

    def __init__(self, patterns: Iterable[str], credentials: Iterable[str] = (), recognise: bool = False) -> None:
        self._patterns, self._recognise = [re.compile(pattern) for pattern in patterns], recognise
        self._credentials: set[str] = set()
        self._key_lines: set[str] = set()
        self._numbered: dict[str, str] = {}
        self._sought: list[str] = []
        self._masked: set[str] = set()
        self._learn(credentials)

    @property
    def count(self) -> int:
        """How many different secrets it has masked."""
        return len(self._masked - self._key_lines)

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

    def text(self, text: str, find: _Finder | None = None) -> str:
        """Masks only the secrets that are known by now, and those that `find` finds."""
        return spliced(text, self._edits(text, find))

    def body(self, data: bytes, find: _Finder | None = find_secrets) -> bytes:
        """A request's body or a piece of one. In JSON only strings change, so it stays JSON."""
        text = data.decode(errors="surrogateescape")
        text = spliced(text, self._in_strings(text, find)) if _JSON_OR_EVENTS.match(text) else self.text(text, find)
        return text.encode(errors="surrogateescape")

    def reply(self, reply: Reply) -> Reply:
        """A model writes code that only looks like a secret, so here a new one counts only if it has a key's shape."""
        reply = replies.edited(reply, lambda text, _: self._edits(text, _keys_that_could_be_real))
        if not replies.is_binary(reply):  # names of fields, and a stream's comments, are no texts of the reply
            reply = replies.with_body(reply, self.body(reply.readable(), None))
        return reply

    def _learn(self, credentials: Iterable[str]) -> None:
        self._credentials |= {each for each in credentials if len(each) >= _SHORTEST_SOUGHT and each.isascii()}

    def _in_strings(self, text: str, find: _Finder | None) -> Iterator[Edit]:
        """A field's name may be all that shows its value to be a secret."""
        previous, position = "", 0
        for found in _STRING.finditer(text):
            value, is_named = _value(found[0]), text[position : found.start()].strip() == ":"
            edits = self._edits(value, find, f'{previous}: "' if is_named else "")
            yield from [(*found.span(), json.dumps(spliced(value, edits)))] if edits else ()
            previous, position = value, found.end()

    def _edits(self, text: str, find: _Finder | None, lead: str = "") -> list[Edit]:
        literal = [re.compile(re.escape(each)) for each in (*self._credentials, *self._key_lines) if each in text]
        spans = [found.span() for pattern in literal + self._patterns for found in pattern.finditer(text) if found[0]]
        unnumbered = set(spans)
        if find and self._recognise and len(text) >= 6 and not _ENCODED.fullmatch(text):
            found_spans = [(start - len(lead), end - len(lead)) for start, end in find(lead + text)]
            for start, end in _merged(span for span in found_spans if 0 <= span[0] < span[1]):
                spans.append((start, end))
                self._note(text[start:end])
        spans += [span for secret in self._sought if secret in text for span in occurrences(secret, text)]
        edits = []
        for start, end in _merged(spans):
            self._masked.add(secret := text[start:end])
            edits.append((start, end, ((start, end) not in unnumbered and self._numbered.get(secret)) or _mask(secret)))
        return edits

    def _note(self, secret: str) -> None:
        if secret not in self._numbered:
            self._numbered[secret] = f"{_mask(secret)}#{len(self._numbered) + 1}"
            if _mask(secret) == TEXT_MASK:  # an excerpt of a private key lacks the line by which it is known
                self._key_lines.update(_LINE_OF_A_KEY.findall(secret))
            elif _NO_ORDINARY_WORD.fullmatch(secret):
                self._sought.append(secret)


def _keys_that_could_be_real(text: str) -> Iterator[tuple[int, int]]:
    return ((start, end) for start, end in find_keys(text) if not _PLACEHOLDER.search(text, start, end))


def _mask(secret: str) -> str:
    return TEXT_MASK if re.search(r"\s", secret) else WORD_MASK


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


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, before = merged.pop()
            end = max(end, before)
        merged.append((start, end))
    return merged
