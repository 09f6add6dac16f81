"""A handoff brief as the store holds it, and as it is printed."""

import json

from msgspec import Struct

from reefline.errors import StoreError
from reefline.store.base import Store

BRIEF_VERSION = 1
DEFAULT_TOKENS = 4000


class StoredBrief(Struct, frozen=True):
    conversation: str
    time: float
    messages: int
    cap: int
    opening: str
    index: str
    request: str
    version: int = BRIEF_VERSION

    def markdown(self) -> str:
        sections = {
            "The first request": self.opening,
            "What has been done": self.index,
            "The open request": self.request if self.request != self.opening else "The first request is still open.",
        }
        lead = (
            f"# Handoff\n\nThis carries on an earlier conversation, as it stood after {self.messages:,} messages. "
            f"The requests are verbatim. The index is capped at {self.cap:,} tokens, so it leaves things out: "
            "the recall tool, or `reefline recall ID` in a shell, gives the originals."
        )
        return "\n\n".join([lead, *(f"## {title}\n\n{text}" for title, text in sections.items() if text)])


def name_of(conversation: str) -> str:
    return f"brief:{conversation}"


async def load(store: Store, conversation: str) -> StoredBrief | None:
    id = await store.values.get(name_of(conversation))
    if not (data := id and await store.plans.plan(id.decode())):
        return None
    fields = json.loads(data)
    if fields["version"] > BRIEF_VERSION:
        raise StoreError(f"this brief has version {fields['version']}: upgrade Reefline to read it")
    return StoredBrief(**fields)
