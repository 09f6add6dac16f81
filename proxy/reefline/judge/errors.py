"""How a question can go wrong. Messages reach the journal, so they never quote a server's reply."""

from reefline.errors import ReeflineError


class JudgeError(ReeflineError):
    """One question got no usable answer. The next may."""


class Unavailable(JudgeError):
    """No question will be answered for now."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TooLong(JudgeError):
    """The model cannot read all of the evidence."""


class Capped(JudgeError):
    """Today's calls are used up."""
