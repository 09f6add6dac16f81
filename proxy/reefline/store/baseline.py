"""What would have happened to a conversation without Reefline: the client's own compaction, or else the window.

This is a model. A client that reaches its limit sends its history once more to have it summarised, and goes on from
a fifth of that limit. The agent is taken to do the same work either way. Everything follows from the size of the
whole history, so a request can be looked at alone, on any branch.
"""

from typing import NamedTuple

from reefline.formats.record import Record

SUMMARY_TOKENS = 3000
KEPT_SHARE, MOST_KEPT_SHARE = 0.2, 0.75  # of the limit, after a compaction


class Baseline(NamedTuple):
    compacts_at: int | None
    usable: int | None
    fixed: int = 0
    """The system text and tool definitions. A compaction keeps them, and they stay in the cache."""

    @classmethod
    def of(cls, record: Record) -> "Baseline":
        return cls(record.compacts_at, record.usable, record.tokens_fixed)

    @property
    def compacts(self) -> bool:
        """Whether the client compacts before it meets the window."""
        return bool(self.compacts_at and self.compacts_at <= (self.usable or self.compacts_at))

    def compactions(self, history: int) -> int:
        """How often the client has compacted by the time that the whole history has this many tokens."""
        limit = self.compacts_at or 0
        return -((limit - history) // self._freed) if self.compacts and history > limit else 0

    def refuses(self, history: int) -> bool:
        return not self.compacts and history > (self.usable or history)

    def size(self, history: int) -> int:
        """The tokens that the provider would get. A request that it would refuse counts as a full window."""
        if self.compacts:
            return history - self.compactions(history) * self._freed
        return min(history, self.usable or history)

    @property
    def _freed(self) -> int:
        limit = self.compacts_at or 0
        kept = min(max(limit * KEPT_SHARE, self.fixed + SUMMARY_TOKENS), limit * MOST_KEPT_SHARE)
        return limit - int(kept)
