"""One request on its way through the pipeline."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from reefline._util.terminal import printable
from reefline.errors import StoreError, error_location
from reefline.formats.record import Record
from reefline.plans.lookup import Draft
from reefline.settings.model import Policy
from reefline.sizing.pressure import Anchor, Count, Limits, PreviousRequest, Scale, TokenEstimator
from reefline.sizing.windows import Window
from reefline.transport.types import ReplayHook, Request
from reefline.wire.agent_signs import recall_tool
from reefline.wire.body import RequestBody
from reefline.wire.json_spans import OverLimit
from reefline.wire.messages import total
from reefline.wire.tokens import Tokenizer, TokenizerLoader
from reefline_rules.plan import Options

log = logging.getLogger("reefline")


@dataclass(slots=True, kw_only=True)
class Turn:
    request: Request
    record: Record
    hook: ReplayHook
    estimator: TokenEstimator
    tokenizers: TokenizerLoader
    history: RequestBody
    policy: Policy
    output: int
    """The request's own limit on output, or 0."""
    draft: Draft
    """What is forwarded. Its plan is always in the store."""
    last: PreviousRequest | None
    """The request that this one extends."""
    anchor: Anchor | None
    seen: PreviousRequest | None = None
    window: Window | None = None
    limits: Limits = Limits(None, None, 0)  # noqa: RUF009
    declined_at: int = 0
    resent: bool = False
    """Whether this very request has been forwarded before, under the same plan."""
    caught_up: bool = False
    tokenizer: Tokenizer | None = None
    scale: Scale | None = None
    refused_draft: Draft | None = None
    """The smallest form of a request that still did not fit."""

    def set_window(self, window: Window | None) -> None:
        self.window = window = self.hook.record_or_replay("window", window)
        self.limits = Limits.of(self.policy, window, self.output)
        self.record.usable, self.record.trigger = self.limits.usable, self.limits.trigger
        if window:
            self.record.window, self.record.window_source = window.size, window.source
            self.record.reserved = window.reserved(self.output)

    def upper_bound(self, draft: Draft) -> int:
        """No less than the draft's tokens, found without counting: no byte is more than one token."""
        last = self.last
        if last and last.tokens and last.model == self.record.model and last.plan_id == draft.plan_id:
            return last.tokens + max(0, draft.size() - last.size)
        return draft.size()

    async def count(self, draft: Draft) -> Count:
        self.tokenizer = self.tokenizer or await self.tokenizers.wait_until_ready()
        return Count(self.tokenizer.unit, await total(draft.entries(), self.tokenizer), draft.size())

    async def measure(self, draft: Draft) -> int:
        """In the provider's tokens."""
        count = await self.count(draft)
        self.scale = self.scale or self.hook.record_or_replay(
            "scale", self.estimator.scale(self.record.model, self.anchor, count)
        )
        return self.scale.to_provider(count.local)

    def options(self, salt: str = "") -> Options:
        return Options(bytes.fromhex(salt), self.policy.pins, recall_tool(self.history))


@contextmanager
def failing_open(record: Record) -> Iterator[None]:
    """The one place where Reefline's own failure is caught, so that the request goes on and the journal says why."""
    try:
        yield
    except OverLimit:
        raise
    except StoreError as error:
        record.outcome, record.reason = "failed", printable(f"store: {error}")
        log.warning("Request %s went on without the store: %s", record.id, printable(str(error)))
    except Exception as error:
        record.outcome, record.reason = "failed", f"internal: {error_location(error)}"
        log.error("Request %s met a fault in Reefline (%s)", record.id, record.reason)
