"""What the pipeline tells the judge about a request."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from reefline_rules.conversation import Message
from reefline_rules.plan import Budget, Options

if TYPE_CHECKING:
    from reefline_rules.planner import Planner

T = TypeVar("T")


class OnPlannerThread(Protocol):
    def __call__(self, job: "Callable[[Planner], T]", /) -> Awaitable[T]: ...


@dataclass(frozen=True, slots=True)
class Situation:
    conversation: str
    model: str
    messages: Sequence[Message]
    budget: Budget
    options: Options
    trigger: int
    """Where relief starts, in the budget's unit."""
    size: int
    """Of the messages as they are forwarded under the current plan, in the budget's unit."""
    run: OnPlannerThread
