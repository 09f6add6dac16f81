"""What the planner is asked for, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from reefline_rules.conversation import Address


@dataclass(frozen=True, slots=True)
class Budget:
    """Sizes for the messages alone, in the unit of `Block.tokens`."""

    target: int
    """What a relief aims at."""
    limit: int
    """What fits. Pinned results are cut only to get under this."""
    max_bytes: int | None = None
    """A limit on the blocks' text, media included, where the provider has one."""
    ratio: float = 1.0
    """The provider's tokens for each of these, for the figures in warnings."""
    max_images: int | None = None
    """A limit on the number of images, where the provider has one. The oldest go first, and the newest never."""
    max_messages: int | None = None
    """A limit on the number of messages, where the provider has one."""
    max_string: int | None = None
    """A limit on the characters of one string, where the provider has one. No result stays longer."""
    keep_pins: bool = False
    """Use no last resort, and leave a person's media alone, even if the plan is then over the limit."""
    room: int | None = None
    """The most that older text keeps beyond all that must stay, even if the plan then ends below the target."""
    useful: int | None = None
    """If what must stay is larger than this, no plan is made."""


@dataclass(frozen=True, slots=True)
class Options:
    salt: bytes = b""
    """Makes marker ids unguessable. The same salt and original give the same id."""
    pins: tuple[str, ...] = ()
    """Globs of further tools whose results stay whole."""
    recall_tool: str | None = None
    """The name under which this agent can call the recall tool, if it can."""
    recall_command: str | None = None
    """A shell command that recalls. Markers name it if there is no recall tool and the agent has used a shell."""
    has_tools: bool = True
    """Whether the request offers tools. A model that has none, and has taken no action, is told to look nothing up."""
    instructions: str = ""
    """System text that stands outside the messages. It may show that the model writes its actions as text."""
    output_patterns: tuple[str, ...] = ()
    """Regular expressions. A user's message that follows the model's turn and opens with one is a tool's output."""


@dataclass(frozen=True, slots=True)
class Cut:
    """A result or medium whose place `text` takes."""

    at: Address
    text: str
    id: str
    reason: str
    tool: str
    tokens_before: int
    tokens_after: int
    kept: tuple[tuple[int, int, int], ...] | None = None
    """Runs `(start, end, at)`: these characters of the unwrapped original stand in `text` at `at`. Not in version 1."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    """The text that a block of a fold is sent with."""

    at: Address
    text: str
    alone: bool = False
    """Whether this text is all that is left of a model's turn, without its thinking and its calls."""


@dataclass(frozen=True, slots=True)
class Fold:
    """Whole steps, `messages[start:end]`, of which only the blocks in `keep` are sent, in their own roles and order.

    Both bounds are the first message of a model's turn, except that a last resort may fold up to the history's end.
    One fold may begin where another ends. No turn is invented: the index of the steps is one of the `rewrites`, in the
    result of a call that is kept to carry it. If no call can, `note` says what is gone, and quotes no output.

    In version 1 `rewrites` is None, and `note` is a turn in the user's role that comes before the blocks in `keep`.
    """

    start: int
    end: int
    note: str
    """It is added to the message before the fold."""
    keep: tuple[Address, ...] = ()
    ids: tuple[str, ...] = ()
    """The chapters that hold these steps."""
    tokens_before: int = 0
    tokens_after: int = 0
    rewrites: tuple[Rewrite, ...] | None = None
    """The blocks in `keep` whose text changes."""
    quoted: tuple[tuple[int, int, int, int, int], ...] = ()
    """Runs `(step, section, start, end, offset)`: `text[start:end]` stands at this offset of that section's block."""
    whole: tuple[tuple[int, int], ...] = ()
    """The blocks that are sent unchanged, each as its step and the number of its section in the step's chapter."""

    @property
    def text(self) -> str:
        """All that Reefline wrote or shortened in the place of these steps."""
        return "".join(f"{text}\n\n" for text in (self.note, *(each.text for each in self.rewrites or ())) if text)


@dataclass(frozen=True, slots=True)
class Plan:
    """Edits to a history, with their final text. Both lists are in order, and no cut lies inside a fold.

    Users' stores hold these classes by field name: add fields with defaults, and rename none.
    """

    cuts: tuple[Cut, ...] = ()
    folds: tuple[Fold, ...] = ()
    evidence_reach: int | None = None
    """How many messages, from the first, hold the evidence for all that the plan states. Not in version 1."""
    step_starts: tuple[int, ...] = ()
    """The first message of step 1, 2 and so on, up to the last folded step."""
    uncited: tuple[int, ...] = ()
    """The messages that lose their citations, since those name documents by a position that the plan has changed."""

    @property
    def reach(self) -> int:
        """How many messages come up to the last edit."""
        edited = (*(cut.at.message for cut in self.cuts[-1:]), *self.uncited[-1:])
        return max([0, *(number + 1 for number in edited), *(fold.end for fold in self.folds[-1:])])

    def folded(self) -> set[int]:
        """The numbers of the messages in its folds."""
        return set[int]().union(*(range(fold.start, fold.end) for fold in self.folds))

    @property
    def saved(self) -> int:
        edits: tuple[Cut | Fold, ...] = (*self.cuts, *self.folds)
        return sum(edit.tokens_before - edit.tokens_after for edit in edits)


@dataclass(frozen=True, slots=True)
class Original:
    """Something that a marker's id stands for. Its title and text are made only if the archive lacks it."""

    id: str
    kind: Literal["result", "media", "chapter"]
    make_title: Callable[[], str]
    render: Callable[[], str]

    @property
    def title(self) -> str:
        return self.make_title()


@dataclass(frozen=True, slots=True)
class Rung:
    """One rung of the ladder: what it saved, and why it went no further."""

    name: str
    saved: int
    stopped: str


@dataclass(frozen=True, slots=True)
class Relief:
    plan: Plan
    originals: tuple[Original, ...]
    """Everything that can be reached from the plan's markers, through chapters too."""
    tokens: int
    """The planner's estimate of the messages under the plan."""
    steps: tuple[Rung, ...] = ()
    warnings: tuple[str, ...] = ()
    is_useless: bool = False
    """Then the plan is empty, and `tokens` is the least that any could leave."""


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    tokens: int


@dataclass(frozen=True, slots=True)
class Makeup:
    """Where the tokens of a shortened history are."""

    system: int
    user: int
    pinned: int
    other: int
    largest: tuple[Item, ...]


@dataclass(frozen=True, slots=True)
class Regret:
    """A sign that a cut was wrong: the agent repeated the call, or recalled the original."""

    kind: Literal["repeated", "recalled"]
    reason: str


@dataclass(frozen=True, slots=True)
class Brief:
    """What a new conversation needs in order to go on from this one."""

    opening: str
    index: str
    request: str
    originals: tuple[Original, ...]
