import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reefline_rules.analysis.wrapping import unwrap
from tests.rules.histories import Talk, numbered, prose

GAP = re.compile(r"\[… (?:lines? (\d+)(?:-(\d+))?|(\d+) (lines?|characters)) omitted[^\n]*\]\n")


def excerpt(text, target=900, tool="Bash", **arguments):
    talk = Talk()
    id = talk.call(tool, text, **arguments or {"command": "make"})
    talk.go_on()
    talk.relieve(target)
    return talk.result(id)


def assert_accounts_for(original, shown):
    """What is shown stands verbatim where the gaps' own figures say that it does."""
    body, at, start = shown.partition("\n")[2], 0, 0
    for gap in GAP.finditer(body):
        kept, (low, high, count, unit) = body[start : gap.start()], gap.groups()
        kept = kept if original.startswith(kept, at) else kept[:-1]  # a gap inside a line has a line of its own
        assert original.startswith(kept, at)
        at, start = at + len(kept), gap.end()
        if unit == "characters":
            options = (at + int(count), at + int(count) - 1)
            at = next(each for each in options if original.startswith(GAP.split(body[start:])[0][:-1], each))
            continue
        assert not low or original.count("\n", 0, at) + 1 == int(low)
        for _ in range(int(count) if count else int(high or low) - int(low) + 1):
            at = original.index("\n", at) + 1
    assert original[at:] == body[start:] and start


RECORDS = [{"id": number, "name": f"buoy_{number}", "note": prose(1, number)} for number in range(150)]
SHAPES = {
    "lines": prose(300),
    "numbered": numbered(prose(300)),
    "crlf": prose(300).replace("\n", "\r\n"),
    "json": json.dumps(RECORDS, indent=2),
    "one line": json.dumps(RECORDS),
    "escaped": json.dumps({"output": prose(300), "exit_code": 0}),
    "japanese": "".join(f"潮位は{number}センチで、港の船は出航を待っている。" for number in range(700)),
    "clusters": "👨‍👩‍👧é" * 3000,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_excerpt_is_verbatim_with_both_ends_and_true_gaps(shape):
    shown, original = excerpt(SHAPES[shape]), unwrap(SHAPES[shape])
    assert len(shown) < len(original) / 3 and original[:40] in shown and shown.endswith(original[-8:])
    assert_accounts_for(original, shown)
    assert not re.search("\u200d\n|\n[\u200d\u0301]|\\\\\n", shown)


@given(st.lists(st.tuples(st.sampled_from(sorted(SHAPES)), st.integers(0, 5000), st.integers(1, 3000)), max_size=8))
def test_any_mixture_of_text_is_accounted_for(pieces):
    original = "\n".join([prose(40), *(SHAPES[name][at : at + size] for name, at, size in pieces), prose(40, 1)])
    assert_accounts_for(unwrap(original), excerpt(original))


def test_errors_stay_with_their_context():
    failure = "tests/test_tide.py::test_neap FAILED\n>   assert height == 3\nE   AssertionError: 4 != 3"
    assert failure in excerpt("\n".join([prose(200, 1), failure, prose(200, 2)]))


def test_a_source_file_keeps_its_outline():
    names = [f"def measure_{word}(port):" for word in ("ebb", "flood", "slack", "neap", "spring", "surge")]
    source = numbered("\n".join(f"{name}\n{prose(50, seed)}" for seed, name in enumerate(names)))
    shown = excerpt(source, tool="Read", file_path="tide.py")
    assert all(name in shown for name in names)


def test_a_short_result_is_left_alone():
    talk = Talk()
    short, long = (talk.call("Bash", text, command="make") for text in (prose(30, 1)[:600], prose(300)))
    talk.go_on()
    talk.relieve(1000)
    assert (talk.reason(short), talk.reason(long)) == (None, "excerpt")


@pytest.mark.parametrize("tool", [None, "mcp__reefline__recall"])
def test_a_marker_leads_to_the_original_and_names_only_a_tool_that_is_there(tool):
    talk = Talk()
    id = talk.call("Bash", text := prose(300), command="make")
    talk.go_on()
    [original] = talk.relieve(900, recall_tool=tool).originals
    marker = talk.result(id).partition("\n")[0]
    assert original.id in marker and original.render() == text and ("recall" in marker) == bool(tool)
    assert talk.relieve(900, salt=b"other").originals[0].id != original.id
