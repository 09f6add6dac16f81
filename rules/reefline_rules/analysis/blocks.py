"""What can be known of one block by itself, worked out once and cached."""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from reefline_rules.analysis import notices, passages
from reefline_rules.analysis.names import names_in
from reefline_rules.analysis.passages import Reading
from reefline_rules.analysis.sizes import byte_size, slices, utf8
from reefline_rules.analysis.tools import Call, file_name, files_named, read_call
from reefline_rules.conversation import Block, Kind, Message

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


@dataclass(slots=True, eq=False, weakref_slot=True)
class _Holder:
    reading: Reading | None = None


@dataclass(frozen=True, slots=True)
class Gist:
    digest: bytes
    size: int
    """In bytes."""
    holder: _Holder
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


class _Readings:
    """A reading goes with the last gist of its text, or, least lately used first, once all of them pass a bound."""

    def __init__(self, bound: int) -> None:
        self.bound = self._room = bound
        self._holders = WeakValueDictionary[bytes, _Holder]()
        self._weights = OrderedDict[bytes, int]()

    def holder(self, digest: bytes) -> _Holder:
        return self._holders.setdefault(digest, _Holder())

    def get(self, gist: Gist) -> Reading | None:
        if reading := gist.holder.reading:
            self._weights.move_to_end(gist.digest)
        return reading

    def put(self, gist: Gist, reading: Reading) -> None:
        self._room += self._weights.pop(gist.digest, 0) - reading.weight
        gist.holder.reading, self._weights[gist.digest] = reading, reading.weight
        while self._room < 0:
            digest, weight = self._weights.popitem(last=False)
            self.holder(digest).reading = None
            self._room += weight


class Analyst:
    def __init__(self, cache_bytes: int) -> None:
        self._gists = WeakKeyDictionary[Message, tuple[Gist, ...]]()  # they are small, and go with their messages
        self._readings = _Readings(cache_bytes)
        self._read_ahead = WeakSet[Message]()

    def gists(self, message: Message) -> tuple[Gist, ...]:
        if (gists := self._gists.get(message)) is None:
            gists = self._gists[message] = tuple([_gist(block, self._readings) for block in message.blocks])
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
        return self._readings.get(gist)

    def reading(self, block: Block, gist: Gist) -> Reading:
        if reading := self.known(gist):
            return reading
        reading = passages.read(block, gist.end if block.kind is Kind.RESULT else len(block.text))
        self._readings.put(gist, reading)
        return reading


def _digest(*texts: str) -> bytes:
    digest = hashlib.sha256()
    for text in texts:
        for part in slices(text):
            digest.update(utf8(part))
    return digest.digest()


def _gist(block: Block, readings: _Readings) -> Gist:
    text = block.text
    digest, size = _digest(f"{block.kind} {block.tool}\n", text), byte_size(text)
    holder = readings.holder(digest)
    if block.kind is Kind.CALL:
        call = read_call(block)
        return Gist(digest, size, holder, call, frozenset(map(file_name, (*call.paths, *files_named(call.subject)))))
    if block.kind in (Kind.USER, Kind.SYSTEM, Kind.PROSE):
        words = notices.human_words(block)
        files = frozenset(map(file_name, files_named((text if block.kind is Kind.PROSE else words)[:_PROSE_READ])))
        passing = "" if block.kind is Kind.PROSE else notices.passing_kind(block)
        names = frozenset(names_in(words[:_PROSE_READ]))
        return Gist(digest, size, holder, files=files, words=words[:200], names=names, passing=passing)
    if block.kind is not Kind.RESULT:
        return Gist(digest, size, holder)
    end = notices.reminders_start(text)
    head = text[: min(end, _EDGE)]
    edges = f"{head}\n{text[max(0, end - _EDGE) : end]}"
    steady = text[: min(end, 2 * _EDGE)]
    return Gist(
        digest,
        size,
        holder,
        output=_digest(_VOLATILE.sub("", steady), text[len(steady) : end].rstrip()),
        end=end,
        standing=notices.is_standing(text[end:]),
        failed=block.error or bool(_FAILED.search(edges)),
        unfinished=bool(_UNFINISHED.search(edges)),
        partial=bool(_PARTIAL.search(edges)),
        pointer=end <= 2 * _EDGE and bool(_POINTER.search(head)),
    )
