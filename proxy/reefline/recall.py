"""Getting an original back: whole, by lines or by search, and for agents in pages that fit a small window."""

import asyncio
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from reefline.errors import ReeflineError
from reefline.store import Archived, Store
from reefline.store.archive import pack, unpack
from reefline_rules.analysis.wrapping import unwrap
from reefline_rules.render.markers import MARKER_ID

PAGE_BYTES = 8000
AROUND = 200  # characters of a long line shown on each side of a match
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TYPE_KEYS = ("media_type", "mimeType", "mime_type", "format")
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,")
_ID = re.compile(r"\W*(?:reef:)?([0-9a-f]+)\W*")
_LINES = re.compile(r"\s*(\d{1,12})\s*(?:([-–:,])\s*(\d{1,12})?)?\s*")

# Every request of the agent carries the tool's definition, so it is short.
TOOL_DESCRIPTION = "Get back text that Reefline shortened or folded in this conversation, by the reef: id in its note."
TOOL_PARAMETERS: dict[str, Any] = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "lines": {"type": "string", "description": "A range, such as 40-80"},
        "search": {"type": "string", "description": "Plain words to find; covers all that a chapter cites"},
        "page": {"type": "integer"},
    },
    "required": ["id"],
}


class RecallError(ReeflineError):
    """The id is unknown, or the request makes no sense. The message suits an agent as well as a person."""


class Wanted(Struct, frozen=True):
    id: str
    lines: str = ""
    search: str = ""
    page: int | None = None
    """None gives everything, with no note around it."""


class Answer(Struct, omit_defaults=True):
    id: str
    kind: str
    title: str
    text: str
    image: str = ""  # in base64
    image_type: str = ""


def wanted_by_agent(arguments: Mapping[str, Any]) -> Wanted:
    """Read the tool's arguments. Models fill unused fields with null, "" or 0, and mix up numbers and strings."""
    given = {name: str(value) if name != "page" else value for name, value in arguments.items() if value}
    try:
        return msgspec.convert({"page": 1} | given, Wanted, strict=False)
    except msgspec.ValidationError as error:
        raise RecallError(str(error)) from None


async def recall(store: Store, wanted: Wanted, caller: str | None = None) -> Answer:
    """`caller` limits the answer to that caller's originals."""

    async def fetch(id: str) -> Archived | None:
        found = await store.archive.original(id)
        return found if found and caller in (None, found.caller) else None

    id = _ID.fullmatch(wanted.id.lower())
    if not (original := id and await fetch(f"reef:{id[1]}")):
        raise RecallError(
            f"Reefline holds nothing under the id {wanted.id[:80]!r}. Ids are 'reef:' and hex digits, as in its notes. "
            "If this one is copied rightly, its text is gone: do not retry, and get it from its source instead."
        )
    if wanted.page is not None and wanted.page < 1:
        raise RecallError("page must be 1 or more")
    reached, seen = [original], {original.id}
    for each in reached if wanted.search.strip() and not wanted.lines else ():  # it grows as chapters name others
        for cited in MARKER_ID.findall(each.text) if each.kind == "chapter" else ():
            if cited not in seen:
                seen.add(cited)
                if (found := await fetch(cited)) and found.kind != "media":
                    reached.append(found)
    return await asyncio.to_thread(_answer, reached, wanted)


def _answer(reached: Sequence[Archived], wanted: Wanted) -> Answer:
    if wanted.lines or wanted.page or wanted.search.strip():  # by the real lines, as excerpts count them
        reached = [each._replace(text=unwrap(each.text)) if each.kind == "result" else each for each in reached]
    original = reached[0]
    answer = Answer(original.id, original.kind, original.title, "")
    if original.kind == "media" and wanted.page and (embedded := _embedded(json.loads(original.text))):
        if embedded[0] in IMAGE_TYPES:
            answer.text, (answer.image_type, answer.image) = f"[{original.id}: an image]", embedded
        else:
            answer.text = (
                f"[{original.id} is a file ({embedded[0][:80]}) that this tool cannot show. "
                "Do not retry: open it from its source, or ask the user for it.]"
            )
        return answer
    first, text = _line_range(original.text, wanted.lines) if wanted.lines else (1, original.text)
    if wanted.search.strip():
        answer.text = _search([original._replace(text=text), *reached[1:]], first, wanted)
    else:
        answer.text = _read(original, text, first, wanted.page) if wanted.page else text
    return answer


def _embedded(value: Any) -> tuple[str, str] | None:
    """The type and base64 data inside a media part, in any dialect's shape."""
    if isinstance(value, str):
        return (url[1], value[url.end() :]) if (url := _DATA_URL.match(value)) else None
    if not isinstance(value, dict) or value.get("type") == "text":
        return None
    if isinstance(value.get("data"), str) and (kind := next(filter(None, map(value.get, _TYPE_KEYS)), None)):
        return str(kind), value["data"].replace("-", "+").replace("_", "/")  # Gemini's SDK sends URL-safe base64
    return next(filter(None, map(_embedded, value.values())), None)


