"""Finds how large a request may be: by its window, the user's settings, and the point at which its client compacts."""

from collections.abc import Sequence
from itertools import groupby

from reefline.pipeline.context import RequestContext, Room
from reefline.sizing.pressure import prior_ratio
from reefline.sizing.windows import Window, Windows, catalogue
from reefline.sizing.windows.lessons import Lesson
from reefline.wire.agent_signs import compaction_point
from reefline_rules import policy
from reefline_rules.conversation import Role

_BYTES_PER_TOKEN, _RECENT_MESSAGES = 4.2, 100
_UNTOUCHED = 0.55  # of the window


async def find_room(context: RequestContext, windows: Windows, guesses: Sequence[Lesson] = ()) -> Room:
    hook, settings = context.hook, context.policy
    window = await windows.find(context.query, len(context.body.data), guesses)
    window = hook.record_or_replay("window", window, Window | None)
    usable, expected = window.usable(context.output) if window else None, expected_compaction(context, window)
    seen = (
        hook.record_or_replay("seen compacting", _seen_compaction(context, windows, expected)) if context.agent else 0
    )

    pace = _pace(context, window)

    def limits(prefer: policy.Preference) -> policy.Limits:
        return policy.limits(usable, prefer, settings.trigger, settings.target, seen or expected, pace)

    prefer = settings.prefer
    if prefer not in ("cost", "context"):
        priced = await _has_price(context, windows, window, limits("cost").trigger)
        prefer = "cost" if hook.record_or_replay("priced", priced) else "context"
    return Room(window, limits(prefer), bool(seen))


def _pace(context: RequestContext, window: Window | None) -> policy.Pace:
    """By bytes, so that nothing has to be counted and the same request always has the same trigger."""
    body, per_byte = context.body, prior_ratio(context.model, "o200k") / _BYTES_PER_TOKEN
    first = body.first_model_index()
    recent = body.entries[max(first, len(body.entries) - _RECENT_MESSAGES) :]
    steps = sum(role is Role.MODEL for role, _ in groupby([entry.message.role for entry in recent]))
    opening = sum(entry.size for entry in (*body.preamble.values(), *body.entries[:first]))
    step = sum([entry.size for entry in recent]) / max(steps, 1)
    return policy.Pace(opening * per_byte, step * per_byte, int(((window and window.size) or 0) * _UNTOUCHED))


def expected_compaction(context: RequestContext, window: Window | None) -> int | None:
    size = window.size if window and not window.local else None
    return compaction_point(context.agent, context.policy.compacts_at, context.model, context.query.betas, size)


def _seen_compaction(context: RequestContext, windows: Windows, expected: int | None) -> int:
    assert context.agent
    wanted = "compaction", context.agent.name, expected
    lessons = (each for each in windows.book.known() if (each.kind, each.agent, each.corrects) == wanted)
    return next((lesson.limit for lesson in lessons if lesson.binds(context.query)), 0)


async def _has_price(context: RequestContext, windows: Windows, window: Window | None, trigger: int | None) -> bool:
    """The price list is slow to read. It is asked as a request grows, and waited for only once a relief is possible."""
    size = len(context.body.data)
    if (window and window.local) or not trigger:
        return False
    if catalogue.listed(context.model):
        return True
    if size <= trigger // 4:
        return False
    listing = windows.listing(context.query)
    return (size > trigger or listing.done()) and (await listing).priced
