"""Laya behind `/v1/systemone`. This runs in the child process."""

import asyncio
import hmac
import json
import logging
from concurrent.futures import Executor
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from reefline.judge.errors import TooLong
from reefline.judge.systemone.profiles import PATH
from reefline.transport.network import is_loopback

_LARGEST_REQUEST = 2 << 20
_MOST_CHARACTERS = 50_000  # far more than any checkpoint reads; more is refused without being tokenised


class _Request(Struct):
    state: str | dict[str, Any] | list[Any]
    questions: Annotated[dict[str, dict[str, Any]], Meta(min_length=1, max_length=64)]


def application(agent: Any, worker: Executor, key: str) -> web.Application:
    """`worker` has one thread, and takes one question at a time: a caller that leaves costs at most one pass."""

    async def system_one(request: web.Request) -> web.Response:
        if "Origin" in request.headers or not is_loopback(request.host.rsplit(":", 1)[0]):
            return _error(403, "forbidden", "this server is for programs on this machine, not for web pages")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if key and not hmac.compare_digest(given, f"Bearer {key}".encode()):
            return _error(401, "unauthorized", "the key is missing or wrong")
        try:
            asked = msgspec.json.decode(await request.read(), type=_Request)
            return web.json_response(await _answer_all(agent, worker, asked))
        except TooLong as error:
            return _error(400, "max_tokens_exceeded", str(error))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            return _error(422, "invalid_request", str(error))

    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # its tracebacks could quote the evidence
    app = web.Application(client_max_size=_LARGEST_REQUEST)
    app.router.add_post(PATH, system_one)
    return app


async def _answer_all(agent: Any, worker: Executor, asked: _Request) -> dict[str, Any]:
    answers, tokens = {}, 0
    for name, question in asked.questions.items():
        result = await asyncio.get_running_loop().run_in_executor(worker, _answer, agent, asked.state, name, question)
        answers[name] = result["answers"][name]
        tokens += result["usage"]["input_tokens"]
    return {"model": "laya", "answers": answers, "usage": {"input_tokens": tokens, "output_tokens": 0}}


def _answer(agent: Any, state: Any, name: str, question: dict[str, Any]) -> Any:
    """Laya cuts a long state without raising, so refuse it: before the pass where that is plain, or else after it."""
    budget = agent.cfg.get("max_len", 512)
    text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
    if len(text) <= _MOST_CHARACTERS and _tokens(agent, text) < budget:
        result = agent.system_one(state, {name: question})
        if not result["usage"]["truncated"]:
            return result
    raise TooLong(f"the state and the question together must fit in {budget} tokens")


def _tokens(agent: Any, text: str) -> int:
    return len(agent.tok(text, add_special_tokens=False)["input_ids"])


def _error(status: int, code: str, message: str) -> web.Response:
    return web.json_response({"error": {"code": code, "message": message}}, status=status)
