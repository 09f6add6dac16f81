"""How long providers keep a prompt cache."""

import re

from reefline.wire.body import RequestBody

_HOUR = 3600
SHORTEST_S = 300
# A model, and the longest that its cache can last unless the request says otherwise. Other caches may never expire.
_LIFETIMES = ((re.compile(r"claude"), SHORTEST_S), (re.compile(r"gpt-|\bo[134]\b|gemini"), 24 * _HOUR))
_ASKED = re.compile(rb'"(?:ttl|prompt_cache_retention)"\s*:\s*"(\d{1,3})h"')


def has_expired(model: str, body: RequestBody, idle_s: float) -> bool:
    """Whether the cache is surely gone."""
    lifetime = next((seconds for pattern, seconds in _LIFETIMES if pattern.search(model)), None)
    if lifetime is None or idle_s <= SHORTEST_S:
        return False
    if body.value("prompt_cache_retention") in ("in_memory", "in-memory"):
        lifetime = _HOUR
    return idle_s > lifetime and all(idle_s > int(hours) * _HOUR for hours in _ASKED.findall(body.data))
