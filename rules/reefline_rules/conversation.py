"""A conversation in no provider's format: messages made of blocks."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, field

BY_ORDER = "?"
"""The call id of a result that has none. It answers the oldest call of the turn before that is still unanswered."""


class Role(StrEnum):
    SYSTEM = "system"
    CLIENT = "client"  # user turns and tool results
    MODEL = "model"


class Kind(StrEnum):
    SYSTEM = "system"  # the text of a system or developer message
    USER = "user"  # text in the user's role, whether a person or the client wrote it
    PROSE = "prose"  # what the model said
    THINKING = "thinking"  # reasoning, signed or not; never rewritten, and it leaves only with its step
    CALL = "call"
    RESULT = "result"  # one text part of a result; a call may have several, in one message or in many
    MEDIA = "media"  # an image or document that a text marker can replace
    OPAQUE = "opaque"  # anything not understood; it stays, and so does a step that holds one


class Block(Struct, frozen=True, gc=False):
    kind: Kind
    text: str = ""
    """A call's arguments (JSON, or free-form input), a medium's wire form, an opaque block's JSON, or plain text."""
    call_id: str = ""
    """Set on a call, and on each result, medium or opaque block that answers it."""
    tool: str = ""
    """A call's tool."""
    error: bool = False
    """Whether the client flagged this result as a failure. Many clients never do."""
    tokens: int = 0
    """The block's size with its framing, in whatever unit the budget uses."""
    sealed: bool = False
    """A result or medium that cannot be rewritten in place. It is never cut, but it leaves with its step."""
    running: bool = False
    """A result after which more may come for the same call."""
    citable: bool = False
    """A document or search result that citations name by its position."""
    cites: bool = False
    """Prose that carries such citations."""
    document: bool = False
    """A medium that is no image, such as a PDF or a sound, and so does not count against a limit on images."""


class Memo(Struct, eq=False, gc=False):
    """Holds what the planner has worked out about a message's text. The same text with other counts may share it."""

    value: object = None


class Message(Struct, frozen=True, eq=False, weakref=True):
    """One entry of the wire's history. Several in a row may share a role."""

    role: Role
    blocks: tuple[Block, ...]
    memo: Memo = field(default_factory=Memo)


class Address(NamedTuple):
    message: int
    block: int
