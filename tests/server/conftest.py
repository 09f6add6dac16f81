import pytest

from tests.server.process import Served


@pytest.fixture
async def serve(provider, tmp_path):
    """`await serve(window=8000)` starts a process in front of the provider. A test's processes share their state."""
    started = []

    async def start(**options):
        started.append(served := Served(**{"upstream": provider.url, "state_dir": tmp_path / "state"} | options))
        return await served.start()

    yield start
    for served in started:
        await served.kill()
