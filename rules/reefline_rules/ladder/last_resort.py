"""Letting go of pins, when the request cannot fit otherwise."""

from reefline_rules.analysis.transcript import PlacedBlock
from reefline_rules.conversation import Kind
from reefline_rules.ladder.layout import Layout
from reefline_rules.ladder.pins import NEWEST_MESSAGES, can_excerpt
from reefline_rules.plan import Budget

REASON = "last-resort"
_NAMED = 3  # in the warning


def release(layout: Layout, floor: int, budget: Budget) -> list[str]:
    """Release what saves most first. Return warnings with the figures.

    Once it has to act it makes some headroom, or the next turn would need it again and break the cache again.
    """
    transcript, pins = layout.transcript, layout.pins
    newest = len(transcript.messages) - NEWEST_MESSAGES
    untouchable = sum(e.block.tokens for e in transcript.entries if e.block.kind in (Kind.USER, Kind.SYSTEM))
    goal = min(budget.limit, max(budget.target, (untouchable + budget.limit) // 2))
    needed, done = floor, list[tuple[int, str]]()

    def cut(entry: PlacedBlock) -> None:
        layout.released[entry] = REASON
        pins.results.pop(entry, None)
        pins.held.add(entry.step)
        if entry.block.kind is Kind.MEDIA:
            layout.marked[entry] = REASON

    def fold(number: int) -> None:
        pins.held.discard(number)
        for entry in transcript.steps[number].entries:
            if pins.results.pop(entry, None):
                layout.released[entry] = REASON

    media = [e for e in transcript.entries if e.block.kind is Kind.MEDIA and e.is_users and e not in layout.marked]
    savings = {entry: _saving(layout, entry) for entry in (*pins.results, *media)}
    held = [transcript.steps[number] for number in sorted(pins.steps() - pins.fixed)]
    # Results go before the steps around them, and the newest steps, oldest first, only if nothing else will do.
    for entry in sorted(savings, key=lambda entry: (pins.results.get(entry) == "recalled", -savings[entry], entry.at)):
        spared = entry.is_users or pins.results.get(entry) == "recalled" or savings[entry] < budget.limit // 20
        if floor > (budget.limit if spared else goal) and savings[entry] > 0:
            cut(entry)
            floor -= savings[entry]
            is_medium = entry.block.kind is Kind.MEDIA
            what = "an image or document" if is_medium else f"the output of {entry.call.public_label}"
            done.append((entry.block.tokens, f"{what} in message {entry.at.message + 1}"))
    for step in held:
        if floor > (budget.limit if step.end > newest else goal):
            floor -= (gain := layout.gain(step))
            fold(step.number)
            done.append((gain, f"step {step.number}"))
    if not done:
        return []
    needed, room = round(needed * budget.ratio), round(budget.limit * budget.ratio)
    done = [(round(tokens * budget.ratio), what) for tokens, what in done]
    largest = ", ".join(f"{what} ({tokens:,} tokens)" for tokens, what in sorted(done, reverse=True)[:_NAMED])
    more = f" and {len(done) - _NAMED} more" if len(done) > _NAMED else ""
    return [
        f"Last resort: with all else shortened the messages took {needed:,} tokens and only {room:,} fit, "
        f"so these were shortened although pinned: {largest}{more}."
    ]


def _saving(layout: Layout, entry: PlacedBlock) -> int:
    cut = layout.stub(entry) if entry.block.kind is Kind.MEDIA or can_excerpt(entry) else None
    return cut.tokens_before - cut.tokens_after if cut and entry not in layout.marked else 0
