"""Whether a request is forwarded, relieved, declined or refused, and why.

`decide` is asked at most twice for a request. Without a proposal, `RELIEVE` means that a plan should be made. With the
sizes of that plan, `RELIEVE` means that it should be used.

    under every limit ---------------------------------------------> FORWARD
    over one --+-- fits, and was declined lately or sent before ----> DECLINE
               +-- a plan is made --+-- not worth the broken cache -> DECLINE
                                    +-- worth it -------------------> RELIEVE
                                    +-- still over the ceiling -----> REFUSE
    refused by the provider -- a plan is made --+-- it is smaller --> RELIEVE
                                                +-- it is not ------> REFUSE

All tokens here are the provider's.
"""

import math
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

Preference = Literal["cost", "context"]


class Shares(NamedTuple):
    trigger: float
    """The latest trigger, of the usable size."""
    earliest: float
    """The earliest trigger, of the usable size."""
    room: float
    """What older text keeps beyond all that must stay, of the latest trigger."""
    taper: float
    """The power by which that share falls in a window larger than `FULL_ROOM_UP_TO`."""


DEFAULTS: dict[Preference, Shares] = {"cost": Shares(0.9, 0.6, 0.18, 0.1), "context": Shares(0.9, 0.9, 0.47, 0.0)}
FULL_ROOM_UP_TO = 54_000
TARGET = 0.7
"""Of the trigger: the most that a relief leaves, if the pins allow."""
PATIENCE, PATIENT_FROM = 50, 100_000
"""A relief writes `after` tokens to the cache, and until the next one each step reads all that has come since. That is
cheapest when the request grows by the root of 23 * after * step between reliefs. Waiting longer loses less, and
the patience grows with a window beyond the second figure, since there a relief takes away much more."""
BELOW_COMPACTION = 0.85
"""A client compacts by the last usage plus the reply and the newest results, so one step must fit above this."""
LEAST_SAVING = {"trigger": 0.25, "idle": 0.02, "compaction": 0.05}
"""What a relief must save while the request still fits. An expired cache costs nothing to break."""
RETRY_GROWTH = 1.05
_PINNED_STEPS = 3


class Limits(NamedTuple):
    """None means unknown."""

    usable: int | None = None
    trigger: int | None = None
    target: int = 0
    source: str = ""
    """What set the trigger: window, setting or client."""
    compacts_at: int | None = None
    room: int = 0
    """The most that older text keeps beyond all that must stay. Zero if the user has set the target."""

    @property
    def idle(self) -> int:
        """The size above which a relief is worth making once the cache has expired."""
        return min(self.target, 2 * self.room or self.target)


class Pace(NamedTuple):
    """Rough sizes of one conversation."""

    opening: float
    """All that comes before the model's first turn."""
    step: float
    """What a step has lately added."""
    untouched: int = 0
    """The size up to which no relief is made for the sake of cost."""


def limits(
    usable: int | None,
    prefer: Preference,
    trigger: float | None = None,
    target: float | None = None,
    compacts_at: int | None = None,
    pace: Pace | None = None,
) -> Limits:
    """A `trigger` or `target` that the user set, as a ratio or in tokens, wins unless it cannot hold."""

    def tokens(size: float | None) -> int | None:
        if size and size > 1:
            return int(size) if usable is None or size <= usable else None
        return int(size * usable) if size and usable is not None else None

    shares = DEFAULTS[prefer]
    defaults = {"window": tokens(shares.trigger), "client": compacts_at and int(compacts_at * BELOW_COMPACTION)}
    chosen = {"setting": tokens(trigger)} if tokens(trigger) else defaults
    if not (known := [(size, source) for source, size in chosen.items() if size]):
        return Limits(usable)
    start, source = min(known)
    if (aim := tokens(target)) and aim < start:
        return Limits(usable, start, aim, source, compacts_at)
    room = max(1, int(start * shares.room * min(1, FULL_ROOM_UP_TO / start) ** shares.taper))
    if pace and source != "setting":
        after = pace.opening + _PINNED_STEPS * pace.step + room
        cheapest = int(after + math.sqrt(PATIENCE * max(1, start / PATIENT_FROM) * after * pace.step))
        start = min(start, max(cheapest, round(start * shares.earliest / shares.trigger), pace.untouched))
    return Limits(usable, start, int(start * TARGET), source, compacts_at, room)


