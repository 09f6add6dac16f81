"""Notices when a client compacts its history by itself all the same, so that relief starts earlier from then on."""

from typing import NamedTuple

from cachetools import LRUCache

from reefline.pipeline.context import Attempt, RequestContext
from reefline.pipeline.rooms import expected_compaction
from reefline.sizing.windows import Windows
from reefline.sizing.windows.lessons import COMPACTION_S, Lesson
from reefline.wire import agent_signs

_SMALLEST_POINT = 20_000


class _Thread(NamedTuple):
    """The last ordinary request of one agent in a session."""

    conversation: str
    tokens: int
    """Zero if a compaction now would say nothing of the client's own limit."""
    compacting: bool = False


class Compactions:
    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._threads = LRUCache[tuple[str, ...], _Thread](1024)

    async def notice(self, context: RequestContext, attempt: Attempt, tokens: int) -> bool:
        """Whether this request is a compaction, or the first sign of one. `tokens` is its reported size, or 0."""
        agent, body, headers = context.agent, context.body, context.request.headers
        if not agent or context.counting:
            return False
        key = agent.name, context.model, context.query.access, agent_signs.thread_of(headers)
        last = self._threads.get(key, _Thread("", 0))
        asks = agent_signs.asks_to_compact(agent, body, headers)
        resumes = last.conversation not in ("", context.conversation) and agent_signs.has_resumed(agent, body)
        if not (asks or resumes):
            if body.last_model_end() and (tokens or attempt.is_refused):
                self._threads[key] = _Thread(context.conversation, 0 if attempt.is_refused else tokens)
            return False

        # A compaction that a person typed says nothing of the client's limit. Where the two look alike, size decides.
        expected = expected_compaction(context, attempt.room.window)
        typed = agent_signs.shows_typed_compaction(agent, body, headers)
        surely_own = agent_signs.is_in_mid_turn(body) if asks else bool(agent.typed_compaction)
        likely_own = not agent.typed_compaction and last.tokens >= (expected or 0) / 2
        known = attempt.room.limits.compacts_at
        teaches = not typed and (surely_own or likely_own) and _SMALLEST_POINT <= last.tokens < (known or 1 << 40)
        if teaches and not context.settings.shadow:
            scope = context.query.route.base, context.model, context.query.access
            until = context.time + COMPACTION_S
            await self._windows.book.add(
                Lesson(*scope, "compaction", last.tokens, until, "", expected, agent=agent.name)
            )
        still_telling = asks and not (typed or teaches)
        self._threads[key] = _Thread(
            last.conversation if asks else context.conversation, last.tokens * still_telling, asks
        )
        return asks or not last.compacting
