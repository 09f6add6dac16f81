"""Windows by a model's name, for servers that don't say."""

import asyncio
import re
import sys
from pathlib import Path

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


def listed(model: str) -> Window | None:
    """Look in Reefline's own table. A gateway's prefix, as in `anthropic/` or `us.anthropic.`, makes no difference."""
    return next((window for pattern, window in _PATTERNS if pattern.search(model.lower())), None)


async def priced(base: str, model: str) -> Window | None:
    """Look in genai-prices. It takes 75 MB once imported, so a short-lived process reads it."""
    script = Path(__file__).with_name("genai_lookup.py")
    pipe, quiet = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", script, stdin=pipe, stdout=pipe, stderr=quiet
        )
    except OSError:
        return None
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            answer, _ = await child.communicate(f"{base}\n{model}".encode(errors="replace"))
    except TimeoutError:
        return None
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    return Window(int(answer), "catalogue") if answer.strip().isdigit() else None
