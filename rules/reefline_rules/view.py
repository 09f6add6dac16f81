"""A history as a plan leaves it."""

from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from reefline_rules.analysis.transcript import PlacedBlock, Transcript
from reefline_rules.conversation import Address, Block, Kind, Message, Role
from reefline_rules.ladder.pins import find_pins
from reefline_rules.plan import Fold, Item, Makeup, Options, Plan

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
    """The history as it is sent, but that no messages are joined. Those left alone come back as the same objects."""
    edited: list[list[Message]] = [[message] for message in messages]
    for cut in plan.cuts:
        (message,) = edited[cut.at.message]
        blocks = list(message.blocks)
        blocks[cut.at.block] = _with_text(blocks[cut.at.block], cut.text, cut.tokens_after)
        edited[cut.at.message] = [Message(message.role, tuple(blocks))]
    for fold in plan.folds:
        edited[fold.start : fold.end] = [_folded(messages, fold), *([] for _ in range(fold.start + 1, fold.end))]
    return [message for group in edited for message in group]


def _folded(messages: Sequence[Message], fold: Fold) -> list[Message]:
    rewrites = {rewrite.at: rewrite for rewrite in fold.rewrites or ()}
    written = fold.tokens_after - sum(
        messages[at.message].blocks[at.block].tokens for at in fold.keep if at not in rewrites
    )
    per_character = written / max(len(fold.text), 1)

    def block(at: Address) -> Block:
        if not (rewrite := rewrites.get(at)):
            return messages[at.message].blocks[at.block]
        old = Block(Kind.PROSE) if rewrite.alone else messages[at.message].blocks[at.block]
        return _with_text(old, rewrite.text, round((len(rewrite.text) + 2) * per_character))

    note = Block(Kind.USER, fold.note, tokens=round((len(fold.note) + 2) * per_character))
    groups = groupby(fold.keep, key=lambda at: at.message)
    kept = [Message(messages[number].role, tuple(map(block, places))) for number, places in groups]
    return [Message(Role.CLIENT, (note,)), *kept] if fold.note else kept


def _with_text(block: Block, text: str, tokens: int) -> Block:
    kind = block.kind if block.kind is not Kind.MEDIA else Kind.RESULT if block.call_id else Kind.USER
    return replace(block, kind=kind, text=text, tokens=tokens)


def makeup(transcript: Transcript, plan: Plan, options: Options) -> Makeup:
    pinned = find_pins(transcript, options).results
    cuts = {cut.at: cut.tokens_after for cut in plan.cuts}
    rewritten = {rewrite.at for fold in plan.folds for rewrite in fold.rewrites or ()}
    folded, kept = plan.folded(), {at for fold in plan.folds for at in fold.keep}
    gone = folded - {at.message for at in kept}
    sizes: dict[PlacedBlock, int] = {}
    for entry in [entry for entry in transcript.entries if entry.at.message not in gone]:
        is_spoken = entry.block.kind in (Kind.USER, Kind.SYSTEM)
        if entry.at in cuts and not is_spoken:
            sizes[entry] = min(entry.block.tokens, cuts[entry.at])
        elif entry.at.message not in folded or (entry.at in kept and (is_spoken or entry.at not in rewritten)):
            sizes[entry] = entry.block.tokens
    system = sum(size for entry, size in sizes.items() if entry.role is Role.SYSTEM)
    user = sum(size for entry, size in sizes.items() if entry.is_users and entry.role is not Role.SYSTEM)
    held = sum(size for entry, size in sizes.items() if entry in pinned)
    largest = tuple(Item(_name(e), sizes[e]) for e in sorted(sizes, key=lambda entry: -sizes[entry])[:_LARGEST])
    return Makeup(system, user, held, max(0, transcript.tokens - plan.saved - system - user - held), largest)


def _name(entry: PlacedBlock) -> str:
    return f"{_NAMES[entry.block.kind].format(entry.call.public_label)} (message {entry.at.message + 1})"
