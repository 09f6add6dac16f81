"""Other people's servers: their limits, keys and the daily cap."""

import random

import pytest
from aiohttp import web

from reefline.errors import SettingsError, StoreError
from reefline.judge import Judge
from reefline.judge.question import Evidence
from reefline.judge.systemone import cap
from reefline.judge.systemone.profiles import endpoint, profile_for
from reefline.settings.model import Settings
from reefline.store import open_store
from tests.judge.scripted import question, until


@pytest.mark.parametrize(
    ("url", "model", "name"),
    [
        ("https://api.typesafe.ai", None, "Jev"),
        ("https://api.bespokelabs.ai/v1", None, "Nimble"),
        ("http://localhost:11434", None, "Ollama"),
        ("http://gpu.example:9000", "nimble:9b", "Ollama"),
        ("https://gateway.example/judge", "jev-2", "Jev"),
        ("http://localhost:8000", None, "Laya"),
    ],
)
def test_servers_are_recognised(url, model, name):
    assert profile_for(url, model).name == name


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/", "/v1/systemone"])
def test_the_url_may_stop_anywhere(tail):
    assert endpoint(f"http://judge.example/x{tail}") == "http://judge.example/x/v1/systemone"


@pytest.mark.parametrize(
    ("model", "status", "text"),
    [("jev-latest", 400, "max_tokens_exceeded"), ("nimble-v4", 422, ""), ("nimble", 400, ""), ("english", 413, "")],
)
async def test_each_servers_overflow_gets_shorter_evidence(scripted, judge_with, model, status, text):
    scripted.reply = lambda state: 0.9 if len(scripted.states) > 1 else web.Response(status=status, text=text)
    judge = judge_with(judge=scripted.url, judge_model=model)
    answers, _ = await judge.consult([question("k", passage="word " * 2000)])
    first, second = map(len, scripted.states)
    assert answers and second < first <= profile_for("", model).evidence_bytes
    assert scripted.requests[-1]["model"] == model


@pytest.mark.parametrize(("status", "words"), [(401, "key"), (402, "payment"), (429, "rate"), (307, "redirects")])
async def test_an_outage_stops_the_questions_for_as_long_as_it_asks(scripted, judge_with, status, words):
    headers = {"Retry-After": "60", "Location": f"{scripted.url}/v1/systemone"}
    scripted.reply = lambda state: web.Response(status=status, headers=headers)
    judge = judge_with(judge=scripted.url)
    _, report = await judge.consult([question("k")])
    assert words in report.detail
    judge.ask_ahead([question("other")])
    await judge.asker.drain()
    assert (await judge.consult([question("third")]))[1].name == "failed"
    assert (len(scripted.requests), judge.state) == (2, "failed")


async def test_only_the_judges_own_key_is_sent(scripted, judge_with, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-the-judge")
    await judge_with(judge=scripted.url).started()
    assert "Authorization" not in scripted.headers
    monkeypatch.setenv("MY_JUDGE", "its-own\r\n")
    judge = judge_with(judge=scripted.url, judge_key_env="MY_JUDGE")
    assert await judge.started() == "ready" and "its-own" not in repr(vars(judge.supervisor.source))
    assert scripted.headers["Authorization"] == "Bearer its-own"


def test_a_makers_server_needs_its_key_and_tls_and_is_capped(monkeypatch):
    """These judges are never started, so nothing is sent."""
    monkeypatch.delenv("REEFLINE_JUDGE_KEY", raising=False)
    with pytest.raises(SettingsError, match="REEFLINE_JUDGE_KEY"):
        Judge(Settings(judge="https://api.typesafe.ai"), None)
    monkeypatch.setenv("REEFLINE_JUDGE_KEY", "key")
    with pytest.raises(SettingsError, match="https"):
        Judge(Settings(judge="http://api.typesafe.ai"), None)
    assert "at most 400 calls a day" in Judge(Settings(judge="https://api.typesafe.ai"), None).banner
    assert "at most" not in Judge(Settings(judge="http://localhost:11434"), None).banner


async def test_evidence_is_redacted(scripted, judge_with):
    secret = "sk-" + "a1B2" * 8
    judge = judge_with(judge=scripted.url)
    await judge.consult([question("k", **dict.fromkeys(("task", "call", "passage", "latest"), f"use {secret} \ud800"))])
    assert scripted.states[0].count("use [redacted]") == 4


def test_evidence_fits_keeps_every_part_and_holds_no_piece_of_a_secret():
    rng = random.Random(0)
    words = ["path/to/file.py", "日本語", "🙂", "\n    ", "\ud83d", "x" * 300, "ghp_" + "Z9" * 18]
    for _ in range(30):
        parts = {
            name: " ".join(["start", *rng.choices(words, k=rng.choice([0, 3, 40, 400]))])
            for name in ("task", "call", "passage", "latest")
        }
        size = rng.choice([250, 700, 4000])
        state = Evidence(question("k", **parts)).within(size)
        assert len(state.encode()) <= size
        assert state.count(": start") == 4 and "Z9" not in state


def test_a_secret_that_crosses_a_passages_edge_is_redacted():
    text = "one two password: hunter2 three ghp_" + "Z9" * 18 + " four"
    for start in range(len(text)):
        for end in range(start + 1, len(text) + 1, 7):
            asked = question("k", before=text[:start], passage=text[start:end], after=text[end:])
            shown = Evidence(asked).within(700).partition("Passage: ")[2]
            assert shown in "one two password: [redacted] three [redacted] four"


async def test_the_daily_cap_survives_a_restart_and_ends_with_the_day(scripted, judge_with, tmp_path, monkeypatch):
    for run, calls in enumerate([4, 6, 6]):
        store = open_store(Settings(state_dir=str(tmp_path / "state")))
        judge = judge_with(store, judge=scripted.url, judge_daily_cap=6)
        _, report = await judge.consult([question(f"k{n}") for n in range(3)])
        assert (len(scripted.requests), report.name) == (calls, "capped" if run else "answered")
        if run == 2:
            monkeypatch.setattr(cap, "_today", lambda: "tomorrow")
            await until(lambda judge=judge: judge.ask_ahead([question("next")]) or "next" in scripted.keys)
        await judge.close()
        await store.close()


async def test_asking_ahead_leaves_half_of_the_cap_to_reliefs(scripted, judge_with):
    judge = judge_with(judge=scripted.url, judge_daily_cap=10)
    judge.ask_ahead([question(f"k{n}") for n in range(30)], spare_cap=True)
    await judge.asker.drain()
    assert len(scripted.requests) == 5
    assert (await judge.consult([question(f"r{n}") for n in range(5)]))[1].name == "answered"


async def test_a_call_that_cannot_be_counted_is_not_made(scripted, judge_with):
    class Broken:
        values = property(lambda self: self)

        async def increment(self, name, ttl_s):
            raise StoreError("the disk is full")

    _, report = await judge_with(Broken(), judge=scripted.url, judge_daily_cap=9).consult([question("k")])
    assert not scripted.requests and "the disk is full" in report.detail
