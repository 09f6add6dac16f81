"""What refusals and clients' compactions teach, whom it binds, and for how long. No I/O.

A lesson never reaches beyond the upstream, model, key and betas that it came from. A limit that the server named holds
for all their conversations. A guess holds for its own conversation alone, once a smaller request has got through.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from reefline.sizing.windows.window import Reserves, Window, WindowQuery
from reefline.wire.overflow import Overflow

NAMED_S = 24 * 3600
GUESSED_S = 3600
DOUBTED_S = 300  # the server has taken more before: Gemini, for one, names a wrong window now and then
COMPACTION_S = 7 * 24 * 3600
STEP = 0.75  # of a refused size, where nothing nearer is known to fit
SMALLEST = 1024
COUNTING_ERROR = 1.05

Kind = Literal["tokens", "bytes", "images", "messages", "string", "compaction"]


class Lesson(Struct, frozen=True, omit_defaults=True):
    upstream: str
    model: str
    access: str
    kind: Kind
    limit: int
    until: float
    conversation: str = ""
    """Empty if it binds every conversation."""
    corrects: int | None = None
    """The figure that was set, reported or listed at the time. Once that changes, the lesson is out of date."""
    reserves: Reserves = "some"
    refused: int = 0
    agent: str = ""
    """The client that compacted."""

    @property
    def subject(self) -> tuple[str, ...]:
        """A newer lesson on the same subject replaces this one."""
        return self.upstream, self.model, self.access, self.kind, self.conversation, self.agent

    def binds(self, query: WindowQuery) -> bool:
        scope = query.route.base, query.model, query.access
        return (self.upstream, self.model, self.access) == scope and self.conversation in ("", query.conversation)

    def describe(self) -> str:
        what = {
            "tokens": f"a window of {self.limit:,} tokens",
            "string": f"at most {self.limit:,} characters in one text",
            "compaction": f"{self.agent} compacts at {self.limit:,} tokens",
        }.get(self.kind, f"at most {self.limit:,} {self.kind}")
        whose = f"conversation {self.conversation}" if self.conversation else "one key"
        return f"{self.model} at {self.upstream}: {what}, for {whose}"


class Sent(NamedTuple):
    """A refused request, in each unit that a provider may limit."""

    tokens: int
    bytes: int
    images: int
    messages: int
    string: int


def apply(lessons: Iterable[Lesson], base: Window | None) -> Window | None:
    """The window that holds, given the one from other sources."""
    window = base
    for lesson in sorted(lessons, key=lambda lesson: lesson.conversation):
        if lesson.kind == "tokens":
            window = _resized(window, lesson) if lesson.corrects == (base and base.size) else window
        elif lesson.kind != "compaction":
            known = getattr(window, name := f"max_{lesson.kind}", None)
            window = replace(window or Window(None, "learned"), **{name: min(known or lesson.limit, lesson.limit)})
    return window


def _resized(window: Window | None, lesson: Lesson) -> Window:
    window = window or Window(None, "")
    if lesson.reserves != "some" and (not lesson.conversation or lesson.limit < (window.size or lesson.limit + 1)):
        window = replace(window, reserves=lesson.reserves)
    if (
        window.size
        and lesson.limit >= window.size
        and (window.authoritative or lesson.conversation or lesson.limit == window.size)
    ):
        return window
    source = "inferred" if lesson.conversation else "learned"
    return replace(window, size=lesson.limit, source=source, authoritative=window.truncates)


def from_refusal(
    query: WindowQuery, refusal: Overflow, sent: Sent, base: Window | None, accepted: int, now: float
) -> Lesson:
    """`accepted` is the largest input that this key has been served. The lesson is a guess if it has a conversation."""
    kind: Kind = "tokens" if refusal.about in ("output", "unstated") else refusal.about
    named = refusal.window if kind == "tokens" else getattr(refusal, f"max_{kind}")
    size = getattr(sent, kind)
    lesson = Lesson(query.route.base, query.model, query.access, kind, named or 0, now + NAMED_S, refused=size)
    if kind == "tokens":
        lesson = replace(lesson, corrects=base.size if base else None)
    if named and kind == "tokens":
        # A refusal that names no reservation doesn't show that the server ignores it, if the input alone is over.
        until = now + DOUBTED_S if accepted > named * COUNTING_ERROR else lesson.until
        return replace(lesson, until=until, reserves="all" if refusal.output_tokens else "some")
    if named and named < size:
        return lesson
    limit = max(int(size * STEP), 1 if kind in ("images", "messages") else SMALLEST)
    if kind == "tokens" and limit < accepted < size:
        limit = accepted
    lifetime = DOUBTED_S if kind == "tokens" and accepted >= size else GUESSED_S
    return replace(lesson, limit=limit, until=now + lifetime, conversation=query.conversation, reserves="none")


def after_success(lesson: Lesson, tokens: int) -> Lesson | None:
    """What is left of a lesson once an input of that size has been served."""
    if lesson.kind != "tokens" or tokens <= lesson.limit:
        return lesson
    if lesson.conversation and tokens < lesson.refused:
        return replace(lesson, limit=tokens)
    return None if tokens > lesson.limit * COUNTING_ERROR else lesson
