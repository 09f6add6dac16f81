"""What an image or document costs, by each model family's own rule.

A `Medium` holds what can be read from the request alone, so it is cached with its message. A `MediaRule` turns that
into one family's tokens.
"""

import binascii
import logging
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BytesIO
from typing import Any, Literal, NamedTuple

# Guesses for what cannot be measured, such as a file that is given by its URL.
_IMAGE_TOKENS, _OTHER_TOKENS = 1200, 3000
_BYTES_PER_TOKEN = 4
_MOST_PAGES = 10_000
_HEADER_CHARACTERS = (2048, 1 << 19)  # a photo's size may come after its thumbnail and colour profile
_LABELS = ("type", "media_type", "mimeType", "mime_type", "format")
_DETAILS = ("detail", "level")
_TEXT_FORMATS = re.compile(r"\btext/|application/(json|xml)|\b(txt|md|csv|html)\b")
_BASE64 = re.compile(r"(data:[^,]{0,100},)?(?=[\w+/-]{16})(?!file[-_])")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Medium(NamedTuple):
    kind: Literal["image", "pdf", "text", "other"]
    width: int = 0
    height: int = 0
    pages: int = 0
    size: int = 0
    """The bytes of an encoded text file. Like the figures above, it is 0 if unknown."""
    detail: str = ""


class MediaTokens(NamedTuple):
    tokens: int
    """In the provider's own tokens."""
    exact: bool
    """Whether the provider's published rule gave this figure. Otherwise it is a guess."""


