"""A script: reads an upstream's URL and a model's name, a line each, and prints the window that genai-prices lists."""

import sys
from contextlib import suppress


def main() -> None:
    from genai_prices.data_snapshot import get_snapshot

    base, _, model = sys.stdin.buffer.read().decode().partition("\n")
    for name, url in (
        (model, base),
        (model.rpartition("/")[2], None),
    ):  # as this provider serves it, then as its maker does
        with suppress(LookupError):
            if size := get_snapshot().find_provider_model(name, None, None, url)[1].context_window:
                print(size)
                return


if __name__ == "__main__":
    main()
