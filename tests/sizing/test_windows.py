import asyncio
import random
from contextlib import AsyncExitStack
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from reefline.errors import StoreError
from reefline.settings.model import Policy, Settings
from reefline.sizing.windows import Window, Windows, catalogue, discovery, registry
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
        return await windows.wait_until_ready(self.route, model, headers, 30)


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
        ("some", 0, 32_000, 32_000),
        ("some", 4000, 28_000, 32_000),
        ("some", 128_000, 24_000, 32_000),
        ("all", 20_000, 12_000, 12_000),
        ("all", 32_000, 24_000, 32_000),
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
    assert windows.known(world.route, MODEL, KEY | headers).source == "catalogue"
    assert windows.pending(world.route, MODEL)
    window = await world.window(windows)
    assert (window.size, window.source, window.sure) == (8192, f"upstream:{server}", server in ("ollama", "lmstudio"))
    assert windows.snapshot() == {f"upstream/{MODEL}": window}
    for got in world.provider.gets:
        assert (got.headers["authorization"], got.headers.get("cookie")) == ("Bearer secret", None)


def test_hosted_providers_are_asked_only_what_they_answer():
    asked = {name: discovery.probes_for(Route(name, base), MODEL, {}, False) for name, base in PROVIDERS.items()}
    assert asked == {"anthropic": [discovery.ANTHROPIC], "gemini": [discovery.GEMINI], "openai": [], "chatgpt": []}


async def test_ollama_is_asked_again_once_the_model_has_loaded(world):
    world.provider.pages = ollama(None)
    windows = world.start()
    assert await world.window(windows) is None
    world.provider.pages = ollama(4096)
    windows.accepted(world.route, MODEL, 100)
    assert (await world.window(windows)).size == 4096
    for pages, size in ((ollama(None), 4096), (ollama(32_768), 32_768)):
        world.provider.pages, world.now = pages, world.now + 60
        assert (await world.window(windows)).size == size


async def test_a_model_that_never_shows_as_loaded_stops_holding_requests_up(world):
    world.provider.pages = ollama(None)
    windows = world.start()
    for _ in range(20):
        await world.window(windows)
        windows.accepted(world.route, MODEL, 100)
    assert sum(got.path == "/api/ps" for got in world.provider.gets) == 1 + registry.MAX_UNSEEN


async def test_a_set_window_stands_unless_the_server_would_truncate(world):
    world.provider.pages = ollama(4096, "qwen3:8b")
    windows = world.start(window=9000, explicit=frozenset({"window"}))
    assert await world.window(windows) == Window(9000, "flag", sure=True)
    assert world.provider.gets == []
    assert (await world.window(windows, "qwen3:8b")).size == 4096
    assert (await world.window(world.start(models={"qwen*": Policy(window=2000)}), "qwen3:8b")).source == "config"


@pytest.mark.parametrize(
    "answer",
    [b"<html>", b"[1, null]", b'{"data": 1, "models": [7]}', b'{"data": [{"max_model_len": "big"}]}', b"[" * 99_999],
    ids=len,
)
async def test_nonsense_gives_no_size(world, answer):
    async def hook(got, request):
        return web.Response(body=answer)

    world.provider.hook = hook
    assert await world.window(world.start()) in (None, catalogue.listed(MODEL))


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
    assert not windows.pending(world.route, MODEL)


async def test_replay_asks_nobody(world):
    await world.window(world.start(replay="tape"))
    assert world.provider.gets == []


async def test_a_lesson_is_shared_and_expires(world):
    first, second = world.start(), world.start()
    await world.window(second)
    learned = first.learn(world.route, MODEL, Overflow(64_000, 61_000, 4000), 60_000, 200_000, 4000)
    assert learned == Window(64_000, "learned", "all")
    await first.close()
    world.now += 60
    assert await world.window(second) == await world.window(world.start()) == learned
    world.now += 24 * 3600
    assert (await world.window(second)).source == "catalogue"


