"""What can be known of one message by itself, worked out once and cached."""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec import Struct

from reefline_rules.analysis import passages, pieces
from reefline_rules.analysis.clients import notices
from reefline_rules.analysis.clients.actions import Action, find_action
from reefline_rules.analysis.clients.outcomes import EDGE, Ending, read_ending
from reefline_rules.analysis.passages import SplitText
from reefline_rules.analysis.pieces import NO_CONTEXT, Context, Holds, Part
from reefline_rules.analysis.sizes import byte_size, slices, utf8
from reefline_rules.analysis.tools import Call, file_name, files_named, read_call
from reefline_rules.conversation import Block, Content, Kind, Message

_VOLATILE = re.compile(r'^(?:Chunk ID|Wall time)\b.*\n|"(?:chunk_id|wall_time_seconds)": ?[\w".]+,', re.MULTILINE)
_PROSE_READ = 20_000
_WORTH_A_PASS = 8000  # characters; less than this waits for more, since each pass has a fixed cost
_NO_ENDING = Ending()

WORK = (Kind.RESULT, Kind.CALL, Kind.PROSE)  # the blocks whose lines can be quoted


@dataclass(slots=True, eq=False, weakref_slot=True)
class _CacheSlot:
    split: SplitText | None = None


class BlockInfo(Struct, frozen=True):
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


class _SplitBlock(NamedTuple):
    """Nothing in it depends on a count of tokens, so it can be made while the message is being counted."""

    parts: list[Part]
    infos: list[BlockInfo]
    digest: bytes


@dataclass(slots=True)
class _MessageInfo:
    blocks: dict[Context, list[_SplitBlock]] = field(default_factory=dict)
    is_read_ahead: bool = False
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
        self._messages = WeakKeyDictionary[Content, _MessageInfo]()
        self._splits = _SplitTexts(cache_bytes)

    def pieces(self, message: Message, context: Context = NO_CONTEXT) -> list[Piece]:
        acting = self.action(message) if context.action is not None else None
        known, action = self._about(message).blocks, acting.action if acting else None
        if (found := known.get(context)) is None:
            found = known[context] = [self._split(message, n, context, action) for n in range(len(message.blocks))]
        return [
            Piece(place, part, block, info, digest)
            for place, (parts, infos, digest) in enumerate(found)
            for part, block, info in zip(
                parts, pieces.as_blocks(message.blocks[place], parts, context, action), infos, strict=True
            )
        ]

    def action(self, message: Message) -> TextAction | None:
        """The first action in the text of a model's message."""
        about = self._about(message)
        if about.actions is None:
            found = ((n, find_action(block.text)) for n, block in enumerate(message.blocks) if block.kind is Kind.PROSE)
            about.actions = [TextAction(n, action, read_call(pieces.call_of(action))) for n, action in found if action]
        return about.actions[0] if about.actions else None

    def read_ahead(self, newest_first: Iterable[Message], characters: int) -> None:
        """Describe the new messages, and split the newest `characters` of their text.

        None is read ahead twice, or conversations would evict each other's.
        """
        room, work, new = min(characters, self._splits.bound // 8), list[Piece](), list[_MessageInfo]()
        for message in newest_first:
            if (about := self._about(message)).is_read_ahead:
                break
            new.append(about)
            if any(block.kind in WORK for block in message.blocks):
                found = [piece for piece in self.pieces(message) if piece.block.kind in WORK and room >= 0]
                room -= sum(piece.info.end for piece in found)
                work += found
        if sum(piece.info.end for piece in work) >= _WORTH_A_PASS:
            for about in new:
                about.is_read_ahead = True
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
        return self._messages.get(message.content) or self._messages.setdefault(message.content, _MessageInfo())

    def _split(self, message: Message, place: int, context: Context, action: Action | None) -> _SplitBlock:
        whole, parts, infos = message.blocks[place], pieces.split(message, place, context, action), []
        whole_digest = _digest_of(whole)
        for part, block in zip(parts, pieces.as_blocks(whole, parts, context, action), strict=True):
            digest = whole_digest if block is whole else _digest_of(block)
            size = byte_size(whole.text[part.start : part.end])
            infos.append(_describe(block, part, (digest, size, self._splits.slot(digest), len(block.text))))
        return _SplitBlock(parts, infos, whole_digest)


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
