import asyncio
import json
import re

import anthropic
import openai
import pytest

from reefline.testing.standin import Agent, coding_session
from tests.harness import journal, post

TURNS = coding_session(60)


def agent(dialect, url, turns=TURNS, **options):
    return Agent(dialect, turns, url, **{"model": "tiny", "output": 2} | options)


def with_nine_letter_ids(body):
    """Mistral's templates take no other."""
    text = body.decode()
    for id in set(re.findall(r'"((?:call|toolu)_\w+)"(?!:)', text)):
        text = text.replace(f'"{id}"', f'"{id[-9:].replace("_", "x"):0>9}"') if id != "call_id" else text
    return text.encode()


@pytest.mark.parametrize("template", ["qwen", "mistral", "ministral"])
@pytest.mark.parametrize("dialect", ["chat", "responses", "anthropic"])
async def test_shortened_histories_pass_strict_templates_and_fit(real, reefline, http, dialect, template):
    await real.start_llama(6144, template)
    client = agent(dialect, reefline.url)
    for turn in range(0, 60, 4):
        status, reply = await post(http, client, with_nine_letter_ids(client.body(turn)))
        assert status == 200, (turn, reply)
    records = await journal(reefline)
    assert {(record.window, record.window_source) for record in records[1:]} == {(6144, "upstream:llama.cpp")}
    assert any(edit.reason == "chapter" for record in records for edit in record.edits)
    assert sum(exchange.status != 200 for exchange in real.exchanges) <= 1


async def test_the_sdks_get_an_answer_to_a_history_of_many_windows(real, reefline):
    await real.start_llama(4096)
    chat, claude = (json.loads(agent(dialect, "", stream=False).body(59)) for dialect in ("chat", "anthropic"))
    async with openai.AsyncOpenAI(base_url=f"{reefline.url}/v1", api_key="none") as client:
        assert (await client.chat.completions.create(**chat)).choices[0].message.content == "okok"
    async with anthropic.AsyncAnthropic(base_url=reefline.url, api_key="none") as client:
        assert (await client.messages.create(**claude)).content[-1].text == "okok"


async def test_a_restart_with_a_larger_window_ends_the_cutting(real, reefline):
    await real.start_llama(2048)
    assert (await agent("chat", reefline.url).fork(30).step()).error == ""
    await real.start_llama(32_768)
    other = agent("chat", reefline.url, coding_session(31, seed=1)).fork(30)
    assert (await other.step()).error == ""
    assert real.exchanges[-1].body == json.loads(other.body(30))


async def test_conversations_that_crowd_one_cache_are_not_cut(real, reefline):
    await real.start_llama(8192, slots=0)
    clients = [
        agent("chat", reefline.url, coding_session(12, seed), output=200, stream=False).fork(8) for seed in range(4)
    ]
    exchanges = await asyncio.gather(*(client.step() for client in clients))
    records = await journal(reefline)
    assert [exchange.error for exchange in exchanges] == [""] * 4
    assert sum(record.usage.input for record in records) > 8192 and any(record.overflows for record in records)
    assert {(record.outcome, record.window) for record in records} == {("untouched", 8192)}
