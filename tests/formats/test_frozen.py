"""What an earlier Reefline stored still opens whole. The archives are never made again."""

import json
import zipfile
from pathlib import Path

import pytest

from reefline.tape.lines import unpack
from reefline.tape.reading import load
from tests.harness import marker_ids


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def tape(request, tmp_path):
    with zipfile.ZipFile(request.param) as frozen:
        frozen.extractall(tmp_path / "state")
    return load(tmp_path / "state/job.tape")


async def send(http, server, recorded):
    request = recorded.request()
    async with http.post(server.url + request.target, data=request.body, headers=request.headers) as reply:
        return await reply.read()


async def test_stored_plans_give_the_same_bytes_and_their_originals(tape, proxy, provider, http):
    server = await proxy(window=1_000_000)
    for recorded in tape.exchanges:
        await send(http, server, recorded)
    assert [got.body for got in provider.requests] == [each.forwarded()[-1].join() for each in tape.exchanges]
    ids = {id for got in provider.requests for id in marker_ids(got.text)}
    assert len(ids) > 4 and all([(await server.store.archive.original(id)).text for id in ids])


async def test_the_journal_is_read_and_totalled(tape, command):
    records = [json.loads(line) for line in (await command("log", "--json"))[1].splitlines()]
    assert [record["bytes_in"] for record in records] == [len(each.request().body) for each in tape.exchanges]
    assert f"{len(records)} requests" in (await command("report"))[1]


async def test_the_tapes_replay(tape, proxy, provider, http, tmp_path):
    for path in tape.path.parent.glob("*.tape"):
        server, whole = await proxy(replay=str(path), state_dir=str(tmp_path / path.stem)), load(path)
        for recorded in whole.exchanges:
            assert await send(http, server, recorded) == unpack(recorded.exchange.reply.body)
        assert len(whole.exchanges) > 8 and not whole.cut
    assert provider.requests == []
