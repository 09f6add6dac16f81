"""One block as pieces, where it holds the words of more than one party: a tool, the client and a person.

Only the rules see pieces. A message's identity, and the original that a marker leads to, are those of whole blocks.
"""

import json
from collections.abc import Iterable
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from reefline_rules.analysis.clients import formats, notices
from reefline_rules.analysis.clients.actions import Action
from reefline_rules.analysis.clients.formats import Mark
from reefline_rules.analysis.sizes import byte_size
from reefline_rules.conversation import Block, Kind, Message, Role

ACTION_ID = "action"
"""The call id that ties output in a user's message to the action before it."""
_MOST_MARKS, _MOST_ATTACHMENTS = 20, 200  # in one block
_LONGEST_REMARK = 1000  # characters
_LONGEST_REMINDERS = 8000  # characters; a page could imitate a longer one


class Holds(StrEnum):
    """What a piece of the kind RESULT holds."""

    OUTPUT = "output"
    ATTACHMENT = "attachment"  # a file, a document or its own state, which the client added to a user's turn
    REMINDER = "reminder"  # it stays when the output is cut, and leaves with its step
    INSTRUCTIONS = "instructions"
    WORDS = "words"  # marked as a person's, though a file or a page could imitate the mark


class Context(NamedTuple):
    """What the messages around it say about a message."""

    action: int | None = None
    """The block of a model's message in which an action is to be set apart."""
    outputs: tuple[tuple[int, int], ...] = ()
    """The blocks of a user's message that are output, each with the length of its header."""
    answers: tuple[int, ...] = ()
    """The blocks that answer a question to the user."""
    follows_talk: bool = False
    """Whether the model's turn was addressed to the user."""
    remark: str = ""
    """The last line of output in an unknown format, if it may be a person's."""
    screenshot: bool = False
    bare_context: bool = False


NO_CONTEXT = Context()


class Part(Struct, frozen=True, gc=False):
    start: int
    end: int
    kind: Kind
    holds: Holds | None = None
    trusted: bool = False
    """For WORDS: whether the client vouches for them by more than the text."""
    header: int = 0
    """The length of the header that it opens with."""


def split(message: Message, index: int, context: Context, action: Action | None) -> list[Part]:
    block = message.blocks[index]
    if block.kind is Kind.RESULT:
        return _of_result(block, index in context.answers)
    whole = Part(0, len(block.text), block.kind)
    if block.kind is Kind.OPAQUE and message.role is Role.SYSTEM:
        return [replace(whole, kind=Kind.SYSTEM)]
    if (header := dict(context.outputs).get(index)) is not None:
        return _of_output(block.text, header, index in context.answers, context)
    if block.kind is Kind.USER and index and formats.leads_to_attachment(message.blocks[index - 1].text):
        return [Part(0, whole.end, Kind.RESULT, Holds.ATTACHMENT)]
    if block.kind is Kind.USER or (block.kind is Kind.SYSTEM and block.text.startswith("<system-reminder>")):
        spans = islice(formats.attachments(block.text, context.bare_context), _MOST_ATTACHMENTS)
        return _around([Part(*span, Kind.RESULT, Holds.ATTACHMENT) for span in spans], whole, block.text)
    if action and index == context.action:
        return _around([Part(action.start, action.end, Kind.CALL)], whole, block.text)
    return [whole]


def call_of(action: Action) -> Block:
    """An action as the native call that it stands for."""
    return Block(Kind.CALL, json.dumps(action.arguments, ensure_ascii=False), ACTION_ID, action.tool)


