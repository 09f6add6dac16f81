"""One wire message, read and counted once however often it is resent."""

import asyncio
from collections.abc import Iterable, Sequence
from hashlib import sha256
from weakref import WeakValueDictionary

from reefline.wire.dialects import Dialect
from reefline.wire.dialects.base import opaque
from reefline.wire.identity import read_message
from reefline.wire.json_spans import loads
from reefline.wire.tokens import Tokenizer
from reefline_rules.conversation import Block, Kind, Message, Role

INLINE_BYTES = 96_000
"""More text than this is parsed and counted off the event loop."""
_FRAMING_TOKENS = 4


class WireMessage:
    __slots__ = ("__weakref__", "digest", "held", "identity", "message", "size", "thoughts", "tokens", "unit")

    def __init__(self, digest: bytes, size: int, message: Message, identity: bytes, held: bool = False) -> None:
        self.digest, self.size, self.message, self.held = digest, size, message, held
        self.identity = identity
        self.thoughts = sum(block.kind is Kind.THINKING for block in message.blocks)
        self.tokens, self.unit = 0, ""

    def count(self, tokenizer: Tokenizer) -> None:
        blocks = tuple(_counted(block, tokenizer) for block in self.message.blocks)
        self.message = Message(self.message.role, blocks)
        self.tokens, self.unit = sum(block.tokens for block in blocks), tokenizer.unit


def _counted(block: Block, tokenizer: Tokenizer) -> Block:
    if block.kind is Kind.MEDIA and block.tokens:
        return block
    tokens = _FRAMING_TOKENS + tokenizer.count(block.tool + block.text) if block.text or block.call_id else 0
    return Block(block.kind, block.text, block.call_id, block.tool, block.error, tokens)


class MessageCache:
    """Finds the entry for some bytes for as long as any history still uses it."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[tuple[str, bytes], WireMessage] = WeakValueDictionary()

    def message(self, dialect: Dialect, raw: bytes | memoryview) -> WireMessage:
        digest = sha256(raw).digest()
        if (entry := self._known.get((dialect.name, digest))) is None:
            entry = WireMessage(digest, len(raw), *read_message(dialect, loads(bytes(raw))))
            self._known[dialect.name, digest] = entry
        return entry

    def preamble(self, raw: bytes | memoryview) -> WireMessage:
        """The system text or the tool definitions, where they stand outside the history."""
        digest = sha256(raw).digest()
        if (entry := self._known.get(("", digest))) is None:
            text = opaque(loads(bytes(raw))).block.text
            entry = self._known["", digest] = WireMessage(
                digest, len(raw), Message(Role.SYSTEM, (Block(Kind.SYSTEM, text),)), sha256(text.encode()).digest()
            )
        return entry


async def total(entries: Sequence[WireMessage], tokenizer: Tokenizer) -> int:
    """The entries' tokens, counting those that this ruler has not yet measured."""
    unit = tokenizer.unit
    if fresh := [entry for entry in entries if entry.unit != unit]:
        if sum(entry.size for entry in fresh) > INLINE_BYTES:
            await asyncio.to_thread(_count, fresh, tokenizer)
        else:
            _count(fresh, tokenizer)
    return sum([entry.tokens for entry in entries])


def _count(entries: Iterable[WireMessage], tokenizer: Tokenizer) -> None:
    for entry in entries:
        if entry.unit != tokenizer.unit:
            entry.count(tokenizer)
