import pytest

from reefline_rules.analysis.clients.notices import human_words
from reefline_rules.conversation import Kind
from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from reefline_rules.render.markers import MARKER_ID
from tests.rules.histories import Talk, block, prose, unseen


def test_user_turns_and_standing_instructions_stay_in_order_while_stale_notices_fold():
    talk, kept = Talk(), ["Fix the tide tables."]
    for number in range(8):
        talk.go_on(10, lines=15)
        kept += [f"Request {number}: mind the rocks.", f"<system-reminder>Rule {number}: use tabs.</system-reminder>"]
        for text in (*kept[-2:], f"<system-reminder>{9000 - number} tokens left</system-reminder>"):
            talk.user(text)
    talk.go_on(10, lines=15)
    assert talk.relieve(4000).plan.folds
    assert [each.text for each in talk.sent if each.text in kept] == kept and talk.sent[1].text == kept[0]
    assert "8993 tokens left" in talk.text and "9000 tokens left" not in talk.text


@pytest.mark.parametrize(
    ("text", "human"),
    [
        ("500 tokens left", True),
        ("<system-reminder>Be brief.</system-reminder> Now fix it.", True),
        ("<system-reminder>Be brief.</system-reminder>", False),
        ("<environment_context><cwd>/a</cwd></environment_context>", False),
    ],
)
def test_a_person_is_told_from_a_client(text, human):
    assert bool(human_words(block(Kind.USER, text))) == human


@pytest.mark.parametrize("steps", [100, 2000])
def test_the_index_stays_bounded_and_leads_to_every_step(steps):
    talk = Talk()
    talk.go_on(steps, lines=6)
    relief = talk.relieve(4000)
    assert sum(len(each.text) for each in talk.sent) < 4400 * 3
    originals, read, waiting = {each.id: each for each in relief.originals}, {}, MARKER_ID.findall(talk.text)
    while waiting:
        if (id := waiting.pop()) not in read:
            read[id] = originals[id].render()
            waiting += MARKER_ID.findall(read[id])
    everything = "\n".join([talk.text, *read.values()])
    assert all(message.blocks[0].text in everything for message in talk.messages[3::14])


def test_the_index_names_files_and_outcomes_and_quotes_what_was_written():
    talk, line = Talk(), "    return spring_tide_height(port) - datum_offset"
    talk.call("Write", "Written.", file_path="src/tide.py", content=f"def height(port):\n{line}\n")
    talk.call("Bash", "Exit code 2", command="pytest tests/tide")
    talk.say("That failed.")
    talk.user("Look around first.")
    talk.go_on(90)
    talk.relieve(900)
    assert all(text in talk.text for text in ("Changed: src/tide.py", "you wrote src/tide.py", line))
    assert not any(each.tool == "Write" for each in talk.sent)


def test_a_planner_that_has_seen_other_histories_plans_the_same():
    talk, used, budget = Talk(), Planner(), Budget(4000, 8000)
    for seed in range(12):
        talk.call("Read", prose(80, seed % 5), file_path=f"{seed % 4}.py")
        talk.go_on(4, lines=15)
        used.prepare(reversed(talk.messages), 100_000)
        asked = (used, talk.messages), (Planner(), unseen(talk.messages))
        plans = [planner.relieve(messages, budget, Options()).plan for planner, messages in asked]
        assert plans[0] == plans[1]
    assert plans[0].folds
