import json

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from google import genai

from reefline.testing.standin import DIALECTS, FURTHER_DIALECTS, Agent, Call, Provider, Turn, coding_session
from reefline.wire.overflow import read_overflow

LOOK = Turn("Let me look.", (Call("Read", {"file_path": "a.py"}),))
HELLO = [{"role": "user", "content": "Hello"}]
BETA = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}


async def post(agent, body, headers=None):
    async with (
        aiohttp.ClientSession() as session,
        session.post(agent.url + agent.path, json=body, headers=agent.headers | (headers or {})) as response,
    ):
        return response.status, await response.json()


async def played(provider, dialect, turns=6):
    """An agent that has played some turns, and its next request."""
    agent = Agent(dialect, coding_session(turns + 1), provider.url, stream=False)
    await agent.play(turns)
    return agent, json.loads(agent.body(turns))


def test_sessions_follow_their_seed():
    assert coding_session(200, seed=1)[:50] == coding_session(50, seed=1) != coding_session(50, seed=2)


def test_edits_quote_lines_that_were_read():
    read, edits = "", 0
    for call in (call for turn in coding_session(300) for call in turn.calls):
        read += call.result if call.tool == "Read" else ""
        if call.tool == "Edit":
            edits += 1
            assert call.arguments["old_string"] in read
    assert edits > 20


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS + FURTHER_DIALECTS)
async def test_a_session_is_valid_and_each_request_reads_the_last_from_cache(dialect, stream):
    turns = coding_session(30)
    turns[3] = turns[3]._replace(user="Also mind the rounding.")
    async with Provider() as provider:
        exchanges = await Agent(dialect, turns, provider.url, stream=stream).play()
    assert [exchange.error for exchange in exchanges] == [""] * 30
    assert [got.cached for got in provider.requests[1:]] == [got.tokens for got in provider.requests[:-1]]
    assert "Also mind the rounding." in provider.requests[3].text
    thoughts = sum(part.kind == "thinking" for part in provider.requests[-1].parts)
    assert thoughts == (0 if dialect in ("chat", "gemini", "ollama") else 29)


async def test_a_fork_shares_its_past_and_leaves_the_original_alone():
    async with Provider() as provider:
        agent = Agent("anthropic", coding_session(12), provider.url)
        await agent.play(8)
        before = agent.body(8)
        exchanges = await agent.fork(4, [LOOK, Turn("Done.")]).play()
        assert [(exchange.turn, exchange.error) for exchange in exchanges] == [(4, ""), (5, "")]
        assert provider.requests[8].body == provider.requests[4].body
        assert agent.body(8) == before
        assert [exchange.turn for exchange in await agent.play(every=5)] == [10, 11]
    assert provider.invalid == 0


@pytest.mark.parametrize("wording", ["figures", "bare", "stream"])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_window_is_enforced(dialect, wording):
    async with Provider(window=3000, wording=wording) as provider:
        last = (await Agent(dialect, coding_session(30), provider.url).play())[-1]
    assert provider.requests[-2].tokens <= 3000 < provider.requests[-1].tokens
    assert last.status == (200 if wording == "stream" else 400)
    overflow = read_overflow(last.status, json.dumps(last.events[-1]).encode())
    assert overflow[:2] == ((3000, provider.requests[-1].tokens) if wording == "figures" else (None, None))


@pytest.mark.parametrize(
    ("dialect", "field", "index", "complaint"),
    [
        ("anthropic", "messages", 2, "without a result"),
        ("anthropic", "messages", 1, "no call"),
        ("chat", "messages", 3, "without a result"),
        ("responses", "input", 1, "required 'reasoning' item"),
        ("responses", "input", 4, "without a result"),
        ("gemini", "contents", 0, "first message"),
        ("gemini", "contents", 2, "without a result"),
    ],
)
async def test_a_missing_message_is_refused(dialect, field, index, complaint):
    async with Provider() as provider:
        agent, body = await played(provider, dialect)
        del body[field][index]
        status, reply = await post(agent, body)
    assert status == 400
    assert complaint in reply["error"]["message"]


async def test_gemini_wants_its_signatures():
    async with Provider() as provider:
        agent, body = await played(provider, "gemini")
        del body["contents"][1]["parts"][1]["thoughtSignature"]
        assert "thought_signature" in (await post(agent, body))[1]["error"]["message"]


