"""What the rules ask a judge, and what its answers do to a plan."""

from statistics import fmean

from reefline_rules import judging
from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from reefline_rules.view import apply
from tests.rules.histories import Talk, prose

TARGET = 2000


def two_outputs():
    talk = Talk()
    for seed in range(2):
        talk.call("Bash", prose(150, seed), command=f"make {seed}")
    talk.go_on()
    return talk, Planner().transcript(talk.messages, Options())


def plan(talk, verdicts):
    return Planner().relieve(talk.messages, Budget(TARGET, 10**6), Options(), verdicts).plan


def ask(transcript, target=TARGET, known=(), limit=99):
    return judging.questions(transcript, Budget(target, 10**6), Options(), {}, known, limit)


def test_a_verdict_keeps_or_drops_the_very_passage_that_it_is_about():
    talk, transcript = two_outputs()
    questions = ask(transcript)
    for liked in (questions[0], questions[len(questions) // 2], questions[-1]):
        shown = []
        for lean in (6, -6):
            sent = apply(talk.messages, plan(talk, judging.verdicts_for(transcript, {liked.key: lean})))
            text = "".join(block.text for message in sent for block in message.blocks)
            shown.append(fmean(line in text for line in liked.passage.splitlines()))
        assert shown[0] > 0.9 and shown[1] < 0.6


def test_nothing_is_asked_that_is_known_or_could_change_no_plan():
    talk, transcript = two_outputs()
    first, second, *_ = ask(transcript)
    assert ask(transcript, known={first.key}, limit=1) == [second]
    assert first.task == "Fix the tide tables." and "make" in first.call and "step" in first.latest
    assert ask(transcript, target=10**5) == []

    talk.say(f"I will change this line:\n{first.passage.splitlines()[1]}")
    written = judging.marks_written(talk.messages[-1])
    assert written & first.marks and not written & second.marks


def test_verdicts_that_fit_no_passage_change_nothing():
    talk, _ = two_outputs()
    strays = {"0123abcd" * 4: 1.0, "999.0": 5.0, "3.999": 5.0, "3.0": float("nan"), "-1.0": 5.0, "": 1.0}
    assert plan(talk, strays) == plan(talk, {})
