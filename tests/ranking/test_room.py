from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from tests.rules.histories import Talk, prose


def test_old_text_keeps_the_same_room_whatever_the_pins_take():
    kept = []
    for newest in (1, 200):
        talk = Talk()
        talk.go_on(30, lines=60)
        talk.go_on(3, lines=newest)
        pinned = sum(block.tokens for message in talk.messages[-6:] for block in message.blocks)
        kept.append(Planner().relieve(talk.messages, Budget(20_000, 40_000, room=4000), Options()).tokens - pinned)
    assert all(3600 < tokens < 4200 for tokens in kept)


def test_of_a_pile_of_reports_only_the_newest_stay_whole():
    talk, reports = Talk(), [prose(40, seed) for seed in range(12)]
    skill = talk.call("Skill", prose(40, 90), skill="tides")
    plan = talk.call("ExitPlanMode", prose(40, 91), plan="Measure first.")
    ids = [talk.call("Task", report, description=f"look at {n}") for n, report in enumerate(reports)]
    talk.go_on()
    assert talk.relieve(6000, limit=30_000).tokens <= 6200
    assert talk.result(ids[-1]) == reports[-1] and talk.result(ids[0]) != reports[0]
    assert (talk.result(skill), talk.result(plan)) == (prose(40, 90), prose(40, 91))
