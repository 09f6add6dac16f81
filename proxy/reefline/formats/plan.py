"""A plan as the store holds it: the edits with their final text, and what must carry over to the next plan."""

import json

import msgspec
from msgspec import Struct

from reefline.errors import StoreError
from reefline_rules.plan import Plan

PLAN_VERSION = 2


class StoredPlan(Struct, frozen=True, kw_only=True):
    version: int = PLAN_VERSION
    plan: Plan
    salt: str
    """The conversation's secret, in hex, from which its marker ids derive."""
    stale_thinking_before: int = msgspec.field(name="unbound")
    """Signed thinking in the messages before this index may no longer match what precedes it."""
    remove_thinking: bool = False
    """Whether Reefline removes that thinking itself, because the provider would not."""
    bridge: str = "Continuing."
    """What a model's turn says if it had nothing but thinking, and in version 1 its turn before a fold's note."""
    request: str = ""
    """The journal's id of the request that it was made for."""
    cites: tuple[str, ...] = ()
    """The id of every original that can be reached from the plan's markers."""
    model: str | None = None
    """The model that it was made for. Version 1 does not say."""
    recall_tool: str | None = None
    """The tool that its markers name, or an empty text for none. Version 1 does not say."""

    @property
    def reach(self) -> int:
        """How many messages, from the first, it takes to hold every edit."""
        return max(self.plan.reach, self.stale_thinking_before if self.remove_thinking else 0)

    def encode(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()  # msgspec refuses lone surrogates

    @classmethod
    def decode(cls, data: bytes) -> "StoredPlan":
        try:
            fields = json.loads(data)
            if fields["version"] > PLAN_VERSION:
                raise StoreError(f"a stored plan has version {fields['version']}: upgrade Reefline to read it")
            return msgspec.convert(fields, cls)
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"a stored plan is damaged: {error}") from error
