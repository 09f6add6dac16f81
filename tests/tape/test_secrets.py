"""What is recognisably a secret stays off a tape, and the tape still replays."""

import json

import pytest

from reefline.tape.reading import load
from reefline.testing.standin import Agent, Call, Turn, coding_session
from tests.tape.histories import output, request
from tests.tape.streams import EVENTS, joined, streamed

DOT_ENV = """PORT=8080
OPENAI_API_KEY=sk-proj-@
DB_PASSWORD=pw@
export SESSION_SECRET="s@"
DATABASE_URL=postgres://app:u@\0db/main
CREDENTIALS=/etc/app/key.json
MAX_TOKEN=4096
-----BEGIN RSA PRIVATE KEY-----
k@
l@
-----END RSA PRIVATE KEY-----
"""
CODE = """password = "hunter2"
token = lexer.next_token()
api_key = os.environ["API_KEY"]
client = Client(api_key="sk-your-key-goes-here", secret=settings.oauth2_client_secret)
headers = {"Authorization": f"Bearer {token}"}
API_KEY=${OTHER_KEY}
url = "postgres://app:${PASSWORD}@db/main"
"""


def dot_env(word):
    return DOT_ENV.replace("@", word * 12).replace("\0", "@")


def all_on(tape):
    tape = load(tape)
    return tape.json_lines() + b"".join(each.exchange.reply.readable() for each in tape.exchanges)


async def test_a_dot_env_file_is_masked_and_counted_and_still_matches(recording, replaying, answering, send, tape):
    async with recording() as server:
        for _ in range(2):
            await send(server, output(dot_env("Qx7")))
    assert b"Qx7" not in all_on(tape) and "masked 5 secrets" in server.tape.summary()
    assert all(kept in all_on(tape) for kept in (b"PORT=8080", b"/etc/app/key.json", b"MAX_TOKEN=4096"))
    async with replaying(strict=True) as server:
        status, said = await send(server, output(dot_env("Zy9").replace("MAX_TOKEN=4096", "MAX_TOKEN=1")))
        assert status == 400 and b"MAX_TOKEN=1" in said and b"Zy9" not in said
        assert [(await send(server, output(dot_env(word))))[0] for word in ("Qx7", "Zy9")] == [200, 200]
    assert "Zy9" not in server.tape.summary()


async def test_masking_can_be_turned_off(recording, answering, send, tape):
    async with recording(mask_secrets=False) as server:
        await send(server, output(dot_env("Qx7")))
    assert b"[redacted" not in all_on(tape)


@pytest.mark.parametrize("form", EVENTS)
async def test_a_secret_that_a_reply_repeats_is_masked_and_given_back(
    recording, replaying, answering, send, tape, form
):
    def said(word):
        return json.dumps({"command": f"login pw{word * 12} && use sk-proj-{word * 12}"})

    answering(*streamed(form, said("Qx7")))
    async with recording() as server:
        await send(server, output(dot_env("Qx7")))
    assert "Qx7" not in joined(form, load(tape).exchanges[0].exchange.reply.readable())
    async with replaying() as server:
        assert joined(form, (await send(server, output(dot_env("Zy9"))))[1]) == said("Zy9")


async def test_code_that_only_looks_like_a_secret_stays_as_it_is(recording, replaying, answering, send, tape):
    written = CODE + 'DB_PASSWORD=changeme1\nkey = "AKIAIOSFODNN7EXAMPLE"\ntoken = "abc123def456ghi789"'
    answering(body := json.dumps({"text": written}).encode())
    async with recording() as server:
        await send(server, output(CODE))
    assert b"[redacted" not in all_on(tape)
    async with replaying() as server:
        assert await send(server, output(CODE)) == (200, body)


async def test_a_key_is_found_in_a_reply_alone_and_by_its_fields_name(recording, answering, send, tape):
    answering(json.dumps({"text": f"It is ghp_{'Qx7' * 12}."}).encode())
    async with recording() as server:
        await send(server, request(mcp_servers=[{"authorization_token": "Qx7" * 5}]))
    assert b"Qx7" not in all_on(tape) and "masked 2 secrets" in server.tape.summary()


async def test_a_long_job_that_reads_secrets_replays_strictly(recording, replaying, tape):
    turns = coding_session(30)
    turns.insert(1, Turn("Reading.", (Call("Bash", {"command": "cat .env"}, dot_env("Qx7") * 20),)))
    async with recording(window=9000) as server:
        await Agent("chat", turns, server.url).play()
    assert b"Qx7" not in all_on(tape) and any(each.edited for each in load(tape).exchanges)
    async with replaying(strict=True) as server:
        assert len(await Agent("chat", turns, server.url).play()) == 31 and server.tape.failures == []
    assert "could not check" in server.tape.summary()
