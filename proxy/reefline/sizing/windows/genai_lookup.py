"""A script. It reads an upstream's URL and a model's name, and prints its window and whether it has a price."""

import sys
from contextlib import suppress
from datetime import UTC, datetime


def main() -> None:
    from genai_prices.data_snapshot import get_snapshot

    base, _, model = sys.stdin.buffer.read().decode().partition("\n")
    found = []
    # As this provider serves it, then as its maker does.
    for name, url in ((model, base), (model.rpartition("/")[2], None)):
        with suppress(LookupError):
            found.append(get_snapshot().find_provider_model(name, None, None, url)[1])
    priced = any(getattr(each.get_prices(datetime.now(UTC)), "input_mtok", None) for each in found)
    print(next((each.context_window for each in found if each.context_window), None), priced)


if __name__ == "__main__":
    main()
