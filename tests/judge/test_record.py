"""How verdicts are labelled and scored, and what weight comes of it."""

import asyncio
import math
import random
from types import SimpleNamespace

import pytest

from reefline.errors import StoreError
from reefline.judge import standings
from reefline.judge.notebook import Notebook, Verdict, leans
from reefline.judge.record import Records, Score
from reefline_rules.conversation import Block, Kind, Message, Role
from tests.judge.scripted import question

GAP = 10_000


def history(turns, word="step"):
    said = [(Role.CLIENT, Kind.USER), (Role.MODEL, Kind.PROSE)] * turns
    return [Message(role, (Block(kind, f"{word} {n}", tokens=500),)) for n, (role, kind) in enumerate(said)]


def weights(judge, rounds, seed=0, score=None):
    """`judge(dice, chance, used)` answers on passages whose use the rules foresee in part. Gives each score."""
    dice, scores = random.Random(seed), [score or Score()]
    for _ in range(rounds):
        notebook = Notebook()
        questions = [question(n, chance=dice.random() ** 3 * 0.6, marks=frozenset([n])) for n in range(64)]
        used = [n for n, each in enumerate(questions) if dice.random() < each.chance]
        dice.shuffle(used)
        for n, verdict in enumerate(notebook.open(questions, 0, GAP)):
            verdict.keep = judge(dice, verdict.chance, n in used)
        for turn in range(5):
            scores.append(scores[-1].plus(notebook.settle(turn, set(used[turn::5]))))
    return scores


def right(share):
    return lambda dice, chance, used: float(used == (dice.random() < share))


WORTHLESS = {
    "random": right(0.5),
    "random and unsure": lambda dice, chance, used: dice.random(),
    "always wrong": right(0),
    "always says keep": lambda dice, chance, used: 0.97,
    "repeats the rules": lambda dice, chance, used: chance,
    "repeats the rules, on another scale": lambda dice, chance, used: chance**0.2,
    "repeats the rules, as yes or no": lambda dice, chance, used: float(chance > 0.1),
}


@pytest.mark.parametrize("kind", WORTHLESS)
def test_a_judge_that_adds_nothing_to_the_rules_is_never_trusted(kind):
    for seed in range(5):
        scores = weights(WORTHLESS[kind], 150, seed)
        assert not any(score.trusted for score in scores) and not scores[-1].on_trial


def test_the_weight_rises_with_the_judges_skill():
    found = [weights(right(share), 150)[-1].weight for share in (0.5, 0.65, 0.75, 0.9, 1)]
    assert found == sorted(set(found)) and (found[0], found[-1]) == (0, 1)


def test_a_timid_judge_that_is_right_leans_as_hard_as_a_bold_one():
    found = []
    for no, yes in [(0.0, 1.0), (0.90, 0.92)]:
        score = weights(lambda dice, chance, used, answers=(no, yes): answers[used], 20)[-1]
        found.append(leans([Verdict(n, chance=0.1, keep=keep) for n, keep in enumerate([yes, no, no, no])], score))
    assert found[0] == pytest.approx(found[1]) and found[0][0] > 0 > found[0][1]


def test_leans_move_worth_and_make_none():
    dice, score = random.Random(0), weights(right(0.9), 50)[-1]
    verdicts = [Verdict(n, chance=dice.random(), keep=dice.random()) for n in range(50)]
    found = leans(verdicts, score)
    assert sum(v.chance * math.exp(found[v.key]) for v in verdicts) == pytest.approx(sum(v.chance for v in verdicts))
    assert leans(verdicts, Score()) == {}


def test_trust_is_lost_and_won_back():
    good = weights(right(1), 200)[-1]
    bad = weights(right(0), 100, score=good)[-1]
    assert good.trusted and not bad.weight and weights(right(1), 100, score=bad)[-1].trusted


def test_a_verdict_is_labelled_by_what_is_written_later_and_in_time():
    notebook = Notebook()
    notebook.read_on(history(2))
    soon, late = notebook.open([question(n, marks=frozenset([n])) for n in range(2)], 0, GAP)
    notebook.settle(3, {0, 1})  # the judge had seen this message
    assert notebook.read_on(history(3)) == [5]
    notebook.settle(5, {0})
    notebook.expire()
    assert (soon.used, late.used) == (True, None)
    notebook.read_on(history(20))
    notebook.expire()
    assert (late.used, notebook.verdicts) == (False, {})


def test_a_fork_or_a_rewind_labels_nothing_and_the_reading_goes_on():
    notebook = Notebook()
    notebook.read_on(history(4))
    assert notebook.read_on(history(6, "fork")) == notebook.read_on(history(2)) == []
    reminder = Message(Role.CLIENT, (Block(Kind.USER, "gone by the next request", tokens=9),))
    assert notebook.read_on([*history(3), reminder]) == [5]
    assert (notebook.read_on(history(4)), notebook.size) == ([7], 4000)


async def test_instances_add_to_one_record_for_each_judge_and_model(store):
    async def add(judge, model, turns):
        records = Records(judge, store)
        for turn in turns:
            records.add(model, Score.of([1.0]), turn=f"{model} {turn}")
            await records.save()
        await records.save()

    await asyncio.gather(add("a", "m", range(6)), add("a", "m", range(4, 10)), add("a", "n", [0]), add("b", "m", [0]))
    found = {(each.judge, each.model): each.comparisons for each in await standings(store)}
    assert found == {("a", "m"): 10, ("a", "n"): 1, ("b", "m"): 1}


async def test_what_a_broken_store_missed_is_written_later(store):
    async def fail(*_):
        raise StoreError("the disk is full")

    flaky = SimpleNamespace(values=SimpleNamespace(get=fail, swap=fail, increment=fail))
    records = Records("judge", flaky)
    records.add("m", Score.of([1.0] * 100), turn="1")
    assert [each.trusted for each in await records.standings()] == [True]
    flaky.values = store.values
    await records.save()
    assert [each.comparisons for each in await standings(store)] == [100]


async def test_the_stored_form_opens_and_a_damaged_one_starts_afresh(store):
    score = b'{"comparisons":400,"won":300,"ahead":225,"behind":25,"squares":250,"verdicts":9000}'
    await store.values.put("judge-records:1", b'[{"judge":"Laya (x)","model":"m\\u001b","score":%s}]' % score)
    (standing,) = await standings(store)
    assert standing.summary.startswith("Laya (x), with m") and "\x1b" not in standing.summary
    assert (standing.accuracy, standing.weight, standing.verdicts) == (0.75, pytest.approx(0.53, abs=0.01), 9000)

    await store.values.put("judge-records:1", b"\xff[")
    records = Records("judge", store)
    records.add("m", Score(verdicts=3))
    assert [(each.verdicts, each.weight) for each in await records.standings()] == [(3, 0)]
