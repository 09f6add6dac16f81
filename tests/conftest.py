import asyncio
import os
import sys
from contextlib import AsyncExitStack

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from reefline.testing.standin import Provider
from tests.harness import running_proxy

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _away_from_the_users_own_settings(monkeypatch, tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("REEFLINE_")]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "home"))


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
async def proxy(provider, tmp_path):
    """`await proxy(window=8000)` starts one in front of the provider. All of a test's proxies share their state."""
    async with AsyncExitStack() as stack:

        async def start(**settings):
            defaults = {"upstream": provider.url, "state_dir": str(tmp_path / "state")}
            return await stack.enter_async_context(running_proxy(**defaults | settings))

        yield start


@pytest.fixture
async def http():
    """A client that adds, decodes and remembers nothing."""
    automatic = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
    jar = aiohttp.DummyCookieJar()
    async with aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=automatic, cookie_jar=jar) as session:
        yield session


@pytest.fixture
def command(tmp_path):
    """`await command("explain")` runs the real command on the proxies' state, and gives its code, output and errors."""

    async def run(*words):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "reefline", *words, "--state-dir", tmp_path / "state", stdout=pipe, stderr=pipe
        )
        output, errors = await process.communicate()
        return process.returncode, output.decode(), errors.decode()

    return run
