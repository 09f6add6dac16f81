"""A short seeded run of each fuzz target, whose own assertions say what must hold."""

import base64
import random

import pytest

from fuzz.targets import TARGETS

RUNS = {"history": 150, "pipeline": 60, "events": 500, "overflow": 1500, "tapes": 150, "logs": 25}


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_causes_no_fault(name):
    dice = random.Random(name)
    for _ in range(RUNS[name]):
        TARGETS[name](dice.randbytes(96))


FOUND = {
    "a message with no content before a fold": ("pipeline", "AHBsYW5uZWQ="),
    "a limit of no bytes": ("overflow", "ikAAAMQAuQ=="),
    "lone surrogates in a model's name": (
        "logs",
        "KhjnBPQqGBgYGBgYshgYGP////////9d////////////K////////////////////////////////////////////xgYshgYGBA=",
    ),
}


@pytest.mark.parametrize("case", FOUND)
def test_what_fuzzing_found(case):
    name, data = FOUND[case]
    TARGETS[name](base64.b64decode(data))
