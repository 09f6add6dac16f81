"""A folded history reads rightly, and stays valid."""

import re

import pytest
from msgspec.structs import replace

from reefline_rules.conversation import BY_ORDER, Block, Kind, Message, Role
from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from tests.rules.histories import Talk, block, prose

OPTIONS = "1. Rewrite the ledger around events.", "2. Keep the ledger, and add a nightly job."


def image(number, **more):
    return Block(Kind.MEDIA, f"image {number} " * (50 + number * 37 % 90), tokens=900 + number % 3 * 400, **more)


def images(talk):
    return [int(each.text.split()[1]) for each in talk.sent if each.kind is Kind.MEDIA]


@pytest.mark.parametrize("padding", [0, 150])
def test_an_answer_keeps_its_question_and_its_place(padding):
    talk = Talk()
    talk.call("Write", "Written.", file_path="before.py", content=prose(40))
    talk.go_on(20, lines=20)
    talk.say("\n".join([prose(padding), *OPTIONS, prose(padding, 1), "Which do you want?"]))
    talk.user("Go with number two.")
    written = [f"jobs/nightly_{number}.py" for number in range(60)]
    for path in written:
        talk.call("Write", "Written.", file_path=path, content=prose(30))
        talk.go_on(2, lines=20)
    talk.relieve(4000)
    before, _, after = talk.text.partition("Go with number two.")
    assert all(talk.kinds_of(text) == {Kind.PROSE} for text in (*OPTIONS, "Which do you want?"))
    assert "before.py" in before and "nightly_" not in before and all(path in after for path in written)


def test_steps_that_are_all_too_large_to_carry_an_index_are_still_accounted_for():
    talk = Talk()
    for number in range(12):
        talk.call("Write", f"Error: planted line {number}", file_path=f"part{number}.py", content=prose(200, number))
    assert talk.relieve(1500, 2500).tokens <= 2500 and talk.messages[1].blocks[0] in talk.sent
    assert "## Steps 1-12 (reef:" in talk.text and "planted" not in talk.text


def test_very_many_user_turns_cost_little_more_than_their_own_words():
    talk = Talk()
    for number in range(400):
        talk.go_on(3, lines=10)
        talk.say(prose(8, number))
        talk.user(f"Next, {number}.")
    assert talk.relieve(15_000, 28_000).tokens < 22_000
    assert re.findall(r"Next, (\d+)", talk.text) == [str(number) for number in range(400)]


def test_a_chat_keeps_the_gist_of_each_answer_and_is_told_to_look_nothing_up():
    talk = Talk("Plan my trip.")
    for number in range(60):
        talk.say(f"{prose(9, number)}\nI would stay at **Hotel Kestrel{number}**.\n{prose(9, -number)}\nBook it?")
        talk.user(f"Tell me about day {number}.")
    assert talk.relieve(7000, has_tools=False, recall_command="reefline recall").tokens < 7300
    assert all(talk.kinds_of(f"I would stay at **Hotel Kestrel{number}**.") == {Kind.PROSE} for number in range(60))
    assert [each.kind for each in talk.sent] == [message.blocks[0].kind for message in talk.messages]
    assert talk.text.count("Book it?") == 60 and not re.search("(?i)look |recall", talk.text)


@pytest.mark.parametrize(("tool", "named"), [("Bash", True), ("lookup", False)])
def test_the_recall_command_is_named_only_to_an_agent_with_a_shell(tool, named):
    talk = Talk()
    for number in range(9):
        talk.call(tool, prose(100, number), command=f"show {number}")
    talk.relieve(7000, recall_command="reefline recall")
    assert ("`reefline recall " in talk.text) == named


@pytest.mark.parametrize("running", [False, True])
def test_an_open_call_stays_and_folds_only_with_its_late_result(running):
    talk, planner = Talk(), Planner()
    talk.messages.append(Message(Role.MODEL, (block(Kind.CALL, "{}", call_id="slow", tool="build"),)))
    if running:
        talk.client(block(Kind.RESULT, "Started.", call_id="slow", running=True))

    def parts():
        assert talk.relieve(2000).plan.folds
        assert planner.relieve(talk.messages, Budget(2000, 10**6), Options()).plan == talk.relief.plan
        return [each.kind for each in talk.sent if each.call_id == "slow"]

    talk.go_on(60, lines=20)
    assert parts() == [Kind.CALL] + [Kind.RESULT] * running
    talk.client(block(Kind.RESULT, "Built.", call_id="slow"))
    assert parts() == [Kind.CALL] + [Kind.RESULT] * (running + 1) and talk.relief.tokens < 2200
    talk.go_on(60, lines=20)
    assert parts() == []


