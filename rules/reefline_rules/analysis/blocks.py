"""What can be known of one message by itself. It is worked out once, and lasts as long as the message."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from reefline_rules.analysis import passages, pieces
from reefline_rules.analysis.clients import notices
from reefline_rules.analysis.clients.actions import Action, find_action
from reefline_rules.analysis.clients.outcomes import (
    EDGE,
    Completeness,
    Outcome,
    outcome_of,
    read_completeness,
    says_unchanged,
)
from reefline_rules.analysis.passages import SplitText
from reefline_rules.analysis.pieces import NO_CONTEXT, Context, Holds, Part
from reefline_rules.analysis.sizes import byte_size, slices, utf8
from reefline_rules.analysis.spans import LONGEST_TEXT
from reefline_rules.analysis.tools import Call, file_name, files_named, read_call
from reefline_rules.conversation import Block, Kind, Message

_VOLATILE = re.compile(r'^(?:Chunk ID|Wall time)\b.*\n|"(?:chunk_id|wall_time_seconds)": ?[\w".]+,', re.MULTILINE)
_PROSE_READ, _WORDS_KEPT = 20_000, 200  # characters
_ANSWERS = (Holds.OUTPUT, Holds.WORDS)  # the parts of a result that say how its call ended

WORK = (Kind.RESULT, Kind.CALL, Kind.PROSE)  # the blocks whose lines can be quoted


class BlockInfo(Struct, eq=False, gc=False):
    """Of a block, or a piece of one. Nothing here depends on tokens, so it can be made while they are counted."""

    place: int
    """Of the block in its message."""
    part: Part
    whole_digest: bytes
    digest: bytes
    size: int
    """In bytes."""
    end: int
    """The length of its text."""
    call: Call | None = None
    human_text: str = ""
    """The start of what a person wrote here."""
    notice_kind: str = ""
    output: bytes = b""
    """A digest of a result, less the timings that differ from run to run."""
    outcome: Outcome = Outcome.NONE
    says_unchanged: bool = False
    split: SplitText | None = None
    """Made by `split_all`, and let go once the block is too old to be quoted."""
    files: tuple[str, ...] | None = None
    """Made by `files_of`."""
    completeness: Completeness | None = None
    """Made by `completeness_of`. Few results are ever asked."""


class TextAction(NamedTuple):
    place: int
    action: Action
    call: Call


class _Known(Struct, gc=False):
    plain: tuple[BlockInfo, ...] | None = None
    by_context: dict[Context, tuple[BlockInfo, ...]] | None = None
    actions: tuple[TextAction, ...] | None = None
    is_read_ahead: bool = False


def pieces_of(message: Message, context: Context = NO_CONTEXT) -> list[tuple[Block, BlockInfo]]:
    known = _known(message)
    acting = action_of(message) if context.action is not None else None
    action = acting.action if acting else None
    if context == NO_CONTEXT:
        infos = known.plain = known.plain or tuple(_described(message, context, action))
    else:
        by_context = known.by_context = known.by_context or {}
        infos = by_context[context] = by_context.get(context) or tuple(_described(message, context, action))
    blocks: list[Block] = []
    for place, whole in enumerate(message.blocks):
        end = len(blocks) + 1
        while end < len(infos) and infos[end].place == place:
            end += 1
        blocks += pieces.as_blocks(whole, [info.part for info in infos[len(blocks) : end]], context, action)
    return list(zip(blocks, infos, strict=True))


def action_of(message: Message) -> TextAction | None:
    """The first action in the text of a model's message."""
    if (known := _known(message)).actions is None:
        found = ((n, find_action(block.text)) for n, block in enumerate(message.blocks) if block.kind is Kind.PROSE)
        known.actions = tuple(TextAction(n, action, read_call(pieces.call_of(action))) for n, action in found if action)
    return known.actions[0] if known.actions else None