async def test_an_edit_unbinds_the_thinking_after_it():
    async with Provider() as provider:
        agent, body = await played(provider, "anthropic")
        body["messages"][4]["content"][0]["content"] = "shortened"
        assert "bound to a different conversation" in (await post(agent, body))[1]["error"]["message"]

        body["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        assert "Extra inputs" in (await post(agent, body))[1]["error"]["message"]
        dropped = (await post(agent, body, BETA))[1]["input_transformations"]
        assert [block["path"] for block in dropped] == [f"messages.{index}.content.0" for index in (5, 7, 9, 11)]

        provider.binding_control = False
        assert "Extra inputs" in (await post(agent, body, BETA))[1]["error"]["message"]


@pytest.mark.parametrize(("removed", "status"), [((1, 3), 200), ((9, 11), 200), ((5,), 400)])
async def test_thinking_may_go_from_either_end_but_not_the_middle(removed, status):
    async with Provider() as provider:
        agent, body = await played(provider, "anthropic")
        for index in removed:
            del body["messages"][index]["content"][0]
        assert (await post(agent, body))[0] == status


async def test_a_custom_tool_takes_plain_text():
    turns = [Turn(calls=(Call("exec", "text(1 + 1)", "2"),), user="Add."), Turn("Two.")]
    async with Provider(script=turns) as provider:
        first, second = await Agent("responses", turns, provider.url).play()
    assert first.events[-1]["response"]["output"][-1]["input"] == "text(1 + 1)"
    assert (provider.requests[1].json["input"][-1]["type"], second.error) == ("custom_tool_call_output", "")


async def test_a_hook_may_answer():
    async def busy_once(got, request):
        return web.Response(status=503, text="busy") if len(provider.requests) == 1 else None

    async with Provider(hook=busy_once) as provider:
        agent = Agent("chat", coding_session(2), provider.url)
        assert [(await agent.step()).error, (await agent.step()).error, agent.turn] == ["busy", "", 1]


async def test_the_anthropic_sdk():
    async with Provider(script=lambda got: LOOK) as provider:
        async with anthropic.AsyncAnthropic(base_url=provider.url, api_key="key") as client:
            plain = await client.messages.create(model="m", max_tokens=9, messages=HELLO)
            async with client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
                streamed = await stream.get_final_message()
            counted = await client.messages.count_tokens(model="m", messages=HELLO)
        for message in (plain, streamed):
            thought, text, call = message.content
            assert (text.text, call.input) == (LOOK.prose, {"file_path": "a.py"})
            assert thought.signature
            assert message.usage.input_tokens == counted.input_tokens == provider.requests[0].tokens


async def test_the_openai_sdk():
    async with Provider(script=lambda got: LOOK) as provider:
        async with openai.AsyncOpenAI(base_url=provider.url + "/v1", api_key="key") as client:
            chats = [await client.chat.completions.create(model="m", messages=HELLO)]
            async with client.chat.completions.stream(model="m", messages=HELLO) as stream:
                chats.append(await stream.get_final_completion())
            responses = [await client.responses.create(model="m", input="Hello")]
            async with client.responses.stream(model="m", input="Hello") as stream:
                responses.append(await stream.get_final_response())
            counted = await client.responses.input_tokens.count(model="m", input="Hello")
        for message in (chat.choices[0].message for chat in chats):
            assert (message.content, message.tool_calls[0].function.name) == (LOOK.prose, "Read")
        for response in responses:
            assert (response.output_text, response.output[-1].name) == (LOOK.prose, "Read")
            assert response.usage.input_tokens == counted.input_tokens


async def test_the_google_sdk():
    async with Provider(script=lambda got: LOOK) as provider:
        async with genai.Client(api_key="key", http_options={"base_url": provider.url}).aio as client:
            plain = await client.models.generate_content(model="m", contents="Hello")
            chunks = [chunk async for chunk in await client.models.generate_content_stream(model="m", contents="Hello")]
            counted = await client.models.count_tokens(model="m", contents="Hello")
        assert plain.function_calls[0].args == chunks[-1].function_calls[0].args == {"file_path": "a.py"}
        assert chunks[0].text == LOOK.prose
        assert plain.usage_metadata.prompt_token_count == counted.total_tokens
