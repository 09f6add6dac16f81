"""One odd reply harms no request that fits."""

import base64
import json

import pytest
from aiohttp import web

from reefline.testing.standin import Agent, coding_session
from reefline.wire import tokens
from tests.harness import journal, post
from tests.sizing.servers import MODEL, SERVERS, ollama

TURNS, OTHER = coding_session(50), coding_session(50, seed=1)


def error(message, status=400):
    return web.json_response({"error": {"message": message}}, status=status)


def usage(tokens):
    return web.json_response({"choices": [{"message": {"content": "ok"}}], "usage": {"prompt_tokens": tokens}})


def picture(seed):
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(bytes([seed]) * 99).decode()}"},
    }


async def assert_goes_whole(provider, server, turns=OTHER, **options):
    agent = Agent("chat", turns, server.url, model=MODEL, **options).fork(49)
    await server.pipeline.drain()
    assert (await agent.step()).error == "" and provider.requests[-1].body == agent.body(49)


async def test_a_limit_on_images_takes_the_oldest_image_and_no_text(provider, proxy, http):
    async def limit(got, request):
        return error("At most 2 image(s) may be provided in one request.") if got.body.count(b"base64") > 2 else None

    provider.hook, server = limit, await proxy()
    steps = [
        each
        for n in range(3)
        for each in ({"role": "assistant", "content": "?"}, {"role": "user", "content": [picture(n)]})
    ]
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Look."}, *steps]}
    assert (await post(http, Agent("chat", [], server.url), body))[0] == 200
    assert provider.requests[-1].json["messages"][-1] == steps[-1]
    await assert_goes_whole(provider, server)


async def test_a_result_over_a_limit_on_strings_is_shortened(provider, proxy, http):
    async def limit(got, request):
        longest = max(len(part.text) for part in got.parts) if got.parts else 0
        said = f"Invalid 'messages[3].content': string too long. Expected a string with maximum length 9000, but got a string with length {longest} instead."  # noqa: E501
        return error(said) if longest > 9000 else None

    provider.hook, agent = limit, Agent("chat", TURNS, (await proxy()).url)
    body = json.loads(agent.body(1))
    body["messages"][-1]["content"] = "".join(f"line {n} of the log\n" for n in range(2000))
    assert (await post(http, agent, body))[0] == 200


async def test_a_refusal_without_figures_is_retried_before_a_reported_window_is_doubted(provider, proxy, monkeypatch):
    async def crowded(got, request):
        return error("Context size has been exceeded.", 500) if got.dialect and len(provider.requests) <= 2 else None

    monkeypatch.setattr("reefline.pipeline.recovery.RESEND_PAUSES_S", (0.001,) * 4)
    provider.pages, provider.hook, server = SERVERS["llama.cpp"](64_000), crowded, await proxy()
    await assert_goes_whole(provider, server)
    assert [(record.overflows, record.window) for record in await journal(server)] == [(2, 64_000)]


@pytest.mark.parametrize(
    ("wording", "headers"),
    [("bare", {}), ("figures", {"authorization": "Bearer another"}), ("figures", {"anthropic-beta": "x"})],
)
async def test_a_lesson_does_not_reach_beyond_its_evidence(provider, proxy, wording, headers):
    provider.window, provider.wording, server = 8000, wording, await proxy()
    assert (await Agent("chat", TURNS, server.url, model=MODEL).fork(49).step()).error == ""
    provider.window = None
    await assert_goes_whole(provider, server, headers=headers)


async def test_forget_ends_a_lesson_in_a_running_proxy(provider, proxy, command):
    provider.window, server = 8000, await proxy()
    await Agent("chat", TURNS, server.url, model=MODEL).fork(49).step()
    assert "a window of 8,000 tokens" in (await command("status"))[1]
    assert (await command("forget", "claude-*"))[1] == "Nothing to forget.\n"
    assert [each["limit"] for each in json.loads((await command("forget", "--json"))[1])["forgotten"]] == [8000]
    provider.window = None
    await assert_goes_whole(provider, server)


@pytest.mark.parametrize("about_size", [True, False])
async def test_a_wordless_400_is_tried_smaller_once_and_that_is_kept_only_on_success(provider, proxy, about_size):
    async def gateway(got, request):
        broken = got.tokens > 9000 if about_size else agent.turn == 30 and failing
        return web.json_response({}, status=400) if got.dialect and broken else None

    provider.hook, server, failing = gateway, await proxy(), True
    agent = Agent("chat", TURNS, server.url, model=MODEL)
    assert (await agent.play())[-1].status == (200 if about_size else 400)
    if not about_size:
        failing = False
        await agent.step()
        assert len(provider.requests) == 33 and provider.requests[-1].body == agent.body(30)


@pytest.mark.parametrize("odd", [0.35, 3, 40])
async def test_one_odd_usage_figure_sets_off_no_relief(provider, proxy, odd):
    async def once(got, request):
        return usage(int(got.tokens * odd)) if got.dialect and agent.turn == 25 else None

    provider.hook, server = once, await proxy(window=22_000, trigger=0.8)
    agent = Agent("chat", TURNS, server.url, model=MODEL, stream=False)
    await agent.play(32)
    records = await journal(server)
    assert {record.outcome for record in records} == {"untouched"}
    assert records[26].tokens_in == pytest.approx(records[26].usage.input, rel=0.05)


async def test_a_document_teaches_nothing_about_text(provider, proxy, http):
    async def costly(got, request):
        return usage(got.tokens + 30_000) if b"file_id" in got.body else None

    provider.hook, server = costly, await proxy(window=40_000, trigger=0.8)
    agent = Agent("chat", TURNS, server.url, model=MODEL, stream=False)
    for turn in (10, 12):
        body = json.loads(agent.body(turn))
        body["messages"].insert(2, {"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]})
        await post(http, agent, body)
    await assert_goes_whole(provider, server)


async def test_truncation_is_journaled_and_corrects_the_count(provider, proxy):
    async def truncate(got, request):
        return usage(got.tokens // 2) if got.dialect and agent.turn == 10 else None

    provider.pages, provider.hook, server = ollama(8000), truncate, await proxy()
    agent = Agent("chat", TURNS, server.url, model=MODEL, stream=False)
    await agent.play(9)
    agent.turn = 10
    await agent.play(12)
    records = await journal(server)
    assert [record.truncated for record in records[-3:]] == [False, True, False]
    assert records[-1].outcome == "relieved"


async def test_the_default_tokenizer_counts_with_tiktoken(provider, proxy, monkeypatch):
    """With a vocabulary of single bytes, so that nothing is downloaded."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    definition = {"name": "bytes", "pat_str": r"\s+|\S+", "mergeable_ranks": ranks, "special_tokens": {}}
    monkeypatch.setattr("tiktoken_ext.openai_public.o200k_base", lambda: definition)
    monkeypatch.setattr(tokens, "load_o200k", tokens.load_o200k.__wrapped__)
    provider.scale, provider.window, server = 1.0, 40_000, await proxy(window=40_000, tokenizer="o200k")
    assert not any(exchange.error for exchange in await Agent("chat", TURNS, server.url).play())
    records = await journal(server)
    assert records[-1].counted_in == "o200k" and provider.overflows == 0
    assert "relieved" in {record.outcome for record in records}