def _count_lines(text: str) -> int:
    return text.count("\n") + (not text.endswith("\n"))


def _line_range(text: str, lines: str) -> tuple[int, str]:
    count, bounds = _count_lines(text), _LINES.fullmatch(lines)
    first = max(int(bounds[1]), 1) if bounds else 0
    last = int(bounds[3] or (count if bounds[2] else first)) if bounds else 0
    if not 1 <= first <= min(last, count):
        raise RecallError(f"lines must be a line or a range, such as 7 or 40-80, within 1-{count}")
    parts = text.split("\n")
    return first, "\n".join(parts[first - 1 : last]) + ("\n" if last < len(parts) else "")


def _pages(data: bytes) -> Iterator[tuple[int, int]]:
    """Where pages start and end: after a line if one ends in the page's second half, else between characters."""
    start = 0
    while len(data) - start > PAGE_BYTES:
        end = data.rfind(b"\n", start + PAGE_BYTES // 2, start + PAGE_BYTES) + 1 or start + PAGE_BYTES
        while data[end] & 0xC0 == 0x80:
            end -= 1
        yield start, end
        start = end
    yield start, len(data)


def _read(original: Archived, text: str, first: int, page: int) -> str:
    data = pack(text)
    pages = list(_pages(data))
    if page > len(pages):
        raise RecallError(f"there is no page {page}: the last is {len(pages)}")
    start, end = pages[page - 1]
    body = unpack(data[start:end])
    first += data.count(b"\n", 0, start)
    note = f"{original.id}, lines {first}-{first + _count_lines(body) - 1} of {_count_lines(original.text)}"
    if len(pages) > 1:
        note += f", page {page} of {len(pages)}"
    if page < len(pages):
        note += f". For more, ask for page {page + 1}, for lines, or search"
    return f"[{note}]\n{body}"


def _search(reached: Sequence[Archived], first: int, wanted: Wanted) -> str:
    """Look for the phrase, and failing that for lines that hold all its words."""
    words = wanted.search.split()
    for terms in dict.fromkeys([(r"\s+".join(map(re.escape, words)),), tuple(map(re.escape, words))]):
        patterns = [re.compile(term, re.IGNORECASE) for term in terms]
        pages = _match_pages(reached, first, patterns, PAGE_BYTES if wanted.page else float("inf"))
        if found := list(islice(pages, min(wanted.page or 1, 10**6) + 1)):
            break
    else:
        within = f"{reached[0].id} or the {len(reached) - 1} texts it cites" if reached[1:] else reached[0].id
        return f"[No match for {wanted.search[:80]!r} in {within}. The search is for plain words; try fewer.]\n"
    page = wanted.page or 1
    if page > len(found):
        raise RecallError(f"there is no page {page}: the last is {len(found)}")
    more = f"[More matches: ask for page {page + 1}, or narrow the search.]\n" if len(found) > page else ""
    return found[page - 1] + more


def _match_pages(
    reached: Sequence[Archived], first: int, patterns: Sequence[re.Pattern[str]], limit: float
) -> Iterator[str]:
    parts: list[str] = []
    size = 0
    for original in reached:
        heading = f"[In {original.id}: {' '.join(original.title.split())[:100]}]\n"
        headed = False
        for match in _matches(original.text, first, patterns):
            if parts and size + len(pack(heading + match)) > limit:
                yield "".join(parts)
                parts, size, headed = [], 0, False
            parts.append(match if headed else heading + match)
            size, headed = size + len(pack(parts[-1])), True
    if parts:
        yield "".join(parts)


def _matches(text: str, first: int, patterns: Sequence[re.Pattern[str]]) -> Iterator[str]:
    """Each match with its line's number. A long line is clipped around the match, and may give several."""
    number, counted, position = first, 0, 0
    while position < len(text) and (found := patterns[0].search(text, position)):
        number += text.count("\n", counted, found.start())
        counted = found.start()
        low, high = max(counted - AROUND, 0), min(found.end(), counted + AROUND) + AROUND
        start = text.rfind("\n", low, counted) + 1 or low
        end = stop if (stop := text.find("\n", found.end(), high)) >= 0 else high
        line = text[start:end]
        if all(pattern.search(line) for pattern in patterns[1:]):
            before = "…" if start and text[start - 1] != "\n" else ""
            after = "…" if text[end : end + 1] not in ("", "\n") else ""
            yield f"{number}: {before}{line}{after}\n"
            # A match close to where the line was clipped is shown again, with what follows it.
            position = max(end - AROUND // 2 - len(found[0]), found.end()) if after else end
        else:
            position = found.end()