def _of_result(block: Block, answers: bool) -> list[Part]:
    text, reminders = block.text, list[Part]()
    end = len(text)
    for start in () if block.sealed else notices.reminder_starts(text):
        opening = text[start : start + 400]
        if notices.carries_words(opening):
            holds = Holds.WORDS
        elif notices.carries_instructions(text[start:end]):
            holds = Holds.INSTRUCTIONS
        else:
            holds = Holds.REMINDER
            if sum(p.end - p.start for p in reminders if p.holds is holds) + end - start > _LONGEST_REMINDERS:
                break
        reminders.insert(0, Part(start, end, Kind.RESULT, holds))
        end = start
    if end and (answers or notices.opens_with_words(text)):
        return [Part(0, end, Kind.RESULT, Holds.WORDS, answers or block.error), *reminders]
    marks = () if block.sealed else _few(formats.marks(text, end, native=True))
    words = [Part(mark.start, mark.end, Kind.RESULT, Holds.WORDS) for mark in marks]
    output = Part(0, end, Kind.RESULT, Holds.OUTPUT)
    return [*(_around(words, output, text) if end or not reminders else ()), *reminders]


def _of_output(text: str, header: int, answers: bool, context: Context) -> list[Part]:
    end = formats.state_start(text)
    state = [Part(end, len(text), Kind.RESULT, Holds.ATTACHMENT)] if end < len(text) else []
    words = [
        Part(mark.start, mark.end, Kind.USER)
        if mark.is_person and context.follows_talk
        else Part(mark.start, mark.end, Kind.RESULT, Holds.WORDS if mark.is_person else Holds.INSTRUCTIONS)
        for mark in _few(formats.marks(text, end, native=False))
    ]
    if context.remark and not words and text[:end].rstrip().endswith(context.remark):
        paragraph = text.rfind("\n\n", max(header, end - _LONGEST_REMARK), len(text[:end].rstrip()))
        start = paragraph + 2 if paragraph >= 0 else text.rfind(context.remark, 0, end)
        words = [Part(start, end, Kind.RESULT, Holds.WORDS)]
    if answers and not words and text[header:end].strip():
        return [Part(0, end, Kind.USER), *state]
    first, *rest = _around(words, Part(0, end, Kind.RESULT, Holds.OUTPUT), text)
    return [replace(first, header=header if header <= first.end else 0), *rest, *state]


def _few(marks: Iterable[Mark]) -> list[Mark]:
    """A file may be full of marks. The middle ones then count as one, so that the work stays in proportion."""
    found, each_end = list(marks), _MOST_MARKS // 2
    if len(found) <= _MOST_MARKS:
        return found
    return [*found[:each_end], Mark(found[each_end].start, found[-each_end - 1].end, True), *found[-each_end:]]


def _around(inner: list[Part], outer: Part, text: str) -> list[Part]:
    """The inner parts, and the outer one in the gaps between them. White space goes with the part beside it."""
    if not inner:
        return [outer]
    parts, at = list[Part](), outer.start
    for part in inner:
        if text[at : part.start].strip():
            parts.append(replace(outer, start=at, end=part.start))
            at = part.start
        parts.append(replace(part, start=at))
        at = part.end
    if parts and not text[at : outer.end].strip():
        return [*parts[:-1], replace(parts[-1], end=outer.end)]
    return [*parts, replace(outer, start=at)]


def as_blocks(block: Block, parts: list[Part], context: Context, action: Action | None) -> list[Block]:
    """The parts as blocks, among which the block's tokens are shared by size."""
    if len(parts) == 1 and parts[0].kind is block.kind:
        return [replace(block, call_id=ACTION_ID) if context.screenshot and block.kind is Kind.MEDIA else block]
    texts = [block.text[part.start : part.end] for part in parts]
    total, size, given, blocks = max(byte_size(block.text), 1), 0, 0, []
    for part, text in zip(parts, texts, strict=True):
        size += byte_size(text)
        tokens = round(block.tokens * size / total) - given if block.text else block.tokens
        given += tokens
        if action and part.kind is Kind.CALL:
            blocks.append(replace(call_of(action), tokens=tokens))
        else:
            answers_action = block.kind is Kind.USER and part.holds not in (None, Holds.ATTACHMENT)
            call_id = ACTION_ID if answers_action else block.call_id
            blocks.append(replace(block, kind=part.kind, text=text, call_id=call_id, tokens=tokens))
    return blocks
