"""A provider and an agent to stand on either side of the proxy, for the demo, tests and benchmarks.

They share no code with `reefline.dialects`, so that a misreading of a wire format there shows up here.
"""

from reefline.standin.agent import Agent, Exchange
from reefline.standin.forms import DIALECTS
from reefline.standin.provider import Provider, Received
from reefline.standin.script import Call, Turn, coding_session

__all__ = ["DIALECTS", "Agent", "Call", "Exchange", "Provider", "Received", "Turn", "coding_session"]
