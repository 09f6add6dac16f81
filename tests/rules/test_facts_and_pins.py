import pytest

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
