import random

import pytest

from reefline_rules.plan import Options, Plan
from reefline_rules.planner import Planner
from tests.rules.histories import Talk, numbered, prose

FILE, OTHER = prose(120, 1), prose(120, 2)
LINES = FILE.split("\n")


def page(first, count):
    return numbered("\n".join(LINES[first - 1 : first - 1 + count]), first)


def read(first, count):
    return "Read", page(first, count), {"file_path": "a.py", "offset": first, "limit": count}


WHOLE = "Read", numbered(FILE), {"file_path": "a.py"}
FAILING = "Bash", f"Exit code 1\n{FILE}", {"command": "make"}


@pytest.mark.parametrize(
    ("earlier", "later", "fact"),
    [
        (WHOLE, ("Read", numbered(OTHER), {"file_path": "a.py"}), "superseded"),
        (read(20, 40), WHOLE, "superseded"),
        (read(1, 60), read(61, 60), None),
        (WHOLE, read(20, 40), None),
        (WHOLE, ("Read", numbered(OTHER), {"file_path": "b/a.py"}), None),
        (WHOLE, ("Read", "Error: no such file", {"file_path": "a.py"}), None),
        (WHOLE, ("Read", page(1, 80) + "\n[truncated]", {"file_path": "a.py"}), None),
        (FAILING, ("Bash", "Built.", {"command": "make", "description": "Again"}), "error-resolved"),
        (FAILING, ("Bash", "Built.", {"command": "make docs"}), None),
        (FAILING, ("Bash", "Command running in background", {"command": "make"}), None),
        (FAILING, ("Bash", "Wall time: 3.2 seconds\naborted by user", {"command": "make"}), None),
        (FAILING, ("Bash", "[Tool execution was interrupted]", {"command": "make"}), None),
        (FAILING, ("Bash", "[Operation Cancelled] Reason: User denied execution.", {"command": "make"}), None),
        (FAILING, ("Bash", "The user doesn't want to proceed with this tool use.", {"command": "make"}), None),
        (FAILING, ("Bash", "building\n^C", {"command": "make"}), None),
        (FAILING, ("Bash", '{"status": "failed", "log": ""}', {"command": "make"}), None),
        (FAILING, ("Bash", "3 passed, 2 failed", {"command": "make"}), None),
        (("run", f"Process exited with code 1\n{FILE}", {"x": 1}), ("run", "Output:", {"x": 1}), None),
        (("mcp__a__read_file", FILE, {"path": "x"}), ("mcp__b__read_file", OTHER, {"path": "x"}), None),
        (("mcp__a__read_file", FILE, {"path": "x"}), ("mcp__a__read_file", OTHER, {"path": "x"}), "superseded"),
        (("exec", f"Wall time: 1 s\n{FILE}", {"x": 1}), ("exec", f"Wall time: 2 s\n{FILE}", {"x": 1}), "duplicate"),
        (("Bash", FILE, {"command": "make"}), ("Bash", OTHER, {"command": "make"}), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_exact_evidence_deletes(earlier, later, fact):
    talk = Talk()
    first, _ = (talk.call(tool, result, **arguments) for tool, result, arguments in (earlier, later))
    talk.go_on()
    talk.relieve(1500)
    assert talk.reason(first) == (fact or "excerpt")


def test_facts_alone_are_taken_when_they_are_enough():
    talk = Talk()
    ids = [talk.call("Bash", FILE, command="make") for _ in range(3)]
    talk.go_on()
    talk.relieve(3000)
    assert [talk.reason(id) for id in ids] == ["duplicate", "duplicate", None]


@pytest.mark.parametrize(
    ("tool", "options"),
    [("Skill", {}), ("Task", {}), ("TodoWrite", {}), ("AskUserQuestion", {}), ("read_spec", {"pins": ("read_*",)})],
)
def test_control_results_and_chosen_tools_stay_whole(tool, options):
    talk = Talk()
    pinned = talk.call(tool, FILE)
    talk.go_on(60, lines=20)
    assert talk.relieve(6000, **options).plan.folds and talk.result(pinned) == FILE


def test_file_unchanged_protects_the_read_that_it_points_at():
    talk = Talk()
    first = talk.call("Read", numbered(FILE), file_path="a.py")
    talk.call("Read", "File unchanged since last read.", file_path="a.py")
    talk.go_on(10, lines=40)
    assert talk.relieve(5000).plan.saved and talk.result(first) == numbered(FILE)


def test_recalled_text_is_not_cut_again_straight_away():
    talk = Talk()
    recalled = talk.call("mcp__reefline__recall", FILE, id="reef:0123456789abcdef")
    talk.go_on(8, lines=40)
    assert talk.relieve(5000).plan.saved and talk.result(recalled) == FILE
    talk.go_on(20, lines=40)
    talk.relieve(5000)
    assert talk.result(recalled) != FILE


def test_a_reminder_inside_a_result_stays():
    reminder = f"<system-reminder>\n{prose(6, 9)}\n</system-reminder>"
    talk = Talk()
    ids = [talk.call("Bash", f"{text}\n{reminder}", command="make") for text in (FILE, FILE, OTHER)]
    talk.go_on()
    talk.relieve(2500)
    assert all(talk.reason(id) and talk.result(id).endswith(reminder) for id in ids)


def test_the_last_resort_waits_until_nothing_else_will_do():
    talk = Talk()
    talk.go_on(30, lines=40)
    newest = talk.call("Bash", big := prose(400, 3), command="dump")
    relief = talk.relieve(6000, limit=11_000)
    assert (talk.result(newest), relief.warnings) == (big, ()) and relief.tokens <= 11_000
    relief = talk.relieve(3000, limit=6000)
    assert talk.reason(newest) == "last-resort" and "only 6,000 fit" in relief.warnings[0] and relief.tokens <= 6000


def test_a_plan_says_how_far_the_evidence_for_its_facts_reaches():
    talk = Talk()
    talk.call("Bash", f"Exit code 1\n{FILE}", command="make")
    talk.go_on(5)
    talk.call("Bash", "Built.", command="make")
    shown_by = len(talk.messages)
    talk.go_on(5)
    talk.call("Bash", "Built.", command="make")
    plan = talk.relieve(1500).plan
    assert [cut.reason for cut in plan.cuts] == ["error-resolved"] and plan.reach < plan.evidence_reach == shown_by


def test_nothing_from_a_calls_arguments_is_meant_for_the_journal():
    talk, secret = Talk("The password is hunter2swordfish."), "hunter2swordfish"
    talk.call("Bash", prose(400), command=f"curl -u me:{secret} localhost")
    talk.call("Read", prose(400, 1), file_path=f"/home/{secret}/tides.py")
    relief = talk.relieve(1500, limit=3000)
    makeup = Planner().makeup(talk.messages, Plan(), Options())
    told = repr((relief.warnings, relief.steps, makeup, [cut.tool for cut in relief.plan.cuts]))
    assert "Read tides.py" in told and secret not in told
    assert any(secret in original.title for original in relief.originals)


@pytest.mark.parametrize("seed", range(12))
def test_no_fact_rests_on_the_newest_step(seed):
    talk, dice = Talk(), random.Random(seed)
    for _ in range(dice.randrange(8, 30)):
        tool, result, arguments = dice.choice([WHOLE, FAILING, ("Bash", "Built.", {"command": "make"}), read(9, 60)])
        talk.call(tool, result, **arguments)
    plan = talk.relieve(dice.choice((9000, 12_000))).plan
    assert plan.reach <= plan.evidence_reach <= len(talk.messages) - 2
