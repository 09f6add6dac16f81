"""Recognises a provider's refusal for size, and reads what it is about and its figures.

`envelope` finds an error's texts in a reply, `wordings` says which kind of limit they speak of, and `figures` reads
their numbers.
"""

from typing import NamedTuple

from reefline.wire.overflow import figures
from reefline.wire.overflow.envelope import ErrorTexts, error_texts
from reefline.wire.overflow.wordings import About, cause_of, depends_on_key, plain

__all__ = ["About", "Overflow", "read_overflow", "read_refusal"]


class Overflow(NamedTuple):
    window: int | None = None
    input_tokens: int | None = None
    """Without the reserved output. None if the server gave no count, or only a lower bound."""
    output_tokens: int | None = None
    """Set if the server counted the reserved output against the window."""
    message: str = ""
    max_bytes: int | None = None
    about: About = "tokens"
    """Each `max_` figure belongs to one of these, and is None if the server did not give it."""
    max_images: int | None = None
    """None as well if the limit is on documents or their pages alone."""
    max_messages: int | None = None
    max_string: int | None = None
    """In characters."""
    max_output: int | None = None
    per_key: bool = False
    """The limit comes with the caller's plan, so another key may have another."""


def read_refusal(status: int, body: bytes) -> Overflow | None:
    """The refusal that a reply holds, if it is about any size, or gives no cause at all.

    Under a successful status, `body` is a whole reply or one event, and only an error or a finish reason counts.
    """
    error = error_texts(status, body)
    about = error and cause_of(status, error)
    if not (error and about):
        return None
    return _with_figures(Overflow(message=error.message, about=about, per_key=depends_on_key(status, error)), error)


def read_overflow(status: int, body: bytes) -> Overflow | None:
    """The refusal that a reply holds, if a smaller input would cure it."""
    refusal = read_refusal(status, body)
    return refusal if refusal and refusal.about not in ("output", "unstated") else None


def _with_figures(refusal: Overflow, error: ErrorTexts) -> Overflow | None:
    text = plain(error.said)
    match refusal.about:
        case "tokens":
            window, tokens, output = figures.of_tokens(text)
            about: About = "output" if window and output and output >= window else "tokens"
            return refusal._replace(window=window, input_tokens=tokens, output_tokens=output, about=about)
        case "output":
            window, most = figures.of_output(text)
            return refusal._replace(window=window, max_output=most)
        case "images":
            most = figures.of_items(text, "image|data-uri|图|画像")
            return None if most == 0 else refusal._replace(max_images=most)  # 0: the model takes none
        case "messages":
            return refusal._replace(max_messages=figures.of_items(text) or None)
        case "string":
            return refusal._replace(max_string=figures.of_characters(text))
        case "bytes":
            return refusal._replace(max_bytes=figures.of_bytes(text))
    return refusal
