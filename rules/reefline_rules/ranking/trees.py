"""Boosted trees, evaluated with arrays. `python -m bench.fit` writes them to `model.json`."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from reefline_rules.analysis.spans import Floats, Table

LEAF_UNIT = 1000  # leaves are whole thousandths, so that their sum is the same on any machine
_ROWS = 1 << 13  # at a time


class Forest:
    """Each tree asks every row the same questions, one at each level. The answers are the bits of a leaf's number."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._borders = {name: np.array(each, np.float32)[:, None] for name, each in stored["borders"].items()}
        self._questions = np.array([tree["questions"] for tree in stored["trees"]]).T
        self._leaves = np.array([tree["leaves"] for tree in stored["trees"]], np.int32)
        self._bias: int = stored["bias"]

    def rates(self, columns: Mapping[str, Table]) -> Floats:
        """Each row's expected uses."""
        count = len(next(iter(columns.values())))
        sums = np.full(count, self._bias, np.int32)
        for start in range(0, count, _ROWS):
            rows = slice(start, start + _ROWS)
            asked = [columns[name][rows].astype(np.float32) > borders for name, borders in self._borders.items()]
            answers = np.concatenate(asked).view(np.uint8)
            numbers = answers[self._questions[-1]]
            for questions in self._questions[-2::-1]:
                numbers += numbers
                numbers += answers[questions]
            total = sums[rows]
            for leaves, number in zip(self._leaves, numbers, strict=True):
                total += leaves.take(number)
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
