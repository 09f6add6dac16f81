"""The one client for every `/v1/systemone` server."""

import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated

import aiohttp
import msgspec
from msgspec import Meta, Struct

from reefline.judge.errors import JudgeError, TooLong, Unavailable
from reefline.judge.question import KEEP, NAME, QUESTION, READINESS, SHORTEN, Evidence
from reefline.judge.systemone.cap import DailyCap
from reefline.judge.systemone.profiles import FAULTS, OUTAGES, Profile
from reefline_rules.judging import Question

LONGEST_CALL_S = 120.0  # a server may have to load its model first
_LARGEST_REPLY = 1 << 20
_SIZES = (1.0, 0.6, 0.36)  # of the evidence budget, for text that takes more tokens than is usual


@dataclass(frozen=True)
class Server:
    url: str
    profile: Profile
    model: str
    key: str = field(default="", repr=False)
    cap: DailyCap | None = None
    proxy: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | bool = True


class _Answer(Struct):
    probabilities: dict[str, Annotated[float, Meta(ge=0, le=1)]]


class _Usage(Struct):
    truncated: bool | int | None = None


class _Reply(Struct):
    answers: dict[str, _Answer]
    usage: _Usage | None = None


class Client:
    """Its methods raise `JudgeError` and its kinds."""

    def __init__(self, server: Server, session: aiohttp.ClientSession) -> None:
        self.latency_ms: float | None = None
        self._server = server
        self._session = session

    async def check(self) -> None:
        """Readiness: a real question, about no conversation, gets a well-formed answer."""
        await self.ask(READINESS)

    async def rank(self, question: Question) -> float:
        """The probability of keep, from evidence that the model read whole."""
        evidence = Evidence(question)
        for state in dict.fromkeys(evidence.within(int(self._server.profile.evidence_bytes * s)) for s in _SIZES):
            with suppress(TooLong):
                return await self.ask(state)
        raise TooLong("the evidence does not fit the judge's model")

    async def ask(self, state: str) -> float:
        if self._server.cap:
            await self._server.cap.take()
        began = time.perf_counter()
        try:
            body = await self._post(state)
        except TimeoutError as error:
            raise Unavailable(f"the judge gave no answer in {LONGEST_CALL_S:g} s") from error
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(f"cannot reach the judge: {error}") from error
        except aiohttp.ClientError as error:
            raise JudgeError(f"the call to the judge broke ({type(error).__name__})") from error
        keep = _probability(body)
        self.latency_ms = round((time.perf_counter() - began) * 1000, 1)
        return keep

    async def _post(self, state: str) -> bytes:
        server = self._server
        async with self._session.post(
            server.url,
            json={"model": server.model, "state": state, "questions": {NAME: QUESTION}},
            headers={"Authorization": f"Bearer {server.key}"} if server.key else {},
            allow_redirects=False,
            proxy=server.proxy,
            ssl=server.tls,
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _LARGEST_REPLY:
                    raise JudgeError("the judge's reply is over 1 MiB")
        if response.status != 200:
            raise _refusal(server.profile, response, bytes(body))
        return bytes(body)


@asynccontextmanager
async def connect(server: Server) -> AsyncIterator[Client]:
    timeout = aiohttp.ClientTimeout(total=LONGEST_CALL_S)
    async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield Client(server, session)


def _refusal(profile: Profile, response: aiohttp.ClientResponse, body: bytes) -> JudgeError:
    status = response.status
    if status in profile.overflow and profile.overflow[status] in body:
        return TooLong(f"the judge refused the question as too long or malformed (HTTP {status})")
    if status in OUTAGES:
        wait = response.headers.get("Retry-After", "")
        seconds = min(float(wait), 3600) if wait.isdecimal() else 0
        return Unavailable(f"the judge {OUTAGES[status]} (HTTP {status})", seconds)
    return JudgeError(f"the judge {FAULTS.get(status, 'failed')} (HTTP {status})")


def _probability(body: bytes) -> float:
    try:
        reply = msgspec.json.decode(body, type=_Reply)
        odds = reply.answers[NAME].probabilities
        keep, shorten = odds[KEEP], odds[SHORTEN]
    except (ValueError, KeyError, RecursionError) as error:
        raise JudgeError("the judge's reply is not an answer to the question") from error
    if reply.usage and reply.usage.truncated:
        raise TooLong("the judge read only part of the evidence")
    if abs(keep + shorten - 1) > 0.05:
        raise JudgeError("the judge's probabilities do not add up to 1")
    return keep / (keep + shorten)
