import json
import random

import ollama
import openai
import pytest

from reefline.testing.standin import Agent, Call, Turn, coding_session
from tests.harness import journal

WINDOW = 4096
TURNS = coding_session(40)
ALPHABETS = {"digits": "0123456789", "japanese": "設定を読み込みました。注文の合計金額が一致しません確認してください"}


def agent(dialect, url, turns=TURNS, **options):
    return Agent(dialect, turns, url, **{"model": "tiny", "output": 2} | options)


def reading(script, steps, lines):
    dice = random.Random(steps)

    def output():
        alphabet = ALPHABETS[script]
        return "\n".join(
            "".join(dice.choices(alphabet, k=30)) if script == "digits" else alphabet for _ in range(lines)
        )

    calls = [Call("bash", {"command": f"job {n}"}, f"{n}\n{output()}") for n in range(steps)]
    return [Turn("", (call,), "" if n else "Check the totals.") for n, call in enumerate(calls)] + [Turn("Done.")]


async def assert_nothing_was_cut_by_the_server(real, window=WINDOW):
    sizes = [await real.true_size(exchange) for exchange in real.exchanges if exchange.status == 200]
    assert sizes and max(sizes) <= window, sizes


@pytest.mark.parametrize("dialect", ["chat", "responses", "anthropic"])
async def test_a_long_history_against_a_cold_server(real, reefline, dialect):
    await real.start_ollama(WINDOW)
    assert [each.error for each in await agent(dialect, reefline.url).fork(24).play(every=3)] == [""] * 6
    assert {(record.window, record.truncated) for record in await journal(reefline)} == {(WINDOW, False)}
    await assert_nothing_was_cut_by_the_server(real)


@pytest.mark.parametrize("others", [2048, 32_768])
async def test_another_clients_size_is_not_taken_for_ours(real, reefline, others):
    await real.start_ollama(WINDOW)
    client = agent("chat", reefline.url).fork(30)
    for _ in range(2):
        await real.post("/api/generate", {"model": "tiny", "options": {"num_ctx": others}})
        assert (await client.step()).error == ""
    assert {record.window for record in await journal(reefline)} == {WINDOW}
    await assert_nothing_was_cut_by_the_server(real)


@pytest.mark.parametrize(("steps", "lines", "first"), [(14, 14, 0), (14, 14, 10), (3, 130, 0)])
@pytest.mark.parametrize("script", ALPHABETS)
async def test_text_that_this_tokenizer_counts_high_in_streams_without_usage(
    real, reefline, script, steps, lines, first
):
    await real.start_ollama(WINDOW)
    played = agent("chat", "", reading(script, steps, lines))
    async with openai.AsyncOpenAI(base_url=f"{reefline.url}/v1", api_key="ollama") as client:
        for turn in range(first, steps + 1):
            request = {name: value for name, value in json.loads(played.body(turn)).items() if name != "stream_options"}
            stream = await client.chat.completions.create(**request)
            assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == "okok"
    assert all(record.usage for record in (await journal(reefline))[1:])
    await assert_nothing_was_cut_by_the_server(real)


@pytest.mark.parametrize("window", [None, 2048, 8192])
async def test_its_own_api_with_its_own_client(real, reefline, window):
    await real.start_ollama(WINDOW)
    client, played = ollama.AsyncClient(reefline.url), agent("ollama", "")
    for turn in (20, 30, 39):
        request = json.loads(played.body(turn)) | {"options": {"num_ctx": window, "num_predict": 2}}
        assert "".join([part.message.content async for part in await client.chat(**request)]) == "okok"
    assert {record.window for record in await journal(reefline)} == {window or WINDOW}
    await assert_nothing_was_cut_by_the_server(real, window or WINDOW)


async def test_a_restart_with_a_larger_window_ends_the_cutting(real, reefline):
    await real.start_ollama(WINDOW)
    assert (await agent("chat", reefline.url).fork(30).step()).error == ""
    await real.start_ollama(32_768)
    other = agent("chat", reefline.url, coding_session(31, seed=1)).fork(30)
    assert (await other.step()).error == ""
    assert real.exchanges[-1].body["messages"] == json.loads(other.body(30))["messages"]
