"""Boosted trees, evaluated with arrays. `python -m bench.fit` writes them to `model.json`."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from reefline_rules.analysis.spans import Floats, Table

LEAF_UNIT = 1000  # leaves are whole thousandths, so that their sum is the same on any machine
_ROWS = 1 << 13  # at a time


class Forest:
    """Each tree asks every row the same questions, one at each level. The answers are the bits of a leaf's number."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._borders = {name: np.array(each, np.float32)[:, None] for name, each in stored["borders"].items()}
        self._firsts = list(accumulate(map(len, self._borders.values()), initial=0))
        self._questions = np.array([tree["questions"] for tree in stored["trees"]]).T
        self._leaves = np.array([tree["leaves"] for tree in stored["trees"]], np.int32)
        self._bias: int = stored["bias"]

    def rates(self, columns: Mapping[str, Table]) -> Floats:
        """Each row's expected uses."""
        count = len(next(iter(columns.values())))
        sums = np.full(count, self._bias, np.int32)
        for start in range(0, count, _ROWS):
            rows = slice(start, start + _ROWS)
            total = sums[rows]
            asked = np.empty((self._firsts[-1], len(total)), bool)
            for (name, borders), (first, end) in zip(self._borders.items(), pairwise(self._firsts), strict=True):
                np.greater(columns[name][rows].astype(np.float32), borders, asked[first:end])
            answers = asked.view(np.uint8)
            numbers = answers.take(self._questions[-1], 0)
            for questions in self._questions[-2::-1]:
                numbers += numbers
                numbers += answers.take(questions, 0)
            for leaves, number in zip(self._leaves, numbers, strict=True):
                total += leaves.take(number, mode="wrap")  # which is quicker than checking
        return exp(sums / LEAF_UNIT)


class Model(NamedTuple):
    lines: Forest
    names: Forest


def load_model(text: str) -> Model:
    stored = json.loads(text)
    return Model(Forest(stored["lines"]), Forest(stored["names"]))


@cache
def fitted() -> Model:
    return load_model(files(__package__).joinpath("model.json").read_text())


def exp(values: Table) -> Floats:
    """Rounded, because processors differ in the last digit, and a plan must not."""
    return np.exp(values).astype(np.float32).astype(float)
