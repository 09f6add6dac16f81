"""A provider and an agent to stand on either side of the proxy, for the demo, tests and benchmarks.

They share no code with `reefline.wire.dialects`, so that a misreading of a wire format there shows up here.
"""

from reefline.testing.standin.agent import Agent, Exchange
from reefline.testing.standin.forms import DIALECTS, FURTHER_DIALECTS
from reefline.testing.standin.provider import Provider, Received
from reefline.testing.standin.script import Call, Turn, coding_session

__all__ = [
    "DIALECTS",
    "FURTHER_DIALECTS",
    "Agent",
    "Call",
    "Exchange",
    "Provider",
    "Received",
    "Turn",
    "coding_session",
]
