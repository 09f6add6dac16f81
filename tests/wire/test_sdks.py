"""The providers' own SDKs, through a relief and into a refusal."""

import json

import anthropic
import openai
import pytest
from google import genai

from reefline.testing.standin import Agent, Turn, coding_session

WINDOW = 12_000
TOO_LONG = "word " * 20_000


@pytest.fixture
async def url(provider, proxy):
    provider.window, provider.script = WINDOW, lambda got: Turn(f"I read {got.tokens} tokens.")
    return (await proxy(window=WINDOW)).url


def long_request(dialect):
    request = json.loads(Agent(dialect, coding_session(61), stream=False).body(60))
    request.pop("stream", None)
    return request


def expected(provider):
    [got] = provider.requests
    assert "reef:" in got.text
    return f"I read {got.tokens} tokens."


async def test_anthropic(provider, url):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="key") as client:
        async with client.messages.stream(**long_request("anthropic")) as stream:
            assert "".join([text async for text in stream.text_stream]) == expected(provider)
        with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > \d+ maximum"):
            await client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": TOO_LONG}])


async def test_openai_chat(provider, url):
    async with openai.AsyncOpenAI(base_url=url + "/v1", api_key="key") as client:
        chunks = await client.chat.completions.create(**long_request("chat"), stream=True)
        assert "".join([chunk.choices[0].delta.content or "" async for chunk in chunks]) == expected(provider)
        with pytest.raises(openai.BadRequestError, match="maximum context length is") as refusal:
            await client.chat.completions.create(model="m", messages=[{"role": "user", "content": TOO_LONG}])
        assert refusal.value.code == "context_length_exceeded"


async def test_openai_responses(provider, url):
    async with openai.AsyncOpenAI(base_url=url + "/v1", api_key="key") as client:
        events = [event async for event in await client.responses.create(**long_request("responses"), stream=True)]
        assert events[-1].response.output_text == expected(provider)
        stream = await client.responses.create(model="m", input=[{"role": "user", "content": TOO_LONG}], stream=True)
        last = [event async for event in stream][-1]
        assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")


async def test_gemini(provider, url):
    contents = long_request("gemini")["contents"]
    async with genai.Client(api_key="key", http_options={"base_url": url}).aio as client:
        chunks = await client.models.generate_content_stream(model="gemini-3-pro", contents=contents)
        assert "".join([chunk.text or "" async for chunk in chunks]) == expected(provider)
        plain = await client.models.generate_content(model="gemini-3-pro", contents=contents)
        assert plain.usage_metadata.prompt_token_count == provider.requests[0].tokens
        with pytest.raises(genai.errors.ClientError, match="exceeds the maximum number of tokens"):
            await client.models.generate_content(model="gemini-3-pro", contents=TOO_LONG)
    assert provider.invalid == 0
