"""How both stores hold text, and which originals they let go."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

GRACE_S = 600.0
"""How long an original that was stored or cited is safe, while the plan that cites it is being stored."""


class Holding(NamedTuple):
    used: float
    size: int
    id: str


def pack(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def unpack(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def expendable(
    holdings: Iterable[Holding], cited: Collection[str], now: float, max_age_s: float, max_bytes: int
) -> list[str]:
    """The originals to drop, oldest first. Drop each only if it is still unused since `now - GRACE_S`."""
    ordered = sorted(holdings)
    size, ids = sum(holding.size for holding in ordered), []
    for holding in ordered:
        age = now - holding.used
        if holding.id not in cited and age > GRACE_S and (age > max_age_s or size > max_bytes):
            ids.append(holding.id)
            size -= holding.size
    return ids
