import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reefline_rules.ranking.trees import Forest
from tests.rules.histories import Talk, numbered, prose

CRUMBS = [
    *("and/or", "request/response", "read/write/execute", "gmail.com", "www.example.org", "0.333333333", "12.50ms"),
    *("/work/src/tide.go-31-", "src/tide.go-36-func", "px-3/4/5"),
    *("100-200", "2026-04-07T14:52:54.459Z", "Chunk ID: 3fa2b1c9", '"chunk_id":"9c0ffee1"', "wall_time_seconds"),
]
NAMES = [
    *("src/components", "/usr/local/bin", "~/.config/tide.toml", ".github/workflows/ci.yml", "parse_tide_table"),
    *("TideTable.load", "mia.li@gmail.com", "4f9a1c2e7b", "1.24.3", "8069050545", "@types/node", "origin/main"),
]


def listed(word):
    """What is listed from a long log, whose one line with this word is too long to be worth quoting."""
    talk = Talk()
    talk.call("Bash", f"{prose(90, 1)}\n{prose(5, 2).replace(chr(10), ' ')} {word} end\n{prose(90, 3)}", command="make")
    talk.go_on()
    talk.relieve(330)
    return [name for names in re.findall(r"mentioning (.*)\]", talk.text) for name in names.split(", ")]


@pytest.mark.parametrize("word", CRUMBS)
def test_a_crumb_is_not_listed(word):
    assert listed(f"{word} parse_tide_table") == ["parse_tide_table"]


@pytest.mark.parametrize("word", NAMES)
def test_a_name_is_listed_whole_and_once(word):
    assert listed(word) == [word]


def test_a_path_from_a_call_keeps_its_root():
    talk = Talk()
    talk.call("ls", "none")
    talk.call("Grep", "none", pattern="neap", path="/work/harbour/tide_tables")
    talk.go_on(60, lines=3)
    talk.relieve(1200)
    assert "your own text: /work/harbour/tide_tables" in talk.text


SOURCE = "\n".join(
    [prose(30, 1), "def connect(port):", "    wait = 30", "    open_socket(port, retries=3)", prose(30, 2)]
)
PATCH = "*** Begin Patch\n*** Update File: src/net.py\n@@\n-    wait = 30\n+    wait = 60\n*** End Patch"
FILLER = "the same line, again and again\n" * 5000
EDITS = {
    "short line": ("wait = 30", "Edit", {"old_string": "    wait = 30", "new_string": "    wait = 60"}),
    "part of a line": ("retries=3)", "Edit", {"old_string": "retries=3", "new_string": "retries=9"}),
    "across lines": ("retries=3)", "Edit", {"old_string": "30\n    open_socket", "new_string": "30\n    dial"}),
    "patch": ("wait = 30", "apply_patch", {"input": PATCH}),
    "whole file": ("wait = 30", "Write", {"content": SOURCE.replace("= 30", "= 60")}),
}


def quoted_after(tool, arguments, path="src/net.py", error=False):
    """What is quoted of a read, with room for nearly everything."""
    talk = Talk()
    talk.call("Bash", FILLER, command="make")
    talk.go_on(9)
    read = talk.call("Read", numbered(f"{SOURCE}\n{prose(20, 3)}"), file_path="/work/src/net.py")
    talk.call("Edit", "Done", file_path="src/net.py", old_string=prose(20, 3), new_string="")  # so that a cut pays
    talk.call(
        tool, "Error" if error else "Done", error, **arguments, **{"file_path": path} if tool != "apply_patch" else {}
    )
    talk.go_on()
    talk.relieve(12_000)
    return talk.result(read)


@pytest.mark.parametrize("edit", EDITS)
def test_a_line_that_the_agent_replaced_is_not_quoted(edit):
    old, tool, arguments = EDITS[edit]
    shown = quoted_after(tool, arguments)
    assert old not in shown and (tool == "Write" or "def connect(port):" in shown)


@pytest.mark.parametrize("edit", ["short line", "part of a line", "whole file"])
@pytest.mark.parametrize("how", [{"error": True}, {"path": "/work/other/net.py"}])
def test_an_edit_that_failed_or_is_of_another_file_replaces_nothing(edit, how):
    old, tool, arguments = EDITS[edit]
    assert old in quoted_after(tool, arguments, **how)


def test_of_two_equal_lines_only_the_replaced_one_goes():
    talk, line = Talk(), "    raise TimeoutError('the port did not answer')"
    talk.call("Bash", FILLER, command="make")
    talk.go_on(9)
    text = "\n".join([prose(20, 1), "def first():", line, "def second():", line, prose(20, 2), "end"])
    read = talk.call("Read", numbered(text), file_path="net.py")
    talk.call("Edit", "Done", file_path="net.py", old_string=prose(20, 1), new_string="")
    talk.call(
        "Edit", "Done", file_path="net.py", old_string=f"def second():\n{line}", new_string="def second():\n    pass"
    )
    talk.go_on()
    talk.relieve(12_000)
    assert f"22\t{line}" in talk.result(read) and f"24\t{line}" not in talk.result(read)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(40, 200), st.booleans()), min_size=10, max_size=30), st.floats(0.3, 0.8))
def test_the_room_is_filled_and_not_overfilled(results, share):
    talk = Talk()
    for seed, (lines, wrapped) in enumerate(results):
        text = "\n".join(f"{line} item_{seed}_{n}" for n, line in enumerate(prose(lines, seed).split("\n")))
        talk.call("Bash", json.dumps({"output": text}) if wrapped else text, command=f"make {seed}")
    talk.go_on()
    target = int(share * sum(block.tokens for message in talk.messages for block in message.blocks))
    assert 0.85 * target < talk.relieve(target).tokens < 1.03 * target


def test_a_forest_adds_up_the_leaves_that_its_answers_pick():
    trees = [{"questions": [0, 2], "leaves": [0, 100, 200, 300]}, {"questions": [1, 1], "leaves": [0, 0, 0, 1000]}]
    forest = Forest({"bias": -50, "borders": {"age": [1.5, 5], "size": [9]}, "trees": trees})
    rates = forest.rates({"age": np.array([1, 2, 9, 0] * 3000), "size": np.array([9, 0, 10, 10] * 3000)})
    assert np.allclose(np.log(rates), [-0.05, 0.05, 1.25, 0.15] * 3000, atol=1e-6)