@pytest.mark.parametrize(
    ("overflow", "usable"),
    [(Overflow(20_000), 15_000), (Overflow(40_000), 24_000), (Overflow(36_000, None, 16_000), 16_000)],
)
async def test_a_lesson_outranks_the_user_only_if_it_leaves_less(world, overflow, usable):
    window = world.start(window=32_000).learn(world.route, MODEL, overflow, 23_000, 70_000, 16_000)
    assert window.usable(16_000) == usable


async def test_a_success_disproves_a_lesson_everywhere(world):
    windows = world.start()
    windows.learn(world.route, MODEL, Overflow(64_000), 70_000, 200_000, 0)
    windows.accepted(world.route, MODEL, 65_000)
    assert windows.known(world.route, MODEL, {}).size == 64_000
    windows.accepted(world.route, MODEL, 90_000)
    await windows.close()
    assert (await world.window(world.start())).source == "catalogue"


@pytest.mark.parametrize("overflow", [Overflow(131_072), Overflow()])
async def test_a_refusal_of_less_than_was_accepted_is_soon_forgotten(world, overflow):
    windows = world.start()
    windows.accepted(world.route, MODEL, 500_000)
    assert windows.learn(world.route, MODEL, overflow, 140_000, 500_000, 0).size < 140_000
    world.now += 600
    assert windows.known(world.route, MODEL, {}).source == "catalogue"


@pytest.mark.parametrize(
    ("overflow", "size"), [(Overflow(), 922_000), (Overflow(bytes=True), 922_000), (Overflow(8000), 8000)]
)
async def test_giving_up_takes_back_guesses_but_not_figures(world, overflow, size):
    windows = world.start()
    windows.learn(world.route, MODEL, overflow, 9000, 30_000, 0)
    windows.gave_up(world.route, MODEL)
    window = windows.known(world.route, MODEL, {})
    assert (window.size, window.max_bytes) == (size, None)


async def test_a_refusal_that_the_window_explains_teaches_nothing(world):
    assert world.start().learn(world.route, MODEL, Overflow(), 950_000, 3_000_000, 0).source == "catalogue"


async def test_a_limit_on_bytes_leaves_the_window_alone(world):
    windows = world.start()
    assert windows.learn(world.route, "mine", Overflow(bytes=True), 900, 40_000, 0) == Window(
        None, "learned", max_bytes=30_000
    )
    window = windows.learn(world.route, MODEL, Overflow(bytes=True, max_bytes=9000), 900, 40_000, 0)
    assert (window.size, window.max_bytes) == (922_000, 9000)


@pytest.mark.parametrize("seed", range(20))
async def test_refusals_without_figures_converge(world, seed):
    rng = random.Random(seed)
    truth = rng.randrange(8000, 200_000)
    windows, tokens, refusals, size = world.start(), int(truth * rng.choice([0.1, 1.5, 4])), 0, None
    for _ in range(500):
        tokens += rng.randrange(truth // 20)
        if size and tokens > 0.8 * size:
            tokens = int(0.55 * size)
        while tokens > truth:
            size = windows.learn(world.route, MODEL, Overflow(), tokens, 0, 0).size
            tokens, refusals = int(0.55 * size), refusals + 1
        windows.accepted(world.route, MODEL, tokens)
    assert refusals <= 3
    assert 0.75 * truth <= size <= truth / 0.8


async def test_a_broken_store_costs_only_the_sharing(world):
    class Broken:
        async def get(self, *_):
            raise StoreError("down")

        put = get

    world.store = replace(world.store, values=Broken())
    world.provider.pages = SERVERS["vllm"](8192)
    windows = world.start()
    assert (await world.window(windows)).size == 8192
    windows.learn(world.route, MODEL, Overflow(4096), 5000, 0, 0)
    world.now += 60
    assert (await world.window(windows)).size == 4096


async def test_only_so_many_models_are_remembered(world):
    windows = world.start(window=9000)
    for number in range(registry.MAX_MODELS + 50):
        windows.known(world.route, f"model-{number}", {})
    assert len(windows.snapshot()) == registry.MAX_MODELS
