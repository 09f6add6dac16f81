"""Turns a fuzzer's bytes into edits of a valid document, which reach further into a reader than noise does."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_VERBATIM = re.compile(r'"<verbatim>([^"]*)"')
_ODD_VALUES = json.dumps(
    [
        *(None, True, False, 0, -1, 1.5, 2**31, 2**63, -(2**70), 1e308, [], {}, [[]], [{}], [None], ["x"], {"": 0}),
        *("", " ", "\n", "\0", "\ud83d", "\udc00x", "\x1b[2J", "\\", '"', "{", "[1]", "9" * 5000, " " * 5000, "é" * 99),
        *("reef:0123456789abcdef", "../x", '{"a":' * 600, '{"offset":1e999,"limit":-1,"file_path":7,"command":[]}'),
        *(f"<verbatim>{text}" for text in ("1e999", "-0", "NaN", "7" * 5000, "[" * 1100 + "]" * 1100)),
    ]
)
_ODD_BYTES = (b"", b" ", b"\r\n", b"\n", b",", b":", b'"', b"\\", b"\\ud800", b"{", b"}", b"[", b"]", b"\xff", b"\0")


class Choices:
    """Decisions read from bytes. When those run out, every choice is the first."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, count: int) -> bytes:
        self._at += count
        return self._data[self._at - count : self._at]

    def below(self, bound: int) -> int:
        return int.from_bytes(self.take((bound.bit_length() + 7) // 8)) % max(bound, 1)

    def of(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def damaged(document: Any, choices: Choices) -> Any:
    """A copy in which a few values are odd, absent, doubled, or taken from elsewhere in it."""
    document = json.loads(json.dumps(document))
    for _ in range(choices.below(5)):
        if not (places := list(_places(document))):
            break
        (holder, key), (donor, donor_key) = choices.of(places), choices.of(places)
        borrowed = json.loads(json.dumps(donor[donor_key]))
        match choices.below(6):
            case 0:
                del holder[key]
            case 1:
                holder[key] = borrowed
            case 2 if isinstance(holder, list):
                holder.insert(key, json.loads(json.dumps(choices.of(holder))))
            case 2:
                holder[str(donor_key)] = borrowed
            case 3:
                holder[key] = choices.take(choices.below(24)).decode(errors="surrogateescape")
            case _:
                holder[key] = choices.of(json.loads(_ODD_VALUES))
    return document


def encoded(document: Any) -> bytes:
    return _VERBATIM.sub(r"\1", json.dumps(document, separators=(",", ":"))).encode()


def scratched(data: bytes, choices: Choices) -> bytes:
    """Now and then, some bytes replaced or the end cut off."""
    while choices.below(4) == 3:
        at, source = choices.below(len(data)), choices.below(len(data))
        new = choices.of([*_ODD_BYTES, choices.take(3), data[source : source + choices.below(64)]])
        data = data[:at] + new + data[at + choices.of((0, 0, 1, 1, 8, len(data))) :]
    return data
