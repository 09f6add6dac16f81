import asyncio
import json
import random
from contextlib import AsyncExitStack
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from reefline.errors import StoreError
from reefline.settings.model import Policy, Settings
from reefline.sizing.windows import Window, WindowQuery, Windows, catalogue, discovery, lessons, registry
from reefline.sizing.windows.lessons import Sent
from reefline.store import opened
from reefline.testing.standin import Provider
from reefline.transport.routes import PROVIDERS, Route
from reefline.wire.overflow import Overflow
from tests.sizing.servers import MODEL, SERVERS, ollama

KEY = {"authorization": "Bearer secret", "cookie": "private"}


class World:
    """An upstream, a store and a clock, on which any number of instances can be started."""

    now = 1e9

    def start(self, **settings):
        windows = Windows(Settings(**settings), self.store, self.session, lambda: self.now)
        self.stack.push_async_callback(windows.close)
        return windows

    async def window(self, windows, model=MODEL, headers=KEY):
        await windows.wait_until_ready(self.route, model, headers, 30)
        return await windows.find(WindowQuery(self.route, model, headers=headers), 10_000)

    def query(self):
        return WindowQuery(self.route, MODEL, conversation="one")

    async def refuse(self, windows, overflow, tokens):
        await windows.book.add(windows.lesson_from(self.query(), overflow, Sent(tokens, 4 * tokens, 0, 9, 9)))
        return await windows.find(self.query(), 0)


@pytest.fixture
async def world(tmp_path):
    world = World()
    async with AsyncExitStack() as world.stack:
        world.provider = await world.stack.enter_async_context(Provider())
        world.store = await world.stack.enter_async_context(opened(Settings(state_dir=str(tmp_path))))
        world.session = await world.stack.enter_async_context(aiohttp.ClientSession())
        world.route = Route("upstream", world.provider.url + "/v1")
        yield world


@pytest.mark.parametrize(
    ("reserves", "output", "usable", "ceiling"),
    [
        ("none", 8000, 32_000, 32_000),
        ("some", 0, 28_445, 32_000),
        ("some", 4000, 28_000, 32_000),
        ("some", 128_000, 24_000, 32_000),
        ("all", 4000, 28_000, 31_000),
        ("all", 32_000, 24_000, 31_000),
    ],
)
def test_the_room_that_output_leaves(reserves, output, usable, ceiling):
    window = Window(32_000, "config", reserves)
    assert (window.usable(output), window.ceiling(output)) == (usable, ceiling)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        ("claude-opus-5-6", 1_000_000),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 200_000),
        ("claude-sonnet-4-20250514", 200_000),
        ("anthropic/claude-sonnet-4.6", 1_000_000),
        ("gpt-5-2025-08-07", 272_000),
        ("gpt-5.3-codex", 272_000),
        ("gpt-5.4-mini", 272_000),
        ("GPT-6.1", 922_000),
        ("models/gemini-3.1-pro-preview", 1_048_576),
        ("gemini-2.5-flash-image", None),
        ("gpt-5.10", None),
        ("my-gpt-5", None),
    ],
)
def test_the_table_gives_input_caps(model, size):
    assert getattr(catalogue.listed(model), "size", None) == size


@pytest.mark.parametrize(("model", "size"), [("o3", 200_000), ("no-such-model", None)])
async def test_other_models_are_looked_up_and_never_guessed(world, model, size):
    assert getattr(await world.window(world.start(), model), "size", None) == size


@pytest.mark.parametrize("server", SERVERS)
async def test_a_server_is_asked_for_its_loaded_size(world, server):
    world.provider.pages = SERVERS[server](8192)
    if server == "gemini":
        world.route = Route("upstream", world.provider.url)
    headers = {"anthropic": {"anthropic-version": "2023-06-01"}, "gemini": {"x-goog-api-key": "k"}}.get(server, {})
    windows = world.start()
    window = await world.window(windows, headers=KEY | headers)
    assert (window.size, window.source, window.authoritative) == (
        8192,
        f"upstream:{server}",
        server in ("ollama", "lmstudio"),
    )
    assert windows.snapshot() == {f"upstream/{MODEL}": window}
    for got in world.provider.gets:
        assert (got.headers["authorization"], got.headers.get("cookie")) == ("Bearer secret", None)


