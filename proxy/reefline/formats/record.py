"""The journal's record of one request. It holds figures and reasons, never bodies or credentials.

Users' stores hold these by field name: add fields with defaults, and rename none.
"""

from typing import Literal

from msgspec import Struct, field

from reefline_rules.plan import Item, Regret, Rung

RECORD_VERSION = 1
CLIENT_LEFT = "client-left"
"""The reason of a request that was never sent, since its client left while it was being prepared."""

Outcome = Literal[
    "passed",  # not a history that Reefline can read or edit; `reason` says why
    "untouched",  # under the trigger, and never relieved
    "planned",  # sent under an earlier relief's plan
    "relieved",  # a new plan was made; `reason` says what set it off
    "declined",  # over the trigger, but no new plan was made; `reason` says why
    "refused",  # the client got an overflow error; see `diagnosis`
    "failed",  # a fault kept Reefline from deciding, and the request went on under its last plan or unchanged
]
CacheMiss = Literal["", "edit", "expiry", "other"]


class Usage(Struct):
    """The provider's own figures. `input` is the total, cached tokens included."""

    input: int = 0
    cached: int = 0
    cache_write: int = 0
    output: int = 0


class Edit(Struct):
    id: str
    reason: str
    tool: str
    message: int
    tokens_before: int
    tokens_after: int


class Consultation(Struct):
    """How the judge did in one relief."""

    outcome: str  # answered, partial, background, deadline, not-ready, failed, capped, off
    asked: int = 0
    cached: int = 0
    keep: int = 0
    shorten: int = 0
    uncertain: int = 0
    skipped: int = 0
    weight: float = 0.0
    ms: float = 0.0
    detail: str = ""


class Diagnosis(Struct):
    """Where the forwarded request's tokens are, and what would make room."""

    system: int
    tools: int
    user: int
    pinned: int
    other: int
    largest: list[Item]
    fix: str = ""


class Timings(Struct):
    """Milliseconds. `prepare` is Reefline's work before the first send, `relief` included."""

    prepare: float = 0.0
    relief: float = 0.0
    first_byte: float = 0.0
    total: float = 0.0


class Record(Struct, kw_only=True):
    version: int = RECORD_VERSION
    id: str
    time: float  # of arrival, in seconds since the epoch
    caller: str = ""  # the name of the access token, if any
    conversation: str = ""
    subagent: bool = False
    agent: str = ""  # the client, if it was recognised, such as claude-code
    project: str = ""  # the name of the folder that it works in
    session: str = ""  # the client's own id for the conversation
    route: str = ""
    method: str = "POST"
    path: str = ""
    dialect: str = ""
    counting: bool = False  # a token-counting endpoint: nothing was generated or billed
    model: str = ""
    status: int = 0  # as the client saw it; 499 if it left first
    outcome: Outcome = "passed"
    reason: str = ""
    fault: str = ""  # the first failure of Reefline's own logic or store, at any stage, as `stage: cause`
    shadow: bool = False  # the outcome, edits and tokens_out are what would have been; the original was sent
    window: int | None = None
    window_source: str = ""
    reserved: int = 0
    usable: int | None = None
    trigger: int | None = None
    trigger_source: str = ""  # the limit that set it: window, setting, client, or client-seen after it compacted early
    compacts_at: int | None = None  # where this client would compact by itself, if it does
    client_compacted: bool = False  # this request is the client's own compaction
    output_lowered_to: int = 0  # the output limit that was forwarded, if the request's own left no room
    asked_for: list[str] = []  # what Reefline added to a request for Ollama: usage, no-truncation
    truncated: bool = False  # the server's count shows that it cut the prompt in silence
    messages: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    tokens_in: int = 0  # estimates in the provider's tokens, as received and as forwarded
    tokens_out: int = 0
    tokens_fixed: int = 0  # the part of both that is system text and tool definitions
    usage: Usage | None = None
    counted: int = 0  # Reefline's own count of what the provider reported on, for other instances to anchor on
    counted_in: str = ""  # its unit
    counted_media: int = 0  # the tokens of its images and documents, which `counted` leaves out
    idle_s: float | None = None  # since the request that this one extends
    cache_miss: CacheMiss = ""
    plan: str = ""
    edits: list[Edit] = []  # the whole plan's, on the request that made it
    steps: list[Rung] = []
    judge: Consultation | None = None
    overflows: int = 0  # size refusals from the provider; they were recovered unless the outcome is `refused`
    thinking: Literal["", "drop_block", "removed", "client"] = ""  # how invalidated thinking was dealt with
    thinking_dropped: int = 0  # blocks in this request that the provider dropped or Reefline removed
    regrets: list[Regret] = []
    warnings: list[str] = []
    diagnosis: Diagnosis | None = None
    timings: Timings = field(default_factory=Timings)
