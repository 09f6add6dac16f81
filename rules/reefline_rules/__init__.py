"""The decisions of Reefline, with no I/O, clock, model, tokenizer or provider format.

Describe a history as `Message`s, ask `Planner.relieve` for a plan that meets a `Budget`, and `apply` it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from reefline_rules.conversation import Block, Kind, Message, Role
from reefline_rules.plan import Budget, Options, Original, Plan, Relief

if TYPE_CHECKING:
    from reefline_rules.planner import Planner
    from reefline_rules.view import apply

__all__ = ["Block", "Budget", "Kind", "Message", "Options", "Original", "Plan", "Planner", "Relief", "Role", "apply"]

_LATE = {"Planner": "planner", "apply": "view"}  # importing these takes a good part of the proxy's start


def __getattr__(name: str) -> object:
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LATE[name]}"), name)
