"""How long providers keep a prompt cache."""

import re

from reefline.wire.body import RequestBody

_HOUR = 3600
# A model, and its cache's longest life in seconds unless the request asks for more. Other caches may never expire.
_LIFETIMES = (
    (re.compile(r"claude"), 300),
    (re.compile(r"gpt-(5\.[6-9]|[6-9])"), 1800),
    (re.compile(r"gpt-[45]|\bo[134]\b|gemini"), _HOUR),
)
_ASKED = re.compile(rb'"(?:ttl|prompt_cache_retention)"\s*:\s*"(\d{1,3})h"')


def has_expired(model: str, history: RequestBody, idle_s: float) -> bool:
    lifetime = next((seconds for pattern, seconds in _LIFETIMES if pattern.search(model)), None)
    if lifetime is None or idle_s <= lifetime:
        return False
    return all(idle_s > int(hours) * _HOUR for hours in _ASKED.findall(history.data))
