"""The real SDKs of the clouds and of Ollama. Each function sends one request, and gives the text of its answer."""

import asyncio
from functools import partial

import anthropic
import boto3
import ollama
import openai
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai
from google.oauth2.credentials import Credentials

CLAUDE = "claude-sonnet-5-5"
ARN = f"arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.{CLAUDE}-v1:0"
REFUSALS = (anthropic.APIError, openai.APIError, ClientError, ollama.ResponseError, genai.errors.APIError)


async def claude(client, model, request, stream):
    request = {name: value for name, value in request.items() if name not in ("stream", "model")}
    async with client:
        if not stream:
            return (await client.messages.create(model=model, **request)).content[-1].text
        async with client.messages.stream(model=model, **request) as events:
            return "".join([text async for text in events.text_stream])


def bedrock(url, request, stream, **credentials):
    options = {"aws_region": "eu-west-1", "max_retries": 0, **(credentials or {"api_key": "the-key"})}
    return claude(anthropic.AsyncAnthropicBedrock(base_url=url, **options), ARN, request, stream)


def vertex(url, request, stream):
    client = anthropic.AsyncAnthropicVertex(
        base_url=f"{url}/v1", region="global", project_id="p", access_token="the-key"
    )
    return claude(client, f"{CLAUDE}@20270101", request, stream)


def foundry(url, request, stream):
    client = anthropic.AsyncAnthropicFoundry(base_url=f"{url}/anthropic", api_key="the-key")
    return claude(client, CLAUDE, request, stream)


async def azure(url, request, stream):
    async with openai.AsyncAzureOpenAI(azure_endpoint=url, api_version="2024-10-21", api_key="the-key") as client:
        reply = await client.chat.completions.create(**request | {"model": "prod"}, stream=stream)
        if not stream:
            return reply.choices[0].message.content
        return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])


async def vertex_gemini(url, request, stream):
    options = {"project": "p", "location": "global", "credentials": Credentials("the-key")}
    async with genai.Client(vertexai=True, http_options={"base_url": url}, **options).aio as client:
        asked = {"model": "gemini-3-pro", "contents": request["contents"]}
        if not stream:
            return (await client.models.generate_content(**asked)).text
        return "".join([chunk.text or "" async for chunk in await client.models.generate_content_stream(**asked)])


def _converse(url, request, stream):
    keys = {
        "aws_access_key_id": "CLIENT",
        "aws_secret_access_key": "client-secret",
        "aws_session_token": "client-token",
    }
    once = Config(retries={"total_max_attempts": 1})
    client = boto3.client("bedrock-runtime", "eu-west-1", endpoint_url=url, config=once, **keys)
    try:
        if not stream:
            return client.converse(modelId=ARN, **request)["output"]["message"]["content"][-1]["text"]
        events = client.converse_stream(modelId=ARN, **request)["stream"]
        return "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in events)
    finally:
        client.close()


converse = partial(asyncio.to_thread, _converse)


async def native_ollama(url, request, stream):
    async with ollama.AsyncClient(url, headers={"authorization": "Bearer the-key"}) as client:
        reply = await client.chat(**request | {"stream": stream})
        return "".join([part.message.content async for part in reply]) if stream else reply.message.content
