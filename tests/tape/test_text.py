"""The text layout holds the same bytes as the compressed one, and can be reviewed."""

import difflib
import gzip
import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import settings as tried
from hypothesis import strategies as st

from reefline.tape import file, lines
from reefline.tape.bodies import split
from reefline.tape.compare import compare
from reefline.tape.file import TapeError
from reefline.tape.reading import load, loads
from reefline.tape.text import layout
from reefline.testing.standin import DIALECTS, Agent, coding_session
from tests.tape.histories import request
from tests.tape.streams import EVENTS, streamed

PROMPT = "\n".join(f"Rule {number}: be careful with thing {number}." for number in range(40))
texts = st.text(st.sampled_from('ab .,{"\\n\n\r\t\x00\x1b\u2028é。>|'), max_size=150)
histories = st.lists(texts, max_size=4).map(
    lambda said: json.dumps({"messages": said, "n": 1}, indent=len(said) or None)
)
bodies = st.one_of(st.binary(max_size=40), texts.map(str.encode), histories.map(str.encode))


def held(tape):
    return [
        (each.parts(), each.forwarded(), [a.reply and a.reply.readable() for a in each.exchange.attempts], each.figures)
        for each in tape.exchanges
    ] + [(each.exchange.reply.status, each.exchange.reply.readable(), each.exchange.seen) for each in tape.exchanges]


@tried(max_examples=80)
@given(st.lists(st.tuples(bodies, bodies, bodies), min_size=1, max_size=3))
def test_any_bytes_come_back_even_after_git_has_changed_the_line_ends(tmp_path, exchanges):
    table, entries = lines.BodyTable(), [lines.Recording("0", 0, lines.RecordedSettings())]
    for number, (received, forwarded, replied) in enumerate(exchanges * 2):
        body, attempt = table.add(split(received)), lines.Attempt([], table.add(split(forwarded or received)))
        reply = lines.Reply(200, "OK", [], lines.pack(replied), [])
        fields = {"method": "POST", "route": "r", "target": "/", "headers": [], "attempts": [attempt], "reply": reply}
        entries += [*table.drain(), lines.Exchange(number=number, time=0, ms=0, body=body, **fields)]
    tape = loads(tmp_path, file.HEADER + file.encode(entries))
    text = layout.HEADER + tape.as_text(tape.exchanges, timed=False)
    assert all(line.isprintable() and line == line.rstrip() for line in text.decode().split("\n"))
    assert held(loads(tmp_path, text.replace(b"\n", b"\r\n"))) == held(tape)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_long_job_with_refusals_replays_strictly_and_can_be_added_to(
    provider, recording, replaying, send, tape, dialect
):
    provider.window = 9000
    async with recording(tape_format="text") as server:
        recorded = await Agent(dialect, coding_session(30), server.url).play()
    assert provider.overflows and tape.stat().st_size < sum(each.sent for each in recorded) / 2
    before = tape.read_text()
    async with replaying(strict=True, record_misses=True) as server:
        played = await Agent(dialect, coding_session(30), server.url).play()
        await send(server, request(user="One more."))
    assert [each.body for each in played] == [each.body for each in recorded] and server.tape.failures == []
    assert tape.read_text().startswith(before) and len(load(tape).exchanges) == 31


async def test_a_changed_line_of_a_prompt_is_one_changed_line(recording, answering, send, tape):
    versions = []
    for prompt in PROMPT, PROMPT, PROMPT.replace("careful with thing 17", "cordial with thing 17"):
        async with recording(tape_format="text", overwrite=True) as server:
            for question in "AB":
                await send(server, request(system=prompt, user=question))
        versions.append(tape.read_text().splitlines())
    assert versions[0] == versions[1]
    assert [line for line in difflib.ndiff(*(each[:-1] for each in versions[1:])) if line[0] in "+-"] == [
        r"-         >Rule 17: be careful with thing 17.\n",
        r"+         >Rule 17: be cordial with thing 17.\n",
    ]


async def test_a_compressed_reply_is_readable_and_can_be_edited(provider, recording, replaying, send, tape):
    async def compressed(got, _):
        return web.Response(body=gzip.compress(b'{"text":"Ahoy"}'), headers={"Content-Encoding": "gzip"})

    provider.hook = compressed
    async with recording(tape_format="text") as server:
        await send(server, request())
    tape.write_bytes(b"\xef\xbb\xbf" + tape.read_bytes().replace(b"Ahoy", b"Good morning").replace(b"\n", b"\r\n"))
    async with replaying() as server:
        assert await send(server, request()) == (200, b'{"text":"Good morning"}')


async def test_a_cut_or_conflicted_tape_never_gives_half_a_reply(recording, answering, send, tape):
    async with recording(tape_format="text") as server:
        for question in "AB":
            await send(server, request(user=question))
    whole = tape.read_text().splitlines(keepends=True)
    tape.write_text("".join(whole[:-4]))
    assert load(tape).cut and len(load(tape).exchanges) == 1
    tape.write_text("".join([*whole[:7], "<<<<<<< HEAD\n", *whole[7:]]))
    with pytest.raises(TapeError, match="damaged at line 8"):
        load(tape)


@pytest.mark.parametrize("form", EVENTS)
async def test_diff_reads_a_stream_however_it_was_cut(recording, answering, send, tmp_path, form):
    for name, text, size in ("a", "Sorted by size.", 4), ("b", "Sorted by size.", 3), ("c", "Sorted by name.", 4):
        answering(*streamed(form, text, size))
        async with recording(record=str(tmp_path / name)) as server:
            await send(server, request())
    a, b, c = (load(tmp_path / name) for name in "abc")
    assert list(compare(a, b, server.settings)) == []
    assert [each.now for each in compare(a, c, server.settings)] == ['"Sorted by name."']


async def test_diff_ignores_a_providers_ids_and_timings(recording, answering, send, command, tmp_path):
    for n, layout_name in enumerate(("text", "zstd")):
        volatile = {"id": f"c-{n}", "created": n, "timings": {"predicted_ms": n / 3}, "eval_duration": n}
        answering(json.dumps({"choices": [{"message": {"content": "Hi"}}], **volatile}).encode())
        async with recording(record=str(tmp_path / layout_name), tape_format=layout_name) as server:
            await send(server, request(calls=[(f"call_{n}", {})], results=[(f"call_{n}", "Done")]))
    assert (await command("tape", "diff", tmp_path / "text", tmp_path / "zstd"))[0] == 0
