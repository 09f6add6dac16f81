"""What can be known of one block by itself, worked out once and cached."""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from reefline_rules.analysis import notices, passages
from reefline_rules.analysis.names import names_in
from reefline_rules.analysis.passages import SplitText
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
class _CacheSlot:
    split: SplitText | None = None


@dataclass(frozen=True, slots=True)
class BlockInfo:
    digest: bytes
    size: int
    """In bytes."""
    slot: _CacheSlot
    call: Call | None = None
    files: frozenset[str] = frozenset()
    """The files that a call or a text names, without their folders."""
    human_text: str = ""
    """The start of what a person wrote here."""
    names: frozenset[str] = frozenset()
    """The names in what a person wrote."""
    notice_kind: str = ""
    output: bytes = b""
    """A digest of a result, less the timings and reminders that differ from run to run."""
    end: int = 0
    """Where a result's own text ends, and the client's reminders begin."""
    holds_instructions: bool = False
    failed: bool = False
    unfinished: bool = False
    partial: bool = False
    says_unchanged: bool = False


class _SplitTexts:
    """An LRU cache of split texts, which also drops one when no message uses it."""

    def __init__(self, bound: int) -> None:
        self.bound = self._room = bound
        self._holders = WeakValueDictionary[bytes, _CacheSlot]()
        self._weights = OrderedDict[bytes, int]()

    def slot(self, digest: bytes) -> _CacheSlot:
        return self._holders.setdefault(digest, _CacheSlot())

    def get(self, info: BlockInfo) -> SplitText | None:
        if split := info.slot.split:
            self._weights.move_to_end(info.digest)
        return split

    def put(self, info: BlockInfo, split: SplitText) -> None:
        self._room += self._weights.pop(info.digest, 0) - split.weight
        info.slot.split, self._weights[info.digest] = split, split.weight
        while self._room < 0:
            digest, weight = self._weights.popitem(last=False)
            self.slot(digest).split = None
            self._room += weight


class BlockCache:
    def __init__(self, cache_bytes: int) -> None:
        self._infos = WeakKeyDictionary[Message, tuple[BlockInfo, ...]]()  # they are small, and go with their messages
        self._splits = _SplitTexts(cache_bytes)
        self._read_ahead = WeakSet[Message]()

    def infos(self, message: Message) -> tuple[BlockInfo, ...]:
        if (infos := self._infos.get(message)) is None:
            infos = self._infos[message] = tuple([_describe(block, self._splits) for block in message.blocks])
        return infos

    def read_ahead(self, messages: Sequence[Message]) -> None:
        """Read back from the newest message. None is read ahead twice, or conversations would evict each other's."""
        room = self._splits.bound // 4
        for message in reversed(messages):
            if message in self._read_ahead or room < 0:
                return
            self._read_ahead.add(message)
            for block, info in zip(message.blocks, self.infos(message), strict=True):
                room -= self.split(block, info).weight if block.kind in WORK else 0

    def known(self, info: BlockInfo) -> SplitText | None:
        return self._splits.get(info)

    def split(self, block: Block, info: BlockInfo) -> SplitText:
        if split := self.known(info):
            return split
        split = passages.read(block, info.end if block.kind is Kind.RESULT else len(block.text))
        self._splits.put(info, split)
        return split


def _digest(*texts: str) -> bytes:
    digest = hashlib.sha256()
    for text in texts:
        for part in slices(text):
            digest.update(utf8(part))
    return digest.digest()


def _describe(block: Block, splits: _SplitTexts) -> BlockInfo:
    text = block.text
    digest, size = _digest(f"{block.kind} {block.tool}\n", text), byte_size(text)
    slot = splits.slot(digest)
    if block.kind is Kind.CALL:
        call = read_call(block)
        return BlockInfo(digest, size, slot, call, frozenset(map(file_name, (*call.paths, *files_named(call.subject)))))
    if block.kind in (Kind.USER, Kind.SYSTEM, Kind.PROSE):
        words = notices.human_words(block)
        files = frozenset(map(file_name, files_named((text if block.kind is Kind.PROSE else words)[:_PROSE_READ])))
        passing = "" if block.kind is Kind.PROSE else notices.passing_kind(block)
        names = frozenset(names_in(words[:_PROSE_READ]))
        return BlockInfo(digest, size, slot, files=files, human_text=words[:200], names=names, notice_kind=passing)
    if block.kind is not Kind.RESULT:
        return BlockInfo(digest, size, slot)
    end = notices.reminders_start(text)
    head = text[: min(end, _EDGE)]
    edges = f"{head}\n{text[max(0, end - _EDGE) : end]}"
    steady = text[: min(end, 2 * _EDGE)]
    return BlockInfo(
        digest,
        size,
        slot,
        output=_digest(_VOLATILE.sub("", steady), text[len(steady) : end].rstrip()),
        end=end,
        holds_instructions=notices.is_standing(text[end:]),
        failed=block.error or bool(_FAILED.search(edges)),
        unfinished=bool(_UNFINISHED.search(edges)),
        partial=bool(_PARTIAL.search(edges)),
        says_unchanged=end <= 2 * _EDGE and bool(_POINTER.search(head)),
    )
