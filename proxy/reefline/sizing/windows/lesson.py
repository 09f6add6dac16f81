"""What refusals teach about a window, and for how long it is believed. No I/O."""

from msgspec import Struct
from msgspec.structs import replace

from reefline.sizing.windows.window import Window
from reefline.wire.overflow import Overflow

NAMED_S = 24 * 3600
INFERRED_S = 3600
DOUBTED_S = 300  # the server has taken more before: Gemini, for one, names a wrong window now and then
STEP = 0.75  # of a refused size, where nothing nearer is known to fit
SMALLEST = 1024
COUNTING_ERROR = 1.05


class Lesson(Struct, frozen=True):
    """Stored under a name that carries the format's version."""

    window: Window | None = None
    until: float = 0.0
    output: int = 0  # what the refused request reserved
    refused: int = 0  # its input
    max_bytes: int | None = None
    bytes_until: float = 0.0

    def over(self, base: Window | None, now: float) -> Window | None:
        """The window that holds, given the one from other sources."""
        window = base
        if (learned := self.window) and (size := learned.size) and now < self.until:
            if base and learned.reserves == "some":
                learned = replace(learned, reserves=base.reserves)
            if not (base and base.size):
                window = learned
            elif (learned.usable(self.output) or 0) < (base.usable(self.output) or 0):
                window = replace(learned, size=min(size, base.size))
            elif not base.sure and learned.source == "learned":
                window = learned
        if self.max_bytes and now < self.bytes_until:
            return replace(window or Window(None, "learned"), max_bytes=self.max_bytes)
        return window

    def after_bytes(self, overflow: Overflow, sent: int, now: float) -> "Lesson":
        if overflow.max_bytes and SMALLEST <= overflow.max_bytes < sent:
            return replace(self, max_bytes=overflow.max_bytes, bytes_until=now + NAMED_S)
        return replace(self, max_bytes=max(int(sent * STEP), SMALLEST), bytes_until=now + INFERRED_S)

    def after_tokens(self, overflow: Overflow, sent: int, output: int, fitted: int, now: float) -> "Lesson":
        """`fitted` is the largest input that the server has accepted."""
        refused = overflow.input_tokens or sent
        if size := overflow.window:
            # A refusal that names no reservation doesn't show that the server ignores it, if the input alone is over.
            window = Window(size, "learned", "all" if overflow.output_tokens else "some")
            lifetime = DOUBTED_S if fitted > size * COUNTING_ERROR else NAMED_S
        else:
            doubted = fitted >= refused
            window = Window(max(0 if doubted else fitted, int(refused * STEP), SMALLEST), "inferred", "none")
            lifetime = DOUBTED_S if doubted else INFERRED_S
        return replace(self, window=window, until=now + lifetime, output=output, refused=refused)

    def after_giving_up(self) -> "Lesson":
        """No smaller request got through either, so size may never have been the cause. What was named stays."""
        return Lesson() if self.window and self.window.source == "inferred" else replace(self, max_bytes=None)

    def after_success(self, tokens: int) -> "Lesson":
        """This very lesson, unless an accepted input of that size changes it."""
        window = self.window
        if not (window and window.size) or tokens <= window.size:
            return self
        if window.source == "inferred" and tokens < self.refused:
            return replace(self, window=replace(window, size=tokens))
        return replace(self, window=None, until=0.0) if tokens > window.size * COUNTING_ERROR else self
