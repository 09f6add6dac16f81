"""Letting go of pins, when the request cannot fit otherwise. What a person wrote is never among them."""

from reefline_rules.analysis.transcript import PlacedBlock
from reefline_rules.conversation import Kind
from reefline_rules.ladder.layout import Layout
from reefline_rules.ladder.pins import NEWEST_MESSAGES
from reefline_rules.plan import Budget

REASON = "last-resort"
_NAMED = 3  # in the warning


def release(layout: Layout, floor: int, budget: Budget) -> list[str]:
    """Release what saves most first, and the newest medium last. Return warnings with the figures.

    Once it has to act it makes some headroom, or the next turn would need it again and break the cache again.
    """
    transcript, pins = layout.transcript, layout.pins
    newest = len(transcript.messages) - NEWEST_MESSAGES
    spoken = (e for e in transcript.special if e.block.kind in (Kind.USER, Kind.SYSTEM) or e in layout.words)
    goal = min(budget.limit, max(budget.target, (sum(entry.block.tokens for entry in spoken) + budget.limit) // 2))
    needed, done = floor, list[tuple[int, str]]()

    def cut(entry: PlacedBlock) -> None:
        nonlocal floor
        spared = entry.is_users or entry is last_medium or pins.results.get(entry) == "recalled"
        if floor > (budget.limit if spared or savings[entry] < budget.limit // 20 else goal) and savings[entry] > 0:
            floor -= savings[entry]
            pins.held.update([entry.step] if entry in pins.results else [])
            layout.release(entry, REASON)
            if is_medium := entry.block.kind is Kind.MEDIA:
                layout.marked[entry] = REASON
            what = "an image or document" if is_medium else f"the output of {entry.call.public_label}"
            done.append((entry.block.tokens, f"{what} in message {entry.at.message + 1}"))

    held = pins.steps()
    media = [e for e in transcript.special if e.block.kind is Kind.MEDIA and (e.is_users or e.step in held)]
    savings = {entry: _saving(layout, entry) for entry in (*pins.results, *media)}
    # Media take their turns by size like all else, but whose turn it is goes by age.
    order = sorted(savings, key=lambda entry: (pins.results.get(entry) == "recalled", -savings[entry], entry.at))
    last_medium, by_age = media[-1] if media else None, iter(media)
    for entry in [next(by_age) if entry.block.kind is Kind.MEDIA else entry for entry in order]:
        if entry is not last_medium:
            cut(entry)
    # Results go before the steps around them, and the newest steps, oldest first, only if nothing else will do.
    for step in (transcript.steps[number] for number in sorted(held - pins.with_tied(set(pins.fixed)))):
        if last_medium and step.number >= last_medium.step and last_medium not in layout.marked:
            cut(last_medium)
        if floor > (budget.limit if step.end > newest else goal):
            floor -= (gain := layout.gain(step))
            layout.release_step(step.number, REASON)
            done.append((gain, f"step {step.number}"))
    if last_medium and last_medium not in layout.marked:
        cut(last_medium)
    return [_warning(needed, done, budget)] if done else []


def _warning(needed: int, done: list[tuple[int, str]], budget: Budget) -> str:
    needed, room = round(needed * budget.ratio), round(budget.limit * budget.ratio)
    done = [(round(tokens * budget.ratio), what) for tokens, what in done]
    largest = ", ".join(f"{what} ({tokens:,} tokens)" for tokens, what in sorted(done, reverse=True)[:_NAMED])
    more = f" and {len(done) - _NAMED} more" if len(done) > _NAMED else ""
    return (
        f"Last resort: with all else shortened the messages took {needed:,} tokens and only {room:,} fit, "
        f"so these were shortened although pinned: {largest}{more}."
    )


def _saving(layout: Layout, entry: PlacedBlock) -> int:
    is_medium = entry.block.kind is Kind.MEDIA and not entry.block.sealed
    stub = layout.stub(entry) if entry not in layout.marked and (is_medium or layout.can_excerpt(entry)) else None
    return entry.block.tokens - stub.tokens if stub else 0