def test_hosted_providers_are_asked_only_what_they_answer():
    asked = {
        name: discovery.probes_for(WindowQuery(Route(name, base), MODEL), False) for name, base in PROVIDERS.items()
    }
    assert asked == {"anthropic": [discovery.ANTHROPIC], "gemini": [discovery.GEMINI], "openai": [], "chatgpt": []}


async def test_ollama_is_made_to_load_the_model_as_the_request_would(world):
    async def load(got, request):
        if got.path == "/api/generate":
            loads.append(json.loads(got.body)["model"])
            world.provider.pages = ollama(default)

    world.provider.hook, windows, loads = load, world.start(), []
    for shown, default, count in ((None, 4096, 1), (4096, 4096, 1), (32_768, 4096, 2), (None, 8192, 3)):
        world.provider.pages = ollama(shown)
        assert ((await windows.find(world.query(), 10_000)).size, loads) == (default, [MODEL] * count)


async def test_a_model_that_never_shows_as_loaded_is_not_loaded_again_and_again(world):
    paths = []

    async def note(got, request):
        paths.append(got.path)

    world.provider.pages, world.provider.hook, windows = ollama(None), note, world.start()
    for _ in range(5):
        assert (await windows.find(world.query(), 10_000)).size is None
    assert paths.count("/api/generate") == 1


async def test_a_set_window_stands_unless_the_server_would_truncate(world):
    world.provider.pages = SERVERS["vllm"](4096)
    flag = {"window": 9000, "explicit": frozenset({"window"})}
    assert await world.start(**flag).find(world.query(), 10_000) == Window(9000, "flag", authoritative=True)
    world.provider.pages = ollama(4096)
    assert (await world.start(**flag).find(world.query(), 10_000)).size == 4096
    window = await world.start(models={"gpt*": Policy(window=2000)}).find(world.query(), 10_000)
    assert (window.source, window.truncates) == ("config", True)


async def test_a_beta_can_widen_the_window(world):
    query = WindowQuery(world.route, "claude-sonnet-4-5", betas=["context-1m-2025-08-07"])
    assert (await world.start().find(query, 10_000)).size == 1_000_000


@pytest.mark.parametrize(
    "answer",
    [b"<html>", b"[1, null]", b'{"data": 1, "models": [7]}', b'{"data": [{"max_model_len": "big"}]}', b"[" * 99_999],
    ids=len,
)
async def test_nonsense_gives_no_size(world, answer):
    async def hook(got, request):
        return web.Response(body=answer)

    world.provider.hook = hook
    assert (await world.window(world.start())).size in (None, catalogue.listed(MODEL).size)


async def test_redirects_are_not_followed_and_failures_back_off(world):
    async def hook(got, request):
        return web.Response(status=307, headers={"location": "/elsewhere"})

    world.provider.hook = hook
    windows = world.start()
    for _ in range(60):
        await world.window(windows)
        world.now += 10
    paths = [got.path for got in world.provider.gets]
    assert (paths.count("/v1/models"), paths.count("/elsewhere")) == (3, 0)


async def test_a_silent_server_is_waited_for_once(world):
    world.provider.hook = lambda got, request: asyncio.Event().wait()
    windows = world.start()
    assert (await windows.wait_until_ready(world.route, MODEL, {}, 0.01)).source == "catalogue"
    assert not windows.is_pending(world.query())


async def test_replay_asks_nobody(world):
    await world.window(world.start(replay="tape"))
    assert world.provider.gets == []


async def test_a_lesson_is_shared_and_expires(world):
    first, second = world.start(), world.start()
    await world.window(second)
    learned = await world.refuse(first, Overflow(64_000, 61_000, 4000), 60_000)
    assert learned == Window(64_000, "learned", "all")
    world.now += 60
    assert await world.window(second) == await world.window(world.start()) == learned
    world.now += 24 * 3600
    assert (await world.window(second)).source == "catalogue"