class Action(StrEnum):
    FORWARD = "forward"
    RELIEVE = "relieve"
    DECLINE = "decline"
    REFUSE = "refuse"


class Decision(NamedTuple):
    action: Action
    reason: str = ""


class Size(NamedTuple):
    tokens: int
    over: str = ""
    """The provider's other limit that it exceeds, if any: bytes, images, messages or string."""
    excess: int = 0
    """By how much, in that limit's unit."""


class Measurements(Struct, frozen=True):
    limits: Limits
    size: Size
    """Of the request under the plan that it has, if any."""
    ceiling: int | None = None
    """The size above which Reefline must refuse by itself. None where the provider can be trusted to."""
    cache_expired: bool = False
    sent_before: bool = False
    declined_at: int = 0
    """The size at which a relief under this plan was last declined."""
    refused: bool = False
    """The provider has just refused it for its size."""
    proposal: Size | None = None


def decide(measured: Measurements) -> Decision:
    size, proposal = measured.size, measured.proposal
    if not (cause := _cause(measured)):
        return Decision(Action.FORWARD, "" if measured.limits.trigger else "unknown-window")
    objection = _against(measured, proposal, cause) if proposal else _too_soon(measured, cause)
    if objection and measured.refused:
        return Decision(Action.REFUSE, f"provider-refused: {size.over}" if size.over else "provider-refused")
    sent = size if objection else proposal
    if sent and measured.ceiling is not None and sent.tokens > measured.ceiling:
        return Decision(Action.REFUSE, "over-window")
    return Decision(Action.DECLINE, objection) if objection else Decision(Action.RELIEVE, cause)


def largest_useful(measured: Measurements) -> int | None:
    """The size above which any plan would be declined. None if every saving counts."""
    cause, tokens = _cause(measured), measured.size.tokens
    if not (least := _least_saving(measured, cause)):
        return None
    most = int(tokens * (1 - least))
    return min(most, measured.limits.trigger or most) if _is_routine(measured, cause) else most


def _cause(measured: Measurements) -> str:
    size, trigger = measured.size, measured.limits.trigger
    if measured.refused:
        return "overflow"
    if size.over or trigger is None:
        return size.over
    if size.tokens > measured.limits.idle and measured.cache_expired:
        return "idle"
    return "trigger" if size.tokens > trigger else ""


def _least_saving(measured: Measurements, cause: str) -> float:
    """Zero if the request does not fit, since any saving then beats none."""
    tokens, limits = measured.size.tokens, measured.limits
    if cause not in LEAST_SAVING or (limits.usable is not None and tokens > limits.usable):
        return 0
    if limits.source == "client" and limits.compacts_at and tokens > limits.compacts_at * (1 + BELOW_COMPACTION) / 2:
        return min(LEAST_SAVING[cause], LEAST_SAVING["compaction"])
    return LEAST_SAVING[cause]


def _is_routine(measured: Measurements, cause: str) -> bool:
    return _least_saving(measured, cause) == LEAST_SAVING["trigger"]


def _too_soon(measured: Measurements, cause: str) -> str:
    if not _is_routine(measured, cause):
        return ""
    if measured.size.tokens < measured.declined_at * RETRY_GROWTH:
        return "declined-lately"
    return "sent-before" if measured.sent_before else ""


def _against(measured: Measurements, proposal: Size, cause: str) -> str:
    size = measured.size
    if size.over:
        return "nothing-to-cut" if proposal.over == size.over and proposal.excess >= size.excess else ""
    if proposal.tokens >= size.tokens:
        return "nothing-to-cut"
    if (saving := 1 - proposal.tokens / size.tokens) < _least_saving(measured, cause):
        return f"saves-too-little: {saving:.0%}"
    over = proposal.tokens > (measured.limits.trigger or 0)
    return "stays-over-trigger" if over and _is_routine(measured, cause) else ""