def files_of(block: Block, info: BlockInfo) -> tuple[str, ...]:
    """The files that a call, the model's prose or a person's words name, without their folders."""
    if info.files is None:
        if info.call:
            paths = [*info.call.paths, *files_named(info.call.subject)]
        elif block.kind is Kind.PROSE or info.part.holds is Holds.WORDS:
            paths = files_named(block.text[:_PROSE_READ])
        else:
            paths = files_named(notices.human_words(block)[:_PROSE_READ]) if info.human_text else []
        info.files = tuple(dict.fromkeys(map(file_name, paths)))
    return info.files


def completeness_of(block: Block, info: BlockInfo) -> Completeness:
    if info.completeness is None:
        info.completeness = read_completeness(block.text if info.part.holds in _ANSWERS else "", info.part.header)
    return info.completeness


def read_ahead(newest_first: Iterable[Message], characters: int) -> None:
    """Describe the messages that are new, and split the newest `characters` of their text.

    It splits as it goes, so that little is left to do if `newest_first` ends early.
    """
    work, waiting = [], 0
    for message in newest_first:
        if (known := _known(message)).is_read_ahead:
            break
        known.is_read_ahead = True
        # Whether the text in a user's message is output depends on the messages around it.
        for block, info in pieces_of(message) if any(block.kind in WORK for block in message.blocks) else ():
            if characters > 0 and block.kind in WORK:
                work.append((block, info))
                characters, waiting = characters - info.end, waiting + info.end
        if waiting > LONGEST_TEXT // 2:
            split_all(work)
            work, waiting = [], 0
    split_all(work)


def split_all(blocks: Sequence[tuple[Block, BlockInfo]]) -> list[SplitText]:
    """Those that are not split yet are read together, which is much quicker than one by one."""
    found = {info.digest: split for _, info in blocks if (split := info.split)}
    if new := {info.digest: (block, info.end) for block, info in blocks if info.digest not in found}:
        found.update(zip(new, passages.read_many(list(new.values())), strict=True))
    for _, info in blocks:
        info.split = found[info.digest]
    return [found[info.digest] for _, info in blocks]


def _known(message: Message) -> _Known:
    if not isinstance(known := message.memo.value, _Known):
        known = message.memo.value = _Known()
    return known


def _described(message: Message, context: Context, action: Action | None) -> Iterator[BlockInfo]:
    for place, whole in enumerate(message.blocks):
        whole_digest, parts = _digest_of(whole), pieces.split(message, place, context, action)
        for part, block in zip(parts, pieces.as_blocks(whole, parts, context, action), strict=True):
            digest = whole_digest if block is whole else _digest_of(block)
            size = byte_size(whole.text[part.start : part.end])
            _describe(block, info := BlockInfo(place, part, whole_digest, digest, size, len(block.text)))
            yield info


def _digest_of(block: Block) -> bytes:
    """Marker ids derive from this, so it must stay the same from release to release."""
    return _digest(f"{block.kind} {block.tool}\n", block.text)


def _digest(*texts: str) -> bytes:
    digest = hashlib.sha256()
    for text in texts:
        for part in slices(text):
            digest.update(utf8(part))
    return digest.digest()


def _describe(block: Block, info: BlockInfo) -> None:
    text, kind, part = block.text, block.kind, info.part
    if kind is Kind.CALL:
        info.call = read_call(block)
    elif kind is Kind.RESULT:
        if part.holds in _ANSWERS:
            info.outcome = outcome_of(text, part.header, block.error)
            info.says_unchanged = says_unchanged(text, part.header)
        if part.holds is Holds.WORDS:
            info.human_text = text[:_WORDS_KEPT]
        else:
            steady = _VOLATILE.sub("", text[part.header : 2 * EDGE])
            info.output = _digest(steady, text[max(part.header, 2 * EDGE) :].rstrip())
    elif kind in (Kind.USER, Kind.SYSTEM):
        info.human_text, info.notice_kind = notices.human_words(block)[:_WORDS_KEPT], notices.passing_kind(block)
