"""Counts many texts in one call to tiktoken. It lets go of the GIL for each call, and getting that back takes time."""

import secrets
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import tiktoken
from tiktoken_ext import openai_public

_PIECE = 16_000  # characters; tiktoken panics on very long runs of spaces
_BATCH = 500_000


class O200k:
    def __init__(self) -> None:
        definition = openai_public.o200k_base()
        self._end, self._end_token = f"<|{secrets.token_hex(8)}|>", max(definition["mergeable_ranks"].values()) + 1
        """A token that no text holds, after each piece."""
        self._encoding = tiktoken.Encoding(**definition | {"special_tokens": {self._end: self._end_token}})
        definition["mergeable_ranks"].clear()  # the encoder has its own copy

    def count_each(self, texts: Sequence[str]) -> list[int]:
        counts, owners, pieces, size = [0] * len(texts), list[int](), list[str](), 0

        def count_batch() -> None:
            for owner, count in zip(owners, self._count(pieces), strict=True):
                counts[owner] += count

        for number, text in enumerate(texts):
            for start in range(0, len(text), _PIECE):
                if size > _BATCH:
                    count_batch()
                    owners, pieces, size = [], [], 0
                owners.append(number)
                pieces.append(text[start : start + _PIECE])
                size += len(pieces[-1])
        count_batch()
        return counts

    def _count(self, pieces: list[str]) -> list[int]:
        try:
            tokens = self._encoding.encode_to_numpy(self._end.join([*pieces, ""]), allowed_special="all")
        except UnicodeEncodeError:  # a lone surrogate
            return self._count(
                [piece.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for piece in pieces]
            )
        ends = np.flatnonzero(tokens == self._end_token).tolist()
        return [end - before - 1 for before, end in pairwise([-1, *ends])]