def test_results_without_ids_answer_their_calls_in_order():
    talk = Talk()
    calls = [block(Kind.CALL, f'{{"path": "{name}"}}', call_id=name, tool="read") for name in ("a.py", "b.py")]
    talk.messages.append(Message(Role.MODEL, tuple(calls)))
    for text in ("first", "second"):
        talk.client(block(Kind.RESULT, text, call_id=BY_ORDER))
    assert [entry.call.paths for entry in Planner().transcript(talk.messages).results] == [("a.py",), ("b.py",)]


@pytest.mark.parametrize("form", ["user", "result", "sealed"])
@pytest.mark.parametrize(
    "limits", [{"max_images": 4}, {"max_images": 1}, {"max_bytes": 2500}, {"limit": 2600}, {"limit": 5000}], ids=str
)
def test_the_newest_screenshot_is_the_last_to_go(form, limits):
    talk = Talk()
    for number in range(12):
        if form == "user":
            talk.say(f"Action: click({number}, 40)")
            talk.client(image(number))
        else:
            talk.messages.append(Message(Role.MODEL, (block(Kind.CALL, "{}", call_id=f"c{number}", tool="look"),)))
            talk.client(image(number, call_id=f"c{number}", sealed=form == "sealed"))
    limit = limits.get("limit", 10**6)
    assert talk.relieve(limit, limit, {name: limits[name] for name in limits if name != "limit"}).tokens <= limit
    left = images(talk)
    assert left == list(range(12 - len(left), 12)) and 1 <= len(left) <= max(1, limits.get("max_images", 4) - 1)


def test_keep_pins_leaves_the_newest_results_and_a_persons_images_alone():
    talk = Talk()
    for number in range(8):
        talk.say("Show me.")
        talk.client(image(number), block(Kind.USER, "Here."))
    newest = talk.call("Bash", prose(400), command="dump")
    talk.relieve(2000, 4000, {"keep_pins": True})
    assert images(talk) == list(range(8)) and talk.result(newest) == prose(400)


def test_limits_on_messages_and_on_one_string_are_met():
    talk = Talk()
    talk.go_on(100, lines=2)
    talk.call("Bash", prose(900), command="dump")
    talk.relieve(10**5, limits={"max_messages": 50})
    assert 20 < len(talk.sent) <= 40
    talk.relieve(10**5, limits={"max_string": 9000})
    assert 2000 < max(len(each.text) for each in talk.sent) <= 9000


def test_citations_go_once_a_plan_has_moved_a_document():
    talk = Talk()
    talk.call("search", prose(100), query="tides")
    talk.messages[-1] = Message(Role.CLIENT, (replace(talk.messages[-1].blocks[0], citable=True),))
    talk.go_on()
    moved = talk.relieve(900).plan
    talk.messages.append(Message(Role.MODEL, (block(Kind.PROSE, "High at noon.", cites=True),)))
    talk.user("Thanks.")
    citing = (len(talk.messages) - 2,)
    assert talk.relieve(10**5).plan.uncited == () and talk.relieve(900).plan.uncited == citing
    assert talk.relieve(10**5, previous=moved).plan.uncited == citing, "it was made under the other positions"


@pytest.mark.parametrize("target", [1500, 6000, 30_000])
def test_the_originals_of_a_plan_can_be_rebuilt_from_a_longer_history(target):
    talk = Talk()
    for number in range(12):
        talk.go_on(25, lines=15)
        talk.say("Done.")
        talk.client(image(number), block(Kind.USER, f"Next.\n<environment_details>\n{prose(30)}</environment_details>"))
    relief = talk.relieve(target, salt=b"salt")
    talk.go_on(30)
    rebuilt = Planner().originals(talk.messages, relief.plan, Options(b"salt"))
    assert {each.id: each.render() for each in rebuilt} == {each.id: each.render() for each in relief.originals}


@pytest.mark.parametrize("between", ["notice", "pin"])
def test_a_history_that_is_broken_up_very_often_still_fits(between):
    talk = Talk()
    for number in range(150):
        talk.go_on(4, lines=90)
        if between == "pin":
            talk.call("Task", f"Report {number}.", task=number)
        else:
            talk.user(f"<system-reminder>Rule {number}.</system-reminder>")
    assert talk.relieve(8000, 12_000).tokens <= 12_000
