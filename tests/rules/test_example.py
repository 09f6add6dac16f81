import re
from pathlib import Path


def test_the_example_in_the_docs_runs():
    [example] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/relief.md").read_text(), re.S)
    names = {}
    exec(example, names)
    assert sum(block.tokens for message in names["shorter"] for block in message.blocks) < 9000
    assert "job 7 compiled unit 50 in 350 ms" in "".join(names["archive"].values())
