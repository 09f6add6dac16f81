"""Which questions are asked, when, and what comes of judges that misbehave."""

import asyncio
import socket

import pytest
from aiohttp import web

from tests.judge.scripted import answer, question, until


def many(count):
    return [question(f"k{n}") for n in range(count)]


async def test_a_relief_asks_in_order_and_four_at_a_time(scripted, judge_with):
    most_open, gate = [], asyncio.Event()
    scripted.reply = lambda state: most_open.append(scripted.open) or gate
    consulting = asyncio.create_task(judge_with(judge=scripted.url, judge_deadline=60).consult(many(30)))
    await until(lambda: scripted.open >= 4)
    gate.set()
    answers, report = await consulting
    assert set(scripted.keys[:4]) == {"k0", "k1", "k2", "k3"} and max(most_open) == 3
    assert (list(answers.values()), report.name, report.calls) == ([0.9] * 30, "answered", 30)
    (asked,) = scripted.requests[-1]["questions"].values()
    assert (asked["type"], len(asked["criteria"])) == ("choice", 2)


async def test_a_question_is_asked_once_however_many_want_it(scripted, judge_with):
    judge = judge_with(judge=scripted.url)
    first, second = await asyncio.gather(judge.consult(many(6)), judge.consult(many(6)))
    answers, _ = await judge.consult(many(6))
    assert first[0] == second[0] == answers
    assert len(scripted.states) == 6


async def test_a_request_that_leaves_takes_no_answer_from_another(scripted, judge_with):
    gate = asyncio.Event()
    scripted.reply = lambda state: gate
    judge = judge_with(judge=scripted.url, judge_deadline=60)
    leaving, staying = (asyncio.create_task(judge.consult(many(2))) for _ in range(2))
    await until(lambda: scripted.open == 2)
    leaving.cancel()
    gate.set()
    assert len((await staying)[0]) == 2


async def test_the_newest_questions_are_asked_ahead_first_and_settled_ones_not_at_all(scripted, judge_with):
    judge = judge_with(judge=scripted.url)
    judge.ask_ahead(many(3))
    judge.ask_ahead([question("new")])
    judge.verdicts["k1"].used = True
    await judge.asker.drain()
    assert scripted.keys == ["new", "k0", "k2"]


async def test_answers_that_arrive_in_time_count(scripted, judge_with):
    scripted.reply = lambda state: asyncio.Event() if "<k3>" in state else 0.9
    judge = judge_with(judge=scripted.url, judge_deadline=1)
    await judge.started()
    answers, report = await judge.consult(many(4))
    assert (set(answers), report.name) == ({"k0", "k1", "k2"}, "partial")
    await until(lambda: not scripted.open)
    assert judge.state == "ready"


async def test_the_deadline_covers_readiness(scripted, judge_with):
    loaded = asyncio.Event()
    scripted.ready = lambda: loaded
    judge = judge_with(judge=scripted.url, judge_deadline=0.05)
    answers, report = await judge.consult(many(3))
    assert (answers, report.name, judge.state) == ({}, "not-ready", "loading")
    loaded.set()
    assert await judge.started() == "ready"


async def test_a_hung_judge_is_waited_for_once_and_taken_back_when_it_answers(scripted, judge_with):
    judge = judge_with(judge=scripted.url, judge_deadline=0.2)
    await judge.started()
    awake = asyncio.Event()
    scripted.reply = scripted.ready = lambda *state: awake
    assert (await judge.consult(many(9)))[1].name == "deadline"
    _, report = await judge.consult(many(9))
    assert (report.name, report.calls) == ("failed", 0)
    awake.set()
    await until(lambda: judge.state == "ready")


def body(text, status=200):
    return lambda state: web.Response(text=text.replace("STATE", state), status=status)


def odds(text):
    return body('{"answers": {"still_used": {"probabilities": ' + text + "}}}")


RUBBISH = {
    "empty": body(""),
    "html": body("<html>STATE</html>"),
    "another shape": body("[1, 2]"),
    "no answer": body('{"answers": {}}'),
    "nested": body('{"x":' + "[" * 100_000),
    "endless": body(" " * (2 << 20)),
    "other labels": odds('{"yes": 1, "no": 0}'),
    "out of range": odds('{"A": 7, "B": -6}'),
    "not a number": odds('{"A": NaN, "B": 1e999}'),
    "text": odds('{"A": "1", "B": "0"}'),
    "no sum": odds('{"A": 0, "B": 0}'),
    "error that quotes the evidence": body("STATE", 500),
    "reset": lambda state: None,
}


@pytest.mark.parametrize("kind", RUBBISH)
async def test_rubbish_gives_no_answer_and_a_reason_that_quotes_nothing(scripted, judge_with, kind):
    scripted.reply = RUBBISH[kind]
    judge = judge_with(judge=scripted.url)
    answers, report = await judge.consult(many(40))
    assert (answers, report.name) == ({}, "failed")
    assert "judge" in report.detail and "parser" not in report.detail
    assert len(scripted.states) < 12, "it should be given up on"


async def test_one_bad_answer_spoils_no_other(scripted, judge_with):
    scripted.reply = lambda state: web.Response(status=503) if "<k2>" in state else 0.1
    answers, report = await judge_with(judge=scripted.url).consult(many(8))
    assert (len(answers), report.name, report.detail) == (7, "partial", "the judge is busy (HTTP 503)")


async def test_an_answer_from_truncated_evidence_is_not_used(scripted, judge_with):
    scripted.reply = lambda state: answer(0.1, truncated=True) if len(state) > 500 else answer(0.8)
    judge = judge_with(judge=scripted.url)
    answers, _ = await judge.consult([question("k", passage="word " * 2000)])
    assert answers == pytest.approx({"k": 0.8})


async def test_evidence_that_never_fits_is_not_sent_again(scripted, judge_with):
    scripted.reply = lambda state: answer(0.1, truncated=True)
    judge = judge_with(judge=scripted.url)
    answers, report = await judge.consult(many(1))
    assert not answers and "does not fit" in report.detail
    await judge.consult(many(1))
    assert (len(scripted.states), judge.state) == (1, "ready")


async def test_an_unreachable_judge_is_named(judge_with):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        judge = judge_with(judge=f"http://127.0.0.1:{unused.getsockname()[1]}")
        answers, report = await judge.consult(many(2))
    assert (answers, report.name) == ({}, "failed") and "cannot reach" in report.detail


async def test_closing_releases_a_waiting_request(scripted, judge_with):
    scripted.reply = lambda state: asyncio.Event()
    judge = judge_with(judge=scripted.url, judge_deadline=600)
    consulting = asyncio.create_task(judge.consult(many(2)))
    await until(lambda: scripted.open)
    await judge.close()
    assert (await consulting)[1].name == "failed"
