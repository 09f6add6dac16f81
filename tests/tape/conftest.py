import itertools

import pytest
from aiohttp import web

from reefline.server.app import serving
from reefline.settings.model import Settings
from tests.harness import running_proxy


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "job.tape"


@pytest.fixture
def recording(provider, tape, tmp_path):
    def start(**settings):
        options = {"upstream": provider.url, "state_dir": str(tmp_path / "state"), "record": str(tape)}
        return running_proxy(**options | settings)

    return start


@pytest.fixture
def replaying(provider, tape, tmp_path):
    """Each replay starts from no state. Its upstream is the provider, so that a test can see that it got nothing."""
    folders = (str(tmp_path / f"fresh-{number}") for number in itertools.count())

    def start(**settings):
        options = {"port": 0, "upstream": provider.url, "state_dir": next(folders), "replay": str(tape)}
        quiet = {"judge": "off", "tokenizer": "bytes", "explicit": frozenset(settings)}
        return serving(Settings(**options | quiet | settings), quiet=True)

    return start


@pytest.fixture
def send(http):
    """Sends a path and a body, and gives the status and the reply's bytes."""

    async def send(server, request):
        async with http.post(server.url + request[0], json=request[1]) as reply:
            return reply.status, await reply.read()

    return send


@pytest.fixture
def answering(provider):
    """Has the provider give this reply to everything."""

    def answer(body=b"{}", content_type="application/json"):
        async def hook(got, request):
            return web.Response(body=body, content_type=content_type)

        provider.hook = hook

    answer()
    return answer
