"""List prices from the genai-prices catalogue, which is loaded only when a bill is priced."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from reefline.store.counters import BANDS, Tally

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

ACCOUNTS = ("with", "without", "broken")
# Each kind of token in a bill, and the catalogue's name for its price. One with no price of its own is plain input.
PRICE_KEYS = {
    "fresh": "input_mtok",
    "cached": "cache_read_mtok",
    "written": "cache_write_mtok",
    "output": "output_mtok",
}


def price(tally: Tally, route: str, model: str, time: float) -> dict[str, float] | None:
    """Dollars for each account of a tally, at that day's prices. None if the catalogue has no price for the model."""
    if not (rates := _rates(route, model, int(time // 86_400))):
        return None
    dollars = dict.fromkeys(ACCOUNTS, 0.0)
    for name, tokens in tally.items():
        account, _, item = name.partition(":")
        if account in dollars:
            dollars[account] += tokens * rates[item]
    return dollars


@lru_cache(maxsize=4096)
def _rates(route: str, model: str, day: int) -> dict[str, float]:
    """Dollars a token, by `band:kind`. Prices that vary with the hour are taken at noon UTC."""
    from genai_prices.types import TieredPrices

    found = _find(route, model)
    prices = vars(found.get_prices(datetime.fromtimestamp((day + 0.5) * 86_400, UTC))) if found else {}
    rates = {}
    for kind, key in PRICE_KEYS.items() if prices.get("input_mtok") is not None else ():
        listed = prices["input_mtok"] if prices.get(key) is None else prices[key]
        for band, above in enumerate((0, *BANDS)):
            rate = listed
            if isinstance(listed, TieredPrices):  # past a tier's start, every token of the request has its price
                rate = [listed.base, *(tier.price for tier in listed.tiers if tier.start <= above)][-1]
            rates[f"{band}:{kind}"] = float(rate) / 1e6
    return rates


@lru_cache(maxsize=1024)
def _find(route: str, model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    # A route may be named after its provider. Gateways put the maker before the name.
    for provider, name in ((route, model), (None, model), ("openrouter", model), (None, model.rpartition("/")[2])):
        try:
            return get_snapshot().find_provider_model(name, None, provider, None)[1]
        except LookupError:
            continue
    return None
