"""Keeps conversation text from acting on a terminal."""

import re

_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, direction overrides and lone surrogates. Tabs and newlines stay."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
