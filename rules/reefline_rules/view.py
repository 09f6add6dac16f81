"""A history as a plan leaves it."""

from collections.abc import Sequence
from dataclasses import replace

from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Block, Kind, Message, Role
from reefline_rules.ladder.pins import find_pins
from reefline_rules.plan import Item, Makeup, Options, Plan

_LARGEST = 5
_NAMES = {
    Kind.SYSTEM: "system text",
    Kind.USER: "user turn",
    Kind.PROSE: "the model's text",
    Kind.THINKING: "the model's reasoning",
    Kind.CALL: "call {}",
    Kind.RESULT: "output of {}",
    Kind.MEDIA: "image or document",
    Kind.OPAQUE: "block of an unknown kind",
}


def apply(messages: Sequence[Message], plan: Plan) -> list[Message]:
    """Messages that the plan leaves alone come back as the same objects."""
    edited: list[list[Message]] = [[message] for message in messages]
    for cut in plan.cuts:
        (message,) = edited[cut.at.message]
        blocks = list(message.blocks)
        old = blocks[cut.at.block]
        kind = Kind.RESULT if old.call_id or old.kind is Kind.RESULT else Kind.USER
        blocks[cut.at.block] = replace(old, kind=kind, text=cut.text, tokens=cut.tokens_after)
        edited[cut.at.message] = [Message(message.role, tuple(blocks))]
    for fold in plan.folds:
        kept = [Message(messages[at.message].role, (messages[at.message].blocks[at.block],)) for at in fold.keep]
        note = Block(Kind.USER, fold.note, tokens=fold.tokens_after - sum(each.blocks[0].tokens for each in kept))
        edited[fold.start : fold.end] = [[] for _ in range(fold.start, fold.end)]
        edited[fold.start] = [Message(Role.CLIENT, (note,)), *kept] if fold.note else kept
    return [message for group in edited for message in group]


def makeup(transcript: Transcript, plan: Plan, options: Options) -> Makeup:
    messages, pinned = transcript.messages, find_pins(transcript, options).results
    cuts = {cut.at: cut.tokens_after for cut in plan.cuts}
    folded = {number for fold in plan.folds for number in range(fold.start, fold.end)}
    kept = {at for fold in plan.folds for at in fold.keep}
    sizes = {
        entry: cuts.get(entry.at, entry.block.tokens)
        for entry in transcript.entries
        if entry.at.message not in folded or entry.at in kept
    }
    system = sum(size for entry, size in sizes.items() if messages[entry.at.message].role is Role.SYSTEM)
    user = sum(size for e, size in sizes.items() if e.is_users and messages[e.at.message].role is not Role.SYSTEM)
    held = sum(size for entry, size in sizes.items() if entry in pinned)
    largest = tuple(Item(_name(e), sizes[e]) for e in sorted(sizes, key=lambda entry: -sizes[entry])[:_LARGEST])
    return Makeup(system, user, held, transcript.tokens - plan.saved - system - user - held, largest)


def _name(entry: PlacedBlock) -> str:
    return f"{_NAMES[entry.block.kind].format(entry.call.public_label)} (message {entry.at.message + 1})"
