"""Windows by a model's name, for servers that don't say."""

import asyncio
import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache

from reefline.sizing.windows.window import Reserves, Window

# The first match counts. Where a provider caps the input, this is the cap: genai-prices has only the total.
_MODELS: tuple[tuple[str, int, Reserves], ...] = (
    (r"claude-(opus|sonnet)-(4[.-][6-9]|5)|claude-(fable|mythos|haiku)-5", 1_000_000, "none"),
    (r"claude-(opus|sonnet|haiku)-4[.-]5", 200_000, "none"),
    (r"claude-((opus|sonnet)-4|3)", 200_000, "all"),
    (r"gpt-5(\.\d)?-chat", 128_000, "some"),
    (r"gpt-5\.\d-codex-spark", 128_000, "some"),
    (r"gpt-5\.4-(mini|nano)|gpt-5(\.[123])?(?!\.)", 272_000, "none"),
    (r"gpt-5\.[456]|gpt-6(\.[0-3])?(?!\.)", 922_000, "none"),
    (r"gpt-4\.1", 1_047_576, "all"),
    (r"gpt-4o(-mini)?(-\d{4}-\d\d-\d\d)?$", 128_000, "all"),
    (r"gemini-(2\.5|3(\.\d)?|4(\.\d)?)-(pro|flash)(?!.*(image|tts|audio|live))", 1_048_576, "none"),
    (r"deepseek-(flash|v4-(pro|flash))", 1_000_000, "all"),
)
_PATTERNS = [
    (re.compile(rf"(?:^|[/.])(?:{name})(?!\d)"), Window(size, "catalogue", how)) for name, size, how in _MODELS
]
_TIMEOUT_S = 30


@lru_cache(maxsize=512)
def listed(model: str) -> Window | None:
    """Look in Reefline's own table. A gateway's prefix, as in `anthropic/` or `us.anthropic.`, makes no difference."""
    return next((window for pattern, window in _PATTERNS if pattern.search(model.lower())), None)


class Listing(NamedTuple):
    window: Window | None = None
    priced: bool = False


class PriceList:
    """Looks in genai-prices. It takes 75 MB once imported, so a short-lived process reads it, once for each model."""

    def __init__(self) -> None:
        self._answers = LRUCache[tuple[str, str], asyncio.Task[Listing]](512)
        self._one_at_a_time = asyncio.Lock()

    def look_up(self, base: str, model: str) -> asyncio.Future[Listing]:
        if (base, model) not in self._answers:
            self._answers[base, model] = asyncio.create_task(self._read(base, model))
        return asyncio.shield(self._answers[base, model])

    def tasks(self) -> list[asyncio.Task[Any]]:
        return list(self._answers.values())

    async def _read(self, base: str, model: str) -> Listing:
        async with self._one_at_a_time:
            size, _, priced = (await _run_lookup(base, model)).strip().partition(b" ")
        return Listing(Window(int(size), "catalogue") if size.isdigit() else None, priced == b"True")


async def _run_lookup(base: str, model: str) -> bytes:
    script = Path(__file__).with_name("genai_lookup.py")
    pipe, quiet = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", script, stdin=pipe, stdout=pipe, stderr=quiet
        )
    except OSError:
        return b""
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            answer, _ = await child.communicate(f"{base}\n{model}".encode(errors="replace"))
    except TimeoutError:
        return b""
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    return answer
