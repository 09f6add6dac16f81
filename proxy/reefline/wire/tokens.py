"""Reefline's own count of tokens. `pressure` turns it into the provider's."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

log = logging.getLogger("reefline")

BYTES_PER_TOKEN = 2.8
_PATIENCE_S = 3.0


class Tokenizer(NamedTuple):
    unit: str
    count_each: Callable[[Sequence[str]], list[int]]

    @classmethod
    def one_by_one(cls, unit: str, count: Callable[[str], int]) -> "Tokenizer":
        return cls(unit, lambda texts: list(map(count, texts)))

    def count(self, text: str) -> int:
        return self.count_each([text])[0]


BYTES = Tokenizer.one_by_one(
    "bytes", lambda text: math.ceil(len(text.encode(errors="surrogatepass")) / BYTES_PER_TOKEN)
)


@cache
def load_o200k() -> Tokenizer:
    """Reads `TIKTOKEN_CACHE_DIR`, or downloads. Raises `OSError` or `ValueError` if neither works."""
    from reefline.wire.o200k import O200k  # it is slow to import

    return Tokenizer("o200k", O200k().count_each)


class TokenizerLoader:
    """Offers the best ruler that there is so far."""

    def __init__(self, tokenizer: Tokenizer = BYTES) -> None:
        self.tokenizer = tokenizer
        self._patient_until = 0.0

    def load(self) -> None:
        """Start loading o200k. The thread is a daemon because a download may never end."""
        self._patient_until = time.monotonic() + _PATIENCE_S
        threading.Thread(target=self._load, name="vocabulary", daemon=True).start()

    async def wait_until_ready(self) -> Tokenizer:
        """The ruler, after a short wait if the vocabulary has only just begun to load."""
        while time.monotonic() < self._patient_until:
            await asyncio.sleep(0.01)
        return self.tokenizer

    def _load(self) -> None:
        try:
            self.tokenizer = load_o200k()
        except (OSError, ValueError):
            log.info("No o200k vocabulary: counting by bytes, corrected by reported usage. See `reefline doctor`")
        finally:
            self._patient_until = 0.0
