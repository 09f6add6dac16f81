"""What can be known of one message by itself, worked out once and cached."""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from reefline_rules.analysis import passages, pieces
from reefline_rules.analysis.clients import notices
from reefline_rules.analysis.clients.actions import Action, find_action
from reefline_rules.analysis.clients.outcomes import EDGE, Ending, read_ending
from reefline_rules.analysis.passages import SplitText
from reefline_rules.analysis.pieces import NO_CONTEXT, Context, Holds, Part
from reefline_rules.analysis.sizes import byte_size, slices, utf8
from reefline_rules.analysis.tools import Call, file_name, files_named, read_call
from reefline_rules.conversation import Block, Kind, Message

_VOLATILE = re.compile(r'^(?:Chunk ID|Wall time)\b.*\n|"(?:chunk_id|wall_time_seconds)": ?[\w".]+,', re.MULTILINE)
_PROSE_READ, _SPLIT_OVERHEAD = 20_000, 400
_WORTH_A_PASS = 8000  # characters; less than this waits for more, since each pass has a fixed cost
_NO_ENDING = Ending()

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
    end: int
    """The length of its text."""
    call: Call | None = None
    files: frozenset[str] = frozenset()
    """The files that a call or a text names, without their folders."""
    human_text: str = ""
    """The start of what a person wrote here."""
    notice_kind: str = ""
    output: bytes = b""
    """A digest of a result, less the timings that differ from run to run."""
    ending: Ending = _NO_ENDING


class Piece(NamedTuple):
    """A block, or a part of one."""

    place: int
    """Of the block in its message."""
    part: Part
    block: Block
    info: BlockInfo
    whole_digest: bytes


class TextAction(NamedTuple):
    place: int
    action: Action
    call: Call


@dataclass(slots=True)
class _MessageInfo:
    pieces: dict[Context, tuple[Piece, ...]] = field(default_factory=dict)
    actions: list[TextAction] | None = None


class _SplitTexts:
    """An LRU cache of split texts, which also drops one when no message uses it."""

    def __init__(self, bound: int) -> None:
        self.bound = self._room = bound
        self._slots = WeakValueDictionary[bytes, _CacheSlot]()
        self._weights = OrderedDict[bytes, int]()
        self._lock = threading.RLock()

    def slot(self, digest: bytes) -> _CacheSlot:
        with self._lock:
            return self._slots.setdefault(digest, _CacheSlot())

    def get(self, info: BlockInfo) -> SplitText | None:
        with self._lock:
            if split := info.slot.split:
                self._weights.move_to_end(info.digest)
            return split

    def put(self, info: BlockInfo, split: SplitText) -> None:
        with self._lock:
            self._room += self._weights.pop(info.digest, 0) - split.weight
            info.slot.split, self._weights[info.digest] = split, split.weight
            while self._room < 0:
                digest, weight = self._weights.popitem(last=False)
                self.slot(digest).split = None
                self._room += weight


class BlockCache:
    def __init__(self, cache_bytes: int) -> None:
        self._messages = WeakKeyDictionary[Message, _MessageInfo]()  # each goes with its message
        self._splits = _SplitTexts(cache_bytes)
        self._read_ahead = WeakSet[Message]()

    def pieces(self, message: Message, context: Context = NO_CONTEXT) -> tuple[Piece, ...]:
        known = self._about(message).pieces
        if (found := known.get(context)) is None:
            found = known[context] = tuple(self._split_message(message, context))
        return found

    def action(self, message: Message) -> TextAction | None:
        """The first action in the text of a model's message."""
        about = self._about(message)
        if about.actions is None:
            found = ((n, find_action(block.text)) for n, block in enumerate(message.blocks) if block.kind is Kind.PROSE)
            about.actions = [TextAction(n, action, read_call(pieces.call_of(action))) for n, action in found if action]
        return about.actions[0] if about.actions else None

    def read_ahead(self, messages: Sequence[Message]) -> None:
        """Read back from the newest message. None is read ahead twice, or conversations would evict each other's."""
        room, work, new = self._splits.bound // 8, list[Piece](), list[Message]()
        for message in reversed(messages):
            if message in self._read_ahead or room < 0:
                break
            new.append(message)
            if any(block.kind in WORK for block in message.blocks):
                found = [piece for piece in self.pieces(message) if piece.block.kind in WORK]
                room -= sum(piece.info.end + _SPLIT_OVERHEAD for piece in found)
                work += found
        if sum(piece.info.end for piece in work) >= _WORTH_A_PASS:
            self._read_ahead.update(new)
            self.split([(piece.block, piece.info) for piece in work])

    def split(self, blocks: Sequence[tuple[Block, BlockInfo]]) -> list[SplitText]:
        """Those that are not cached are read together, which is much quicker than one by one."""
        found = {info.digest: split for _, info in blocks if (split := self._splits.get(info))}
        if new := {info.digest: (block, info) for block, info in blocks if info.digest not in found}:
            splits = passages.read_many([(block, info.end) for block, info in new.values()])
            for (_, info), split in zip(new.values(), splits, strict=True):
                self._splits.put(info, split)
                found[info.digest] = split
        return [found[info.digest] for _, info in blocks]

    def _about(self, message: Message) -> _MessageInfo:
        return self._messages.get(message) or self._messages.setdefault(message, _MessageInfo())

    def _split_message(self, message: Message, context: Context) -> list[Piece]:
        acting = self.action(message) if context.action is not None else None
        found = []
        for place, whole in enumerate(message.blocks):
            whole_digest = _digest_of(whole)
            for part, block in pieces.split(message, place, context, acting.action if acting else None):
                digest = whole_digest if block is whole else _digest_of(block)
                size = byte_size(whole.text[part.start : part.end])
                info = _describe(block, part, (digest, size, self._splits.slot(digest), len(block.text)))
                found.append(Piece(place, part, block, info, whole_digest))
        return found


def _digest_of(block: Block) -> bytes:
    """Marker ids derive from this, so it must stay the same from release to release."""
    return _digest(f"{block.kind} {block.tool}\n", block.text)


def _digest(*texts: str) -> bytes:
    digest = hashlib.sha256()
    for text in texts:
        for part in slices(text):
            digest.update(utf8(part))
    return digest.digest()


def _describe(block: Block, part: Part, basics: tuple[bytes, int, _CacheSlot, int]) -> BlockInfo:
    text = block.text
    if block.kind is Kind.CALL:
        call = read_call(block)
        return BlockInfo(*basics, call, frozenset(map(file_name, (*call.paths, *files_named(call.subject)))))
    if block.kind is Kind.PROSE:
        return BlockInfo(*basics, files=_files_in(text))
    ending = read_ending(text, part.header, block.error) if part.holds in (Holds.OUTPUT, Holds.WORDS) else _NO_ENDING
    if block.kind in (Kind.USER, Kind.SYSTEM) or part.holds is Holds.WORDS:
        words = text if part.holds else notices.human_words(block)
        notice = "" if part.holds else notices.passing_kind(block)
        return BlockInfo(*basics, None, _files_in(words), words[:200], notice, ending=ending)
    if block.kind is not Kind.RESULT:
        return BlockInfo(*basics)
    steady = _VOLATILE.sub("", text[part.header : 2 * EDGE])
    return BlockInfo(*basics, output=_digest(steady, text[max(part.header, 2 * EDGE) :].rstrip()), ending=ending)


def _files_in(text: str) -> frozenset[str]:
    return frozenset(map(file_name, files_named(text[:_PROSE_READ])))
