"""What a wire message says: its blocks, and the hash by which stored plans know it."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from reefline.wire.dialects import Dialect
from reefline.wire.dialects.base import MISSHAPEN
from reefline.wire.dialects.slots import Slot, opaque
from reefline.wire.json_spans import Json, Unreadable
from reefline.wire.media import UNKNOWN_MODEL, Medium, measure
from reefline_rules.conversation import Kind, Message, Role


class ParsedMessage(NamedTuple):
    message: Message
    identity: bytes
    restarts: bool
    """Whether the provider ignores every message before this one."""
    media: dict[int, Medium]
    """By the index of their blocks. A medium that is plain text is not among them, and is counted as text."""


def parse_message(dialect: Dialect, parsed: Json) -> ParsedMessage:
    """Raises `Unreadable`."""
    try:
        role, restarts = dialect.role(parsed), dialect.restarts(parsed)
        dialect.parts(parsed)  # a fold may have to add to them
    except MISSHAPEN as error:
        raise Unreadable("misshapen-message") from error
    try:
        split = list(dialect.split(parsed))
    except MISSHAPEN:
        slots = split = [opaque(parsed)]
    else:
        slots = dialect.interpret(parsed, split)
    blocks, media = [slot.block for slot in slots], {}
    for index, block in enumerate(blocks):
        if block.kind is Kind.MEDIA and dialect.is_plain_text(slots[index].part):
            blocks[index] = replace(block, document=True)
        elif block.kind is Kind.MEDIA:
            media[index] = medium = measure(slots[index].part)
            blocks[index] = replace(block, tokens=UNKNOWN_MODEL.count(medium).tokens, document=medium.kind != "image")
    return ParsedMessage(Message(role, tuple(blocks)), _identity(role, split), restarts, media)


def _identity(role: Role, split: Iterable[Slot]) -> bytes:
    """What a message says, whatever its spelling, cache marks and thinking, all of which clients change.

    Stored plans are found by this value, so it must stay the same from release to release. That is why it is taken
    from `Dialect.split`, and not from the blocks as they are interpreted.
    """
    digest = sha256(role.encode())
    for block, _, _ in split:
        if block.kind is not Kind.THINKING:
            tool = block.tool if block.kind is Kind.CALL else ""
            fields = f"\0{block.kind}\0{block.call_id}\0{tool}\0{len(block.text)}\0{block.text}"
            digest.update(fields.encode(errors="surrogatepass"))
    return digest.digest()
