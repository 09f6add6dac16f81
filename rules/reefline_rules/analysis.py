"""What can be known of one block by itself, worked out once and cached."""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from reefline_rules import notices, passages
from reefline_rules.conversation import Block, Kind, Message
from reefline_rules.names import names_in
from reefline_rules.passages import Reading
from reefline_rules.sizes import byte_size, slices, utf8
from reefline_rules.tools import Call, file_name, files_named, read_call

# These are sought only at a result's two ends, where clients write them.
_EDGE = 300
_FAILED = re.compile(
    r"""(?:^|["<\[(])(?:exit[ _]code|(?:process|command) exited with code|exited with exit code)\\?"?:? ?-?[1-9]"""
    r"|\A\s{0,9}(?:<tool_use_error>|error\b|script failed|file not found|ENOENT)",
    re.IGNORECASE | re.MULTILINE,
)
_UNFINISHED = re.compile(r"Process running with session|running in (?:the )?background|Script running|timed out")
_PARTIAL = re.compile(r"truncated|<persisted-output>|too large|exceeds maximum|more lines|to continue", re.IGNORECASE)
_POINTER = re.compile(r"(?:file|content) (?:is |has )?(?:unchanged|not changed)|unchanged since", re.IGNORECASE)
_VOLATILE = re.compile(r'^(?:Chunk ID|Wall time)\b.*\n|"(?:chunk_id|wall_time_seconds)": ?[\w".]+,', re.MULTILINE)
_PROSE_READ = 20_000

WORK = (Kind.RESULT, Kind.CALL, Kind.PROSE)  # the blocks whose lines can be quoted

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Gist:
    digest: bytes
    size: int
    """In bytes."""
    call: Call | None = None
    files: frozenset[str] = frozenset()
    """The files that a call or a text names, without their folders."""
    words: str = ""
    """The start of what a person wrote here."""
    names: frozenset[str] = frozenset()
    """The names in what a person wrote."""
    passing: str = ""
    output: bytes = b""
    """A digest of a result, less the timings and reminders that differ from run to run."""
    end: int = 0
    """Where a result's own text ends, and the client's reminders begin."""
    standing: bool = False
    failed: bool = False
    unfinished: bool = False
    partial: bool = False
    pointer: bool = False


class _Cache(Generic[V]):
    """Drops what was least lately used once the weights, in bytes, pass a bound."""

    def __init__(self, bound: int) -> None:
        self.bound = self._room = bound
        self._items: OrderedDict[bytes, tuple[V, int]] = OrderedDict()

    def get(self, key: bytes) -> V | None:
        if (item := self._items.get(key)) is None:
            return None
        self._items.move_to_end(key)
        return item[0]

    def put(self, key: bytes, value: V, weight: int) -> None:
        self._items[key] = value, weight
        self._room -= weight
        while self._room < 0:
            self._room += self._items.popitem(last=False)[1][1]


class Analyst:
    def __init__(self, cache_bytes: int) -> None:
        self._gists = WeakKeyDictionary[Message, tuple[Gist, ...]]()  # they are small, and go with their messages
        self._readings = _Cache[Reading](cache_bytes)
        self._read_ahead = WeakSet[Message]()

    def gists(self, message: Message) -> tuple[Gist, ...]:
        if (gists := self._gists.get(message)) is None:
            gists = self._gists[message] = tuple(map(_gist, message.blocks))
        return gists

    def read_ahead(self, messages: Sequence[Message]) -> None:
        """Read back from the newest message. None is read ahead twice, or conversations would evict each other's."""
        room = self._readings.bound // 4
        for message in reversed(messages):
            if message in self._read_ahead or room < 0:
                return
            self._read_ahead.add(message)
            for block, gist in zip(message.blocks, self.gists(message), strict=True):
                room -= self.reading(block, gist).weight if block.kind in WORK else 0

    def known(self, gist: Gist) -> Reading | None:
        return self._readings.get(gist.digest)

    def reading(self, block: Block, gist: Gist) -> Reading:
        if reading := self.known(gist):
            return reading
        reading = passages.read(block, gist.end if block.kind is Kind.RESULT else len(block.text))
        self._readings.put(gist.digest, reading, reading.weight)
        return reading


def _digest(*texts: str) -> bytes:
    digest = hashlib.sha256()
    for text in texts:
        for part in slices(text):
            digest.update(utf8(part))
    return digest.digest()


def _gist(block: Block) -> Gist:
    text = block.text
    digest, size = _digest(f"{block.kind} {block.tool}\n", text), byte_size(text)
    if block.kind is Kind.CALL:
        call = read_call(block)
        return Gist(digest, size, call, frozenset(map(file_name, (*call.paths, *files_named(call.subject)))))
    if block.kind in (Kind.USER, Kind.SYSTEM, Kind.PROSE):
        words = notices.human_words(block)
        files = frozenset(map(file_name, files_named((text if block.kind is Kind.PROSE else words)[:_PROSE_READ])))
        passing = "" if block.kind is Kind.PROSE else notices.passing_kind(block)
        names = frozenset(names_in(words[:_PROSE_READ]))
        return Gist(digest, size, files=files, words=words[:200], names=names, passing=passing)
    if block.kind is not Kind.RESULT:
        return Gist(digest, size)
    end = notices.reminders_start(text)
    head = text[: min(end, _EDGE)]
    edges = f"{head}\n{text[max(0, end - _EDGE) : end]}"
    steady = text[: min(end, 2 * _EDGE)]
    return Gist(
        digest,
        size,
        output=_digest(_VOLATILE.sub("", steady), text[len(steady) : end].rstrip()),
        end=end,
        standing=notices.is_standing(text[end:]),
        failed=block.error or bool(_FAILED.search(edges)),
        unfinished=bool(_UNFINISHED.search(edges)),
        partial=bool(_PARTIAL.search(edges)),
        pointer=end <= 2 * _EDGE and bool(_POINTER.search(head)),
    )
