import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reefline_rules.analysis.wrapping import unwrap

CODE = "".join(f'\tprint("line {number}\\n")  # 潮 🌊\n' for number in range(3000))


@pytest.mark.parametrize("header", ["", "Script completed\nWall time 0.1 seconds\nOutput:\n"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_wrapped_file_gets_its_lines_back(header, indent):
    wrapper = header + json.dumps({"chunk_id": "a1b2c3", "output": "@", "exit_code": 0}, indent=indent)
    assert unwrap(wrapper.replace('"@"', json.dumps(CODE))) == wrapper.replace("@", CODE)


@given(st.lists(st.text(min_size=8), min_size=5))
def test_any_lines_come_back(lines):
    text = "\n".join(lines)
    assert unwrap(json.dumps({"output": text})) == f'{{"output": "{text}"}}'


@pytest.mark.parametrize("end", range(500, 540))
def test_a_string_that_the_client_cut_short_is_decoded_as_far_as_it_goes(end):
    assert unwrap(json.dumps({"output": CODE})[:end]).startswith('{"output": "' + CODE[:250])


@pytest.mark.parametrize(
    "text",
    [CODE, "1\t" + json.dumps({"source": CODE}), json.dumps({"note": "a\nb\nc\nd", "rows": list(range(99))}), '{"a\\'],
    ids=["code", "numbered", "mostly data", "broken"],
)
def test_other_text_is_left_alone(text):
    assert unwrap(text) is text
