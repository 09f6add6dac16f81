import json
import random
import shutil
import subprocess

import pytest
import zstandard
from aiohttp import web

from reefline.tape.file import TapeError
from reefline.tape.reading import load
from reefline.testing.standin import Agent, Turn, coding_session
from tests.server.process import Served, until


def text_of(tape):
    with tape.open("rb") as file:
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read()


@pytest.fixture
async def recorded(recording, tape):
    async with recording(window=9000) as server:
        await Agent("chat", coding_session(25), server.url).play()
    return tape


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs the zstd command")
def test_zstd_reads_it_and_the_plain_lines_are_a_tape_too(recorded, tmp_path):
    text = subprocess.run(["zstd", "-dc", recorded], capture_output=True, check=True).stdout
    assert [json.loads(line)["type"] for line in text.splitlines()].count("exchange") == 25
    (plain := tmp_path / "saved.jsonl").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n").rstrip())
    assert [each.request().body for each in load(plain).exchanges] == [
        each.request().body for each in load(recorded).exchanges
    ]


async def test_a_tape_grows_with_the_conversation_and_not_its_square(recording, tape):
    async with recording(window=16_000) as server:
        exchanges = await Agent("anthropic", coding_session(150), server.url, stream=False).play()
    assert tape.stat().st_size < 1.5 * exchanges[-1].sent
    assert [len(each.request().body) for each in load(tape).exchanges] == [each.sent for each in exchanges]


async def test_a_killed_recording_replays_its_whole_exchanges(provider, replaying, tape, tmp_path):
    served = await Served(upstream=provider.url, state_dir=tmp_path / "state", record=tape, window=9000).start()
    try:
        recorded = await Agent("chat", coding_session(20), served.url).play()
        await until(lambda: len(load(tape).exchanges) == 20)
    finally:
        await served.kill()
    async with replaying() as server:
        played = await Agent("chat", coding_session(20), server.url).play()
    assert [each.body for each in played] == [each.body for each in recorded]


def test_a_tape_cut_anywhere_keeps_what_came_before(recorded):
    data, whole, counts = recorded.read_bytes(), [each.exchange for each in load(recorded).exchanges], []
    for size in sorted(random.Random(1).sample(range(400, len(data)), 60)):
        recorded.write_bytes(data[:size])
        kept = [each.exchange for each in load(recorded).exchanges]
        assert kept == whole[: len(kept)]
        counts.append(len(kept))
    assert counts == sorted(counts) and counts[-1] > 20


def test_a_changed_bit_is_never_read_as_something_else(recorded):
    data, whole, dice = recorded.read_bytes(), [each.exchange for each in load(recorded).exchanges], random.Random(2)
    for at in dice.sample(range(len(data)), 100):
        recorded.write_bytes(data[:at] + bytes([data[at] ^ 1 << dice.randrange(8)]) + data[at + 1 :])
        try:
            assert [each.exchange for each in load(recorded).exchanges] == whole
        except TapeError as error:
            assert "damaged" in str(error) or "not a Reefline tape" in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"interactions: []\n", "is not a Reefline tape"),
        (zstandard.compress(b'{"messages": []}\n'), "is not a Reefline tape"),
        (b'{"type":"reefline-tape","version":99}\n', "is from a newer Reefline"),
        (b'{"type":"reefline-tape","version":1}\n{"type":"links","after":7,"pieces":[3]}\n', "is damaged at line 2"),
        (None, "cannot read the tape"),
    ],
    ids=["empty", "foreign", "foreign zstd", "newer", "damaged", "missing"],
)
async def test_a_bad_tape_is_named_for_what_it_is(command, tape, content, message):
    if content is not None:
        tape.write_bytes(content)
    for words in (("tape", "show"), ("serve", "--port", "0", "--replay")):
        code, _, errors = await command(*words, tape)
        assert code == 1 and message in errors and "Traceback" not in errors


async def test_a_tape_is_replaced_only_when_asked(recorded, recording):
    before = recorded.read_bytes()
    with pytest.raises(TapeError, match="--overwrite"):
        async with recording():
            pass
    assert recorded.read_bytes() == before
    async with recording(overwrite=True):
        assert load(recorded).exchanges == []


async def test_credentials_and_named_text_stay_off_it(provider, recording, replaying, tape):
    async def echo(got, request):
        reply = web.json_response({"echo": got.headers["Authorization"], "also": "ACCOUNT-1234"})
        reply.set_cookie("session", "SECRET-from-the-server")
        return reply

    def agent(url):
        names = ("X-Api-Key", "X-Goog-Api-Key", "X-Made-Up-By-A-Gateway")
        headers = {name: f"SECRET-in-{name}" for name in names}
        headers |= {"authorization": "Bearer SECRET-in-a-bearer", "Cookie": "id=SECRET-in-a-cookie"}
        made = Agent("chat", [Turn(user="Close ACCOUNT-1234.")], url, headers=headers)
        made.path += "?key=SECRET-in-a-query"
        return made

    provider.hook = echo
    async with recording(redact=(r"ACCOUNT-\d+",)) as server:
        assert b"ACCOUNT-1234" in (await agent(server.url).step()).body
    assert b"SECRET" not in text_of(tape) and b"ACCOUNT" not in text_of(tape)
    async with replaying() as server:
        assert (await agent(server.url).step()).events == [{"echo": "Bearer [redacted]", "also": "[redacted]"}]


async def test_show_lists_exchanges_and_prints_one(recorded, command):
    code, table, _ = await command("tape", "show", recorded)
    assert code == 0 and "25 exchanges" in table and "relieved" in table
    last = json.loads((await command("tape", "show", recorded, "25", "--json"))[1])
    assert last["request"]["body"] == json.loads(Agent("chat", coding_session(25)).body(24))
    assert "reef:" in json.dumps(last["forwarded"][0]["body"])
    assert "no exchange 26" in (await command("tape", "show", recorded, "26"))[2]


async def test_diff_shows_the_first_difference_as_text(recording, command, tmp_path):
    for name, text in (("a", "Sort by size."), ("b", "Sort by size."), ("c", "Sort by \x1b[2Jname.")):
        async with recording(record=str(tmp_path / name)) as server:
            await Agent("chat", [Turn(user=text)], server.url).play()
    assert (await command("tape", "diff", tmp_path / "a", tmp_path / "b"))[0] == 0
    code, output, _ = await command("tape", "diff", tmp_path / "a", tmp_path / "c")
    assert code == 1 and "messages[1].content" in output and "size" in output and "\x1b" not in output
