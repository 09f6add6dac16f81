"""What a wire message says: its blocks, and the hash by which stored plans know it."""

from hashlib import sha256

from reefline.wire.dialects import Dialect
from reefline.wire.dialects.base import opaque
from reefline.wire.json_spans import Json, Unreadable
from reefline_rules.conversation import Block, Kind, Message

_MISSHAPEN = (AttributeError, LookupError, TypeError)


def read_message(dialect: Dialect, parsed: Json) -> tuple[Message, bytes, bool]:
    """The message, its identity, and whether it stands for history that the provider holds. Raises `Unreadable`."""
    try:
        role, held = dialect.role(parsed), dialect.is_held(parsed)
        dialect.parts(parsed)  # a fold may have to add to them
    except _MISSHAPEN as error:
        raise Unreadable("misshapen-message") from error
    message = Message(role, blocks_of(dialect, parsed))
    return message, _identity(message), held


def _identity(message: Message) -> bytes:
    """What a message says, whatever its spelling, cache marks and thinking, all of which clients change.

    Stored plans are found by this value, so it must stay the same from release to release.
    """
    digest = sha256(message.role.encode())
    for block in message.blocks:
        if block.kind is not Kind.THINKING:
            fields = f"\0{block.kind}\0{block.call_id}\0{block.tool}\0{len(block.text)}\0{block.text}"
            digest.update(fields.encode(errors="surrogatepass"))
    return digest.digest()


def blocks_of(dialect: Dialect, message: Json) -> tuple[Block, ...]:
    try:
        return tuple(slot.block for slot in dialect.slots(message))
    except _MISSHAPEN:
        return (opaque(message).block,)