@pytest.mark.parametrize(
    ("overflow", "usable"),
    [(Overflow(20_000), 15_000), (Overflow(40_000), 24_000), (Overflow(36_000, None, 16_000), 24_000)],
)
async def test_a_lesson_outranks_the_user_only_if_it_leaves_less(world, overflow, usable):
    assert (await world.refuse(world.start(window=32_000), overflow, 23_000)).usable(16_000) == usable


async def test_a_newly_set_or_reported_window_outranks_a_lesson(world):
    await world.refuse(world.start(), Overflow(8000), 9000)
    assert (await world.window(world.start(window=32_000))).size == 32_000
    world.provider.pages = SERVERS["vllm"](65_536)
    assert (await world.window(world.start())).size == 65_536


async def test_a_success_disproves_a_lesson_everywhere(world):
    windows = world.start()
    await world.refuse(windows, Overflow(64_000), 70_000)
    await windows.accepted(world.query(), 65_000)
    assert (await world.window(windows)).size == 64_000
    await windows.accepted(world.query(), 90_000)
    assert (await world.window(world.start())).source == "catalogue"


@pytest.mark.parametrize("overflow", [Overflow(131_072), Overflow()])
async def test_a_refusal_of_less_than_was_accepted_is_soon_forgotten(world, overflow):
    windows = world.start()
    await windows.accepted(world.query(), 500_000)
    assert (await world.refuse(windows, overflow, 140_000)).size < 140_000
    world.now += 600
    assert (await windows.find(world.query(), 0)).source == "catalogue"


@given(
    st.sampled_from(["tokens", "bytes", "images", "messages", "string"]),
    st.booleans(),
    st.sampled_from([{"access": "other"}, {"model": "other"}, {"route": Route("a", "b")}, {"conversation": "other"}]),
)
def test_a_lesson_limits_only_its_own_unit_and_reaches_only_as_far_as_its_evidence(about, named, change):
    query, base = WindowQuery(Route("a", "a"), MODEL, "key", conversation="one"), Window(90_000, "catalogue")
    field = "size" if about == "tokens" else f"max_{about}"
    refusal = Overflow(about=about, **{"window" if about == "tokens" else field: 5000 if named else None})
    lesson = lessons.from_refusal(query, refusal, Sent(*[8000] * 5), base, 0, 0)
    window = lessons.apply([lesson], base)
    assert getattr(window, field) == (5000 if named else 6000)
    assert window.size == base.size or about == "tokens"
    assert lesson.binds(query)
    assert lesson.binds(replace(query, **change)) == (named and "conversation" in change)


@pytest.mark.parametrize("seed", range(10))
async def test_refusals_without_figures_converge(world, seed):
    rng = random.Random(seed)
    truth = rng.randrange(8000, 200_000)
    windows, tokens, refusals, size = world.start(), int(truth * rng.choice([0.1, 1.5, 4])), 0, None
    for _ in range(200):
        tokens += rng.randrange(truth // 20)
        if size and tokens > 0.8 * size:
            tokens = int(0.55 * size)
        while tokens > truth:
            size = (await world.refuse(windows, Overflow(), tokens)).size
            tokens, refusals = int(0.55 * size), refusals + 1
        await windows.accepted(world.query(), tokens)
    assert refusals <= 3
    assert 0.75 * truth <= size <= truth / 0.8


async def test_a_broken_store_costs_only_the_sharing(world):
    class Broken:
        async def get(self, *_):
            raise StoreError("down")

    world.store = replace(world.store, values=Broken())
    windows = world.start()
    await world.refuse(windows, Overflow(4096), 5000)
    world.now += 60
    assert (await world.window(windows)).size == 4096


async def test_only_so_many_models_are_remembered(world):
    windows = world.start(window=9000)
    for number in range(registry.MAX_MODELS + 50):
        await windows.find(WindowQuery(world.route, f"model-{number}"), 0)
    assert len(windows.snapshot()) == registry.MAX_MODELS
