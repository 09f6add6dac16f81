"""Finds how large a request may be: by its window, the user's settings, and the point at which its client compacts."""

from collections.abc import Sequence

from reefline.pipeline.context import RequestContext, Room
from reefline.sizing.pressure import prior_ratio
from reefline.sizing.windows import Window, Windows, catalogue
from reefline.sizing.windows.lessons import Lesson
from reefline.wire.agent_signs import compaction_point
from reefline_rules import policy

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
        hosted = not (window and window.local)
        priced = hosted and (
            bool(catalogue.listed(context.model)) or await _is_priced(context, windows, limits("cost"))
        )
        prefer = "cost" if hook.record_or_replay("priced", priced) else "context"
    return Room(window, limits(prefer), bool(seen))


def usual_tokens_a_byte(model: str) -> float:
    return prior_ratio(model, "o200k") / _BYTES_PER_TOKEN


def _pace(context: RequestContext, window: Window | None) -> policy.Pace:
    """By bytes, so that nothing has to be counted and the same request always has the same trigger."""
    body, per_byte = context.body, usual_tokens_a_byte(context.model)
    links, first = body.links, max(body.first_model_index() - 1, 0)
    since = links[max(first, len(links) - _RECENT_MESSAGES - 1)]
    opening = len(body.data) - (links[-1].end - links[first].end)
    step = (links[-1].end - since.end) / max(links[-1].steps - since.steps, 1)
    return policy.Pace(opening * per_byte, step * per_byte, int(((window and window.size) or 0) * _UNTOUCHED))


def expected_compaction(context: RequestContext, window: Window | None) -> int | None:
    size = window.size if window and not window.local else None
    return compaction_point(context.agent, context.policy.compacts_at, context.model, context.query.betas, size)


def _seen_compaction(context: RequestContext, windows: Windows, expected: int | None) -> int:
    assert context.agent
    wanted = "compaction", context.agent.name, expected
    lessons = (each for each in windows.book.known() if (each.kind, each.agent, each.corrects) == wanted)
    return next((lesson.limit for lesson in lessons if lesson.binds(context.query)), 0)


async def _is_priced(context: RequestContext, windows: Windows, limits: policy.Limits) -> bool:
    """The price list is slow to read. It is asked as a request grows, and waited for only once a relief is possible."""
    size, trigger = len(context.body.data), limits.trigger
    if not trigger or size <= trigger // 4:
        return False
    listing = windows.listing(context.query)
    return (size > trigger or listing.done()) and (await listing).priced
