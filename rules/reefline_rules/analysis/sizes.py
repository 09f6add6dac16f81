"""How many tokens a piece of text takes, without a tokenizer, and other plain measures of text."""

import string

_SLICE = 1 << 18  # so that no single call keeps other threads waiting
_CLASSES = {
    b"a": string.ascii_lowercase.encode(),
    b"A": string.ascii_uppercase.encode(),
    b"0": string.digits.encode(),
    b" ": b" \t\r",
    b"n": b"\n",
    b"c": bytes(range(0x80, 0xC0)),  # the rest of a character that takes several bytes
    b"u": bytes(range(0xC0, 0xE0)),
    b"U": bytes(range(0xE0, 0x100)),
}
_TABLE = b"".join(next((c for c, members in _CLASSES.items() if byte in members), b".") for byte in range(256))

# Tokens of o200k for each run of character classes, by least squares on passages of agents' transcripts.
_TOKENS = {
    b"a": 0.115,
    b"0": 0.42,
    b".": 1.05,
    b"n": 0.475,
    b"u": 0.23,
    b"U": 0.57,
    b" a": 0.36,
    b" A": 1.16,
    b".A": 0.48,
    b" 0": 1.28,
    b"  0": 1.31,
    b"0a": 1.9,
    b"..": -0.47,
    b"...": -0.75,
}


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def slices(text: str) -> list[str]:
    return [text[start : start + _SLICE] for start in range(0, len(text), _SLICE)]


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else sum(len(utf8(part)) for part in slices(text))


def estimate(text: str) -> float:
    """Good for shares of a block, whose true size is known, and for Reefline's own wording."""
    if len(text) > _SLICE:
        return sum(map(estimate, slices(text)))
    classes = utf8(text).translate(_TABLE)
    return max(len(text) / 64, sum([classes.count(run) * tokens for run, tokens in _TOKENS.items()]))


def clip(text: str, most: int) -> str:
    """The start of a text on one line, for a label."""
    line = " ".join(text[: most * 4].split())
    return line if len(line) <= most and len(text) <= most * 4 else line[: most - 1] + "…"
