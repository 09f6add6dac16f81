"""What `reefline demo` plays through a real proxy. Every figure comes from the provider or the journal."""

import time
import uuid
from collections import Counter
from itertools import pairwise

from msgspec import Struct

from reefline.errors import ReeflineError
from reefline.formats.record import Record
from reefline.journal import report
from reefline.journal.summary import Summary
from reefline.server.app import Server
from reefline.settings.model import Policy, Settings
from reefline.store import Query
from reefline.testing.standin.agent import Agent
from reefline.testing.standin.provider import Provider, Received
from reefline.testing.standin.script import SYSTEM, Turn, coding_session

WINDOW, OUTPUT = 24_000, 1024
TURNS = 130


class Relief(Struct):
    turn: int
    received: int
    forwarded: int
    reasons: dict[str, int]


class Session(Struct):
    window: int
    turns: int
    wall: int
    answered: int
    untouched: int
    largest: int
    cache_breaks: int
    reliefs: list[Relief]


class Cut(Struct):
    id: str
    tool: str
    sent: str
    original: str


class Recovered(Struct):
    provider_said: str
    received: int
    forwarded: int
    status: int


class Refused(Struct):
    message: str
    record: Record


class Shown(Struct):
    session: Session
    cut: Cut
    recovered: Recovered
    refused: Refused
    cost: Summary
    conversations: list[Summary]
    """The long run, the recovered request and the refused one."""
    caveats: list[str]


def settings(provider: Provider, state_dir: str) -> Settings:
    models = {"claude-*": Policy(window=WINDOW)}
    return Settings(port=0, upstream=provider.url, state_dir=state_dir, tokenizer="bytes", judge="off", models=models)


async def play(provider: Provider, server: Server) -> Shown:
    """The long run is played last, so that the dashboard opens on it."""
    turns, started = coding_session(TURNS, seed=1), time.time()

    def agent(dialect: str, turns: list[Turn], url: str = server.url, session: str = "") -> Agent:
        # The session is named in the system text too, or a kept state folder would already hold its plans.
        session = session or str(uuid.uuid4())
        system = f"{SYSTEM}\nWorking directory: /home/you/shop\nSession: {session}"
        return Agent(dialect, turns, url, system=system, output=OUTPUT, headers={"x-session-id": session})

    async def through(agent: Agent) -> tuple[list[Received], list[Record], str]:
        began, provider.requests = time.time(), []
        exchanges = await agent.play()
        await server.pipeline.drain()
        records = await server.store.journal.newest(Query(since=began), len(exchanges))
        return provider.requests, records, exchanges[-1].error

    long_run = str(uuid.uuid4())
    async with Provider() as unlimited:
        await agent("anthropic", turns, unlimited.url, long_run).play()
    wall = next(turn for turn, got in enumerate(unlimited.requests, 1) if got.tokens + OUTPUT > WINDOW)
    provider.window, provider.reserves = WINDOW, True

    log = "\n".join(
        f"12:{n // 60:02}:{n % 60:02} WARN pool-{n % 7} waited {n * 37 % 900} ms for a connection" for n in range(2400)
    )
    pasted = [*turns[:12], Turn("Let me see.", user=f"Why is this slow?\n{log}")]
    _, (record,), error = await through(agent("anthropic", pasted).fork(12))
    refused = Refused(error, record)

    sent, (record,), _ = await through(agent("chat", turns[: wall + 10]).fork(wall + 9))
    recovered = Recovered(sent[0].refusal, sent[0].tokens, sent[-1].tokens, record.status)

    sent, records, error = await through(agent("anthropic", turns, session=long_run))
    if error:
        raise ReeflineError(f"the demo's agent was refused: {error}")
    session = Session(
        window=WINDOW,
        turns=TURNS,
        wall=wall,
        answered=sum(record.status == 200 for record in records),
        untouched=sum(got.body == alone.body for got, alone in zip(sent, unlimited.requests, strict=False)),
        largest=max(got.tokens for got in sent),
        cache_breaks=sum(got.cached < before.tokens for before, got in pairwise(sent)),
        reliefs=[_relief(turn, record) for turn, record in enumerate(records, 1) if record.outcome == "relieved"],
    )
    totals = await report.build(server.store, Query(since=started), "conversation")
    cut = await _cut(server, sent, records)
    return Shown(session, cut, recovered, refused, totals.total, totals.rows, totals.caveats)


def _relief(turn: int, record: Record) -> Relief:
    reasons = Counter(edit.reason for edit in record.edits)
    return Relief(turn, record.tokens_in, record.tokens_out, dict(reasons.most_common()))


async def _cut(server: Server, sent: list[Received], records: list[Record]) -> Cut:
    """The first excerpt that kept some lines, or failing that the index of some folded steps."""
    cuts = [
        (edit, part.text)
        for got, record in zip(sent, records, strict=False)
        for edit in record.edits
        for part in got.parts
        if edit.id and part.kind == "result" and edit.id in part.text
    ]
    edit, text = max(cuts, key=lambda cut: (cut[1].count("\n") > 4, bool(cut[0].tool)))
    original = await server.store.archive.original(edit.id)
    assert original
    return Cut(edit.id, edit.tool, text, original.text)
