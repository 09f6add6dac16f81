"""What a step would cost as a carrier: the one folded step whose call is still sent, to hold the index."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from reefline_rules.analysis.pieces import Holds
from reefline_rules.analysis.tools import CHANGES, Act
from reefline_rules.analysis.transcript import PlacedBlock, Step
from reefline_rules.conversation import Kind, Role
from reefline_rules.render.folds import SHORT_OUTPUT


class Offer(NamedTuple):
    cost: int
    host: PlacedBlock
    """The result that would hold the index."""
    misleading: bool
    """Whether the model might look there for the call's own result."""


_OFFERS = WeakKeyDictionary[Step, Offer | None]()
"""For as long as a transcript holds the step."""


def offer_of(step: Step) -> Offer | None:
    try:
        return _OFFERS[step]
    except KeyError:
        return _OFFERS.setdefault(step, _offer(step))


def _offer(step: Step) -> Offer | None:
    cost, host = 0, None
    for entry in step.entries:
        block = entry.block
        if block.sealed and (block.kind is Kind.MEDIA or block.citable):
            return None
        if block.call_id and block.kind in (Kind.RESULT, Kind.MEDIA):
            cost += block.tokens if block.sealed else min(block.tokens, SHORT_OUTPUT) * entry.is_native
            is_text = entry.part.holds is not Holds.REMINDER and (block.kind is Kind.RESULT or not entry.is_native)
            if is_text and entry.role is Role.CLIENT and not (block.sealed or entry.part.start):
                is_larger = host and entry.is_native and block.tokens > host.block.tokens
                host = entry if not host or is_larger else host
        elif entry.role is Role.MODEL:
            cost += block.tokens
    if not host:
        return None
    changes = host.call.act in (*CHANGES, Act.CONTROL, Act.TODO)
    return Offer(cost, host, host.failed or changes or not host.call_block)
