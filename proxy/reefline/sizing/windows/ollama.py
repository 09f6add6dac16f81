"""Asks Ollama what it would not say by itself, since it cuts an oversize prompt in silence."""

from typing import Any

import aiohttp

from reefline.sizing.windows.discovery import FAILURES, OLLAMA, Discovery
from reefline.sizing.windows.window import WindowQuery


async def loaded_size(discovery: Discovery, query: WindowQuery) -> int | None:
    answer = await discovery.ask(query, [OLLAMA])
    return answer[1].size if answer else None


async def load(discovery: Discovery, query: WindowQuery) -> int | None:
    """Load the model as this request would, and give its window. Another client may have left it at another size."""
    await _generate(discovery, query, {})
    return await loaded_size(discovery, query)


async def count(discovery: Discovery, query: WindowQuery, text: str) -> int | None:
    """A short text's size by the model's own tokenizer. Ollama tells that only for a prompt that it has evaluated."""
    options = {**(query.ollama or {}).get("options", {}), "num_predict": 1}
    answer = await _generate(discovery, query, {"prompt": text, "raw": True, "options": options})
    tokens = answer.get("prompt_eval_count") if isinstance(answer, dict) else None
    return tokens if type(tokens) is int and tokens > 0 else None


async def _generate(discovery: Discovery, query: WindowQuery, fields: dict[str, Any]) -> Any:
    body = {"model": query.model, "stream": False, **(query.ollama or {}), **fields}
    patience = aiohttp.ClientTimeout(total=discovery.settings.upstream_timeout)  # the request itself would wait as long
    try:
        return await discovery.fetch(f"{query.route.root}/api/generate", query, body, patience)
    except FAILURES:
        return None
