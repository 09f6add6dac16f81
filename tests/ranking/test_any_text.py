import json
import random

import pytest

from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from tests.rules.histories import Talk

SCRAPS = [
    *(
        "",
        "\n",
        " ",
        "\r\n",
        "\t",
        "}",
        "-",
        "+x = 1\n",
        "12\t",
        "潮位。",
        "\ud800",
        "\\n",
        "a.b_c/d.py:3:",
        "Error: no\n",
    ),
    *("def tide_table(port):\n", "*** Begin Patch\n*** Update File: a.py\n", "x" * 900, "@@\n", "/", "0" * 30),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_any_text_can_be_planned_for(seed):
    dice = random.Random(seed)
    scraps = dice.sample(SCRAPS, dice.randint(1, 8))

    def text():
        return "".join(dice.choices(scraps, k=dice.choice([0, 1, 3, 40, 400])))

    talk = Talk()
    for _ in range(dice.randint(4, 25)):
        path = dice.choice(["a.py", "/work/a.py", "b.py"])
        tool, arguments = dice.choice(
            [
                ("Read", {"file_path": path}),
                ("Edit", {"file_path": path, "old_string": text(), "new_string": text()}),
                ("Write", {"file_path": path, "content": text()}),
                ("apply_patch", {"input": text()}),
                ("Bash", {"command": text()}),
            ]
        )
        talk.call(tool, dice.choice([text(), json.dumps({"output": text()})]), **arguments)
        if dice.random() < 0.2:
            talk.say(text())
            talk.user("Go on.")
    size = sum(block.tokens for message in talk.messages for block in message.blocks)
    for share in (0.05, 0.4, 0.9):
        relief = Planner().relieve(talk.messages, Budget(int(size * share), 10 * size + 1000), Options())
        assert relief.tokens == size - relief.plan.saved > 0
