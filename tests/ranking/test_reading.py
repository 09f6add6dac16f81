import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reefline_rules.analysis.passages import read, read_many
from reefline_rules.conversation import Block, Kind

LINE = "return merge(voucher, quantity=3)"
TEXTS = st.lists(
    st.one_of(st.text(), st.sampled_from(["\n", "\r\n", "12\t", "a/b.py:3:", "Error: ", "x, " * 400, "\ud800", LINE]))
).map("".join)


def split(text):
    return read(Block(Kind.RESULT, text), len(text))


@pytest.mark.parametrize(
    "before", ["", "    ", "12\t", "    12→\t", "12: ", "src/a.py:12:", "src/a.py-12-", "+", "-  "]
)
@pytest.mark.parametrize("after", ["", "\n", " \r\n"])
def test_a_line_is_known_again_whatever_a_tool_puts_around_it(before, after):
    assert split(f"first\n{before}{LINE}{after}").lines == split(LINE).lines != split(LINE.replace("3", "4")).lines


@given(st.lists(TEXTS, max_size=5))
def test_the_passages_cover_a_text_whatever_is_read_with_it(texts):
    for text, together in zip(texts, read_many([(Block(Kind.PROSE, t), len(t)) for t in texts]), strict=True):
        alone = read(Block(Kind.PROSE, text), len(text))
        assert (together.table["size"].sum(), together.table["newlines"].sum()) == (len(text), text.count("\n"))
        assert together.lines == alone.lines and together.tables.names == alone.tables.names


def test_an_enormous_text_is_covered_though_its_middle_is_not_read():
    text = "".join(f"line {number} of a very long log\n" for number in range(60_000))
    found = split(text)
    assert (found.table["size"].sum(), found.line_count) == (len(text), 60_000) and found.count < 35_000


def test_wrapped_output_is_split_by_its_real_lines():
    lines = [f'\tprint("this is line {number}")' for number in range(280)]
    found = split(json.dumps({"chunk_id": "3fa2b1", "output": "\n".join(lines), "exit_code": 0}))
    assert found.line_count == 280 and split(lines[100]).lines <= found.lines


def test_a_plan_does_not_depend_on_the_hash_seed():
    script = (
        "from tests.rules.histories import Talk, prose; talk = Talk()\n"
        "for n in range(30): talk.call('Read', prose(40, n % 20) + f' a_{n}.b_{n % 7}x', path=f'src/m{n % 9}.py')\n"
        "talk.relieve(6000); print(ascii(talk.text))"
    )
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=env) for env in environments)
    assert first == second and b"Reefline" in first
