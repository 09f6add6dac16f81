"""One model's window. Tapes and stores hold it by field name."""

from typing import Literal

from msgspec import Struct

Reserves = Literal["none", "some", "all"]


class Window(Struct, frozen=True):
    size: int | None
    """In tokens. None if only a limit on bytes is known."""
    source: str
    """flag, config, upstream:SERVER, catalogue, learned (a refusal named it) or inferred (it named no figure)."""
    reserves: Reserves = "some"
    """How much of the requested output the server counts against `size`; "some" if that is unknown."""
    sure: bool = False
    """The user set it, or the server would truncate silently. Only then may Reefline refuse by itself."""
    max_bytes: int | None = None

    def reserved(self, output: int) -> int:
        """The room to leave for a request's output limit, which is 0 if it names none."""
        if self.size is None or self.reserves == "none":
            return 0
        if self.reserves == "all" and output < self.size:  # no cut makes room for more, so the server must answer that
            return output
        return min(output, self.size // 4)

    def usable(self, output: int) -> int | None:
        """The input size to plan for."""
        return None if self.size is None else self.size - self.reserved(output)

    def ceiling(self, output: int) -> int | None:
        """The input size above which a refusal is certain."""
        return self.usable(output) if self.reserves == "all" and self.reserved(output) == output else self.size
