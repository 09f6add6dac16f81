import asyncio

import pytest

from reefline.cli import main
from reefline.server import dashboard
from reefline.server.access import Gate
from reefline.settings.model import Settings
from tests.store.fixtures import opened, store  # noqa: F401

TOKENS = {"ann": "ann-" * 5, "bob": "bob-" * 5}


@pytest.fixture
def settings(tmp_path):
    return Settings(state_dir=str(tmp_path / "state"), callers=TOKENS)


@pytest.fixture
def cli(settings, capsysbinary):
    """Runs a command, and gives its exit code, output and errors."""

    async def run(*words):
        code = await asyncio.to_thread(main, [*words, "--state-dir", settings.state_dir])
        return code, *capsysbinary.readouterr()

    return run


@pytest.fixture
async def site(settings, store, aiohttp_raw_server):  # noqa: F811
    """The dashboard behind the access gate. `tokens` has one for each caller, and the operator's."""
    gate = Gate(settings)

    async def handle(request):
        token, target = gate.take_token(request.path, request.headers)
        path = target.removeprefix("/_reefline/")
        return await dashboard.handle(request, path, store, gate.viewer(token, path))

    server = await aiohttp_raw_server(handle)
    server.tokens = TOKENS | {"operator": gate.operator_token}
    return server
