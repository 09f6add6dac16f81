"""A provider's limits on other things than tokens: images, bytes, messages and the length of one string."""

from dataclasses import replace

from reefline_rules.analysis.transcript import PlacedBlock
from reefline_rules.conversation import Kind
from reefline_rules.ladder.layout import Layout
from reefline_rules.ladder.pins import NEWEST_MESSAGES, is_image
from reefline_rules.plan import Budget

REASON = "limit"
_HEADROOM = 0.7  # of a limit is aimed at, or the next turn would break the cache again
_MESSAGES_PER_ANSWER = 4  # in a fold: a carrier and its result, a gist, and the person's message


def meet(layout: Layout, budget: Budget) -> Budget:
    """Return the budget, with less room where a limit on bytes leaves less for text."""
    entries = layout.transcript.special
    if budget.max_images is not None and len(images := list(filter(is_image, entries))) > budget.max_images:
        for entry in images[: -max(1, int(budget.max_images * _HEADROOM))]:
            _offload(layout, entry)
    if budget.max_messages is not None and len(layout.transcript.messages) > budget.max_messages * _HEADROOM:
        _fold_down_to(layout, budget.max_messages * _HEADROOM)
    for entry in list(layout.pins.results) if budget.max_string is not None else ():
        if len(entry.whole.text) > (budget.max_string or 0) and layout.can_excerpt(entry):
            layout.release(entry, REASON)
            layout.pins.held.add(entry.step)
    return budget if budget.max_bytes is None else _meet_bytes(layout, budget, budget.max_bytes)


def _offload(layout: Layout, entry: PlacedBlock) -> None:
    """A medium that has no place for a marker can only leave with its step."""
    if entry.block.sealed:
        _fold(layout, entry.step)
    else:
        layout.marked[entry] = "media"


def _fold(layout: Layout, number: int) -> None:
    for each in layout.pins.with_tied({number}):
        layout.release_step(each, REASON)
        layout.must_fold.add(each)


def _fold_down_to(layout: Layout, most: float) -> None:
    """The oldest steps first, and pinned ones only if the others are not enough."""
    transcript, held = layout.transcript, layout.pins.steps()
    count = len(transcript.messages) + _MESSAGES_PER_ANSWER
    steps = [step for step in transcript.steps[:-1] if step.number not in layout.pins.fixed]
    for step in sorted(steps, key=lambda step: step.number in held):
        if count > (most / _HEADROOM if step.number in held else most):
            _fold(layout, step.number)
            count -= step.end - step.start - _MESSAGES_PER_ANSWER * bool(layout.staying(step))


def _meet_bytes(layout: Layout, budget: Budget, most: int) -> Budget:
    """Offload media, oldest first, and turn what the limit leaves for text into a limit on tokens."""
    transcript = layout.transcript
    media = [entry for entry in transcript.special if entry.block.kind is Kind.MEDIA]
    text_bytes = sum(step.size for step in transcript.steps) - sum(entry.info.size for entry in media)
    per_token = max(text_bytes / max(transcript.tokens - sum(entry.block.tokens for entry in media), 1), 0.01)
    text_sent = min(text_bytes, per_token * budget.target, most / 2)
    left = [entry for entry in media if entry not in layout.marked and entry.step not in layout.must_fold]
    media_bytes, kept = sum(entry.info.size for entry in left), sum(entry.block.tokens for entry in left)
    for entry in left:
        is_new = entry.at.message >= len(transcript.messages) - NEWEST_MESSAGES
        over = media_bytes + text_sent > most * (1 if is_new else _HEADROOM)
        if over if entry is not left[-1] else over and media_bytes > most * 0.9:
            _offload(layout, entry)
            media_bytes, kept = media_bytes - entry.info.size, kept - entry.block.tokens
    if text_bytes + media_bytes + 200 * len(layout.marked) <= most * 0.9:
        return budget
    limit = kept + int((most - media_bytes) / per_token * 0.9)
    return replace(budget, target=min(budget.target, int(limit * _HEADROOM)), limit=min(budget.limit, limit))