@dataclass(frozen=True)
class MediaRule:
    name: str
    image: Callable[[Medium], MediaTokens]
    page_tokens: int

    def count(self, medium: Medium) -> MediaTokens:
        if medium.kind == "image":
            return self.image(medium)
        return MediaTokens(medium.pages * self.page_tokens or medium.size // _BYTES_PER_TOKEN or _OTHER_TOKENS, False)


def measure(part: Any) -> Medium:
    """Reads a content part of any dialect. Only the start of an image is decoded."""
    strings = list(_strings(part))
    payload = max((value for _, value in strings), key=len, default="")
    encoded = _BASE64.match(payload)
    labels = " ".join([*(value for name, value in strings if name in _LABELS), (encoded and encoded[0]) or ""])
    detail = next((value.lower().rpartition("resolution_")[2] for name, value in strings if name in _DETAILS), "")
    if encoded:
        start = encoded.end()
        if payload.startswith("JVBER", start):
            return Medium("pdf", pages=_pages(_decoded(payload[start:])))
        if _TEXT_FORMATS.search(labels):
            return Medium("text", size=(len(payload) - start) * 3 // 4)
        import imagesize

        for length in _HEADER_CHARACTERS:
            width, height = imagesize.get(BytesIO(_decoded(payload[start : start + length])))
            if 0 < width < 1 << 20 and 0 < height < 1 << 20:
                return Medium("image", math.ceil(width), math.ceil(height), detail=detail)
            if not payload.startswith(("/9j/", "_9j_"), start):  # only a JPEG's header is long
                break
    is_image = (isinstance(part, dict) and "image" in part) or "image" in labels or "screenshot" in labels
    return Medium("image" if is_image else "other", detail=detail)


def _strings(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict) and depth < 3:
        for key, child in value.items():
            if "ignature" not in key:
                yield from _strings(child, key, depth + 1)


def _decoded(encoded: str) -> bytes:
    try:  # Google's SDK writes the URL-safe alphabet, and surplus padding is ignored
        return binascii.a2b_base64(encoded.encode().translate(_URL_SAFE) + b"==")
    except ValueError:
        return b""


def _pages(pdf: bytes) -> int:
    if not re.search(rb"startxref\s+\d+\s+%%EOF", pdf[-2048:]):  # the library would search all of it, line by line
        return 0
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings quote the document
    try:
        root: Any = pypdf.PdfReader(BytesIO(pdf), strict=True).root_object  # repairing one takes long
        pages = int(root["/Pages"]["/Count"])
    except Exception:  # a damaged file can raise nearly anything
        return 0
    return pages if 0 < pages <= _MOST_PAGES else 0


def _patches(medium: Medium, patch: int, most: int, longest_edge: int) -> int:
    """How many squares cover an image once it has been scaled down to fit both limits."""
    long, short = max(medium.width, medium.height), min(medium.width, medium.height)
    edge = min(long, longest_edge)
    while (count := math.ceil(edge / patch) * math.ceil(max(round(short * edge / long), 1) / patch)) > most:
        edge -= 1
    return count


def _claude(most: int, longest_edge: int, medium: Medium) -> MediaTokens:
    if not medium.width:
        return MediaTokens(_IMAGE_TOKENS, False)
    return MediaTokens(_patches(medium, 28, most, longest_edge), True)


def _gpt_patches(default_detail: str, medium: Medium) -> MediaTokens:
    detail = medium.detail if medium.detail in _GPT_BUDGETS else default_detail
    most, longest_edge = _GPT_BUDGETS[detail]
    if not medium.width:
        return MediaTokens(min(math.ceil(most * 1.2), _IMAGE_TOKENS), False)
    patches = _patches(medium, 32, most, longest_edge)
    # What `low` and `auto` stand for differs among these models, which matters only once an image is scaled down.
    whole = patches == math.ceil(medium.width / 32) * math.ceil(medium.height / 32) <= _GPT_BUDGETS["high"][0]
    return MediaTokens(math.ceil(patches * 6 / 5), whole or medium.detail in ("high", "original"))


def _gpt_tiles(base: int, per_tile: int, medium: Medium) -> MediaTokens:
    if medium.detail == "low":
        return MediaTokens(base, True)
    if not medium.width:
        return MediaTokens(base + 4 * per_tile, False)
    long, short = max(medium.width, medium.height), min(medium.width, medium.height)
    scale = min(1, 2048 / long, 768 / short)
    tiles = math.ceil(max(int(long * scale), 1) / 512) * math.ceil(max(int(short * scale), 1) / 512)
    return MediaTokens(base + tiles * per_tile, True)


def _gemini(default: int, medium: Medium) -> MediaTokens:
    """A setting of the whole request can change the default."""
    return MediaTokens(_GEMINI_LEVELS.get(medium.detail, default), medium.detail in _GEMINI_LEVELS)


def _unknown(medium: Medium) -> MediaTokens:
    """Most open models take a token for each square of about 28 pixels, up to a limit of their own."""
    most = _GPT_BUDGETS["low"][0] if medium.detail == "low" else _IMAGE_TOKENS
    return MediaTokens(_patches(medium, 28, most, 2048) if medium.width else most, False)


_GPT_BUDGETS = {"low": (256, 512), "high": (2500, 2048), "original": (10_000, 6000)}  # patches, and the longest edge
_GEMINI_LEVELS = {"low": 280, "medium": 560, "high": 1120, "ultra_high": 2240}
UNKNOWN_MODEL = MediaRule("unknown", _unknown, 1500)
# The first pattern that a model's name holds gives its rule. A PDF's page is text and picture, but for Gemini.
_RULES = (
    (r"claude-(3|[a-z]+-4(?![-.][7-9](?!\d)))", MediaRule("claude-4.6", partial(_claude, 1568, 1568), 2300)),
    (r"claude", MediaRule("claude", partial(_claude, 4784, 2576), 2300)),
    (r"gpt-4\.1-(mini|nano)", UNKNOWN_MODEL),
    (r"gpt-4", MediaRule("gpt-4", partial(_gpt_tiles, 85, 170), 1500)),
    (r"gpt-5(\.1)?(?![.\d]|-mini|-nano)", MediaRule("gpt-5", partial(_gpt_tiles, 70, 140), 1500)),
    (r"gpt-5(\.[1-4]|-)", MediaRule("gpt-5.4", partial(_gpt_patches, "high"), 1500)),
    (r"gpt-[5-9]", MediaRule("gpt", partial(_gpt_patches, "original"), 1500)),
    (r"gemini-[12]", MediaRule("gemini-2", lambda medium: MediaTokens(258, False), 258)),
    (r"gemini", MediaRule("gemini", partial(_gemini, 1120), 560)),
)


@lru_cache(maxsize=256)
def rule_for(model: str) -> MediaRule:
    return next((rule for pattern, rule in _RULES if re.search(pattern, model.lower())), UNKNOWN_MODEL)
