"""Claude's rules for thinking, in each dialect that has a setting for it.

Its thinking is signed over all that precedes it, so an edit invalidates the blocks after it. The provider can be asked
to drop those. Where it cannot be asked, they have to be removed.
"""

import re
from typing import ClassVar

from reefline.wire.dialects.base import Dialect, StaleThinking
from reefline.wire.edits import Body, RequestEdits, value_at

THINKING_TYPES = ("thinking", "redacted_thinking")
_BETA = "thinking-binding-controls-2026-08-01"
_BINDS = re.compile(r"claude-[a-z]+-(5[-.][1-9](?!\d)|[6-9])")  # these also think when a request doesn't say
_LEAST_BUDGET = 1024


class ClaudeDialect(Dialect):
    thinking_field: ClassVar[str] = "thinking"

    def ask_to_drop_thinking(self, edits: RequestEdits, model: str) -> StaleThinking:
        if self._client_choice(edits.body):
            return "client"
        if not _can_ask(edits.get(self.thinking_field), model):
            return ""
        if not edits.get(self.thinking_field):
            edits.set(self.thinking_field, {"type": "adaptive"})
        edits.set(f"{self.thinking_field}.block_binding.prefix_mismatch_behavior", "drop_block")
        self.add_beta(edits, _BETA)
        return "drop_block"

    def must_remove_thinking(self, body: Body, model: str) -> bool:
        if not _BINDS.search(model):
            return False
        choice = self._client_choice(body)
        return choice != "drop_block" if choice else not _can_ask(value_at(body, self.thinking_field), model)

    def set_output_limit(self, edits: RequestEdits, tokens: int) -> None:
        """The thinking budget must stay under the limit. Thinking is turned off where its least budget cannot."""
        super().set_output_limit(edits, tokens)
        budget = edits.get(path := f"{self.thinking_field}.budget_tokens")
        if type(budget) is int and budget >= tokens:
            if tokens > _LEAST_BUDGET:
                edits.set(path, max(tokens // 2, _LEAST_BUDGET))
            else:
                edits.set(self.thinking_field, {"type": "disabled"})

    def _client_choice(self, body: Body) -> object:
        binding = value_at(body, f"{self.thinking_field}.block_binding")
        return binding.get("prefix_mismatch_behavior") if isinstance(binding, dict) else binding


def _can_ask(thinking: object, model: str) -> bool:
    if not thinking:
        return bool(_BINDS.search(model))
    return isinstance(thinking, dict) and thinking.get("type") in ("adaptive", "enabled")
