"""Measures the forms that one request could take, in the provider's tokens and against its other limits."""

import re

from msgspec import Struct

from reefline.plans.draft import Draft
from reefline.sizing.pressure import Calibration, Count, Scale
from reefline.sizing.windows import Window
from reefline.sizing.windows.lessons import Sent
from reefline.wire.messages import Counter
from reefline_rules.conversation import Kind
from reefline_rules.policy import Size

_UNANCHORED_ERROR, _NEW_TEXT_ERROR = 0.3, 0.1
_SLICES, _SLICE_BYTES = 32, 48
_ASCII_DIGITS = re.compile(rb"\d")


class Meter(Struct, frozen=True):
    counter: Counter
    calibration: Calibration
    scale: Scale

    async def count(self, draft: Draft) -> Count:
        tally = await draft.tally(self.counter)
        return Count(self.counter.tokenizer.unit, tally.text, draft.size(), tally.media, tally.guessed)

    async def tokens(self, draft: Draft) -> int:
        return self.scale.tokens(await self.count(draft))

    async def size(self, draft: Draft, window: Window | None) -> Size:
        return Size(await self.tokens(draft), *excess(draft, window))

    async def sent(self, draft: Draft) -> Sent:
        return Sent(await self.tokens(draft), *(_MEASURES[kind](draft) for kind in Sent._fields[1:]))

    def guessed(self, count: Count) -> int:
        """The tokens of media that neither a rule nor the provider has confirmed."""
        anchor = self.calibration.anchor
        return round(max(0, count.guessed - (anchor.figure.count.guessed if anchor else 0)) * self.scale.media)

    def text_error(self, received: Count, shortened: Count) -> int:
        """How far the count of a request's text may be too high."""
        if not self.calibration.anchor:
            return round(self.scale.to_provider(shortened.local) * _UNANCHORED_ERROR)
        new = min(max(0, received.local - self.scale.local), shortened.local)
        return round(new * self.scale.ratio * _NEW_TEXT_ERROR)


def _images(draft: Draft) -> int:
    return sum([entry.images for entry in draft.entries()])


def _longest(draft: Draft) -> int:
    return max([entry.longest for entry in draft.entries()], default=0)


def _messages(draft: Draft) -> int:
    return len(draft.entries())


_MEASURES = {"bytes": Draft.size, "images": _images, "messages": _messages, "string": _longest}


def excess(draft: Draft, window: Window | None) -> tuple[str, int]:
    """The first limit besides tokens that a draft is over, and by how much."""
    limited = window and (window.max_bytes or window.max_images or window.max_messages or window.max_string)
    for kind, measure in _MEASURES.items() if limited else ():
        if (limit := getattr(window, f"max_{kind}", None)) and (size := measure(draft)) > limit:
            return kind, size - limit
    return "", 0


def text_from(draft: Draft, start: int) -> bytes:
    """The text of a draft's messages from that index on, and of its preamble if that is 0."""
    body = draft.body
    entries = [*(() if start else body.preamble.values()), *body.entries[max(start, draft.reach) :]]
    texts = (block.text for entry in entries for block in entry.message.blocks if block.kind is not Kind.MEDIA)
    return "\n".join(texts).encode(errors="replace")


def worst_surplus(text: bytes) -> int:
    """How many more tokens than o200k a small vocabulary may take: for digits, other scripts, and in general."""
    plain = len(text.decode().encode("ascii", errors="ignore"))
    return round(0.7 * _ASCII_DIGITS.subn(b"", text)[1] + 0.75 * (len(text) - plain) + 0.1 * plain)


def sample_of(text: bytes) -> str:
    """Short, evenly spaced slices that fit any window."""
    step = max(len(text) // _SLICES, _SLICE_BYTES)
    return "".join(text[at : at + _SLICE_BYTES].decode(errors="ignore") for at in range(0, len(text), step))
