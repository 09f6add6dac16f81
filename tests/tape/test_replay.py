import asyncio
import json

import anthropic
import openai
import pytest
from aiohttp import ClientPayloadError, web
from google import genai

from reefline.tape.reading import load
from reefline.testing.standin import DIALECTS, FURTHER_DIALECTS, Agent, Provider, Turn, coding_session
from tests.harness import journal, marker_ids

HELLO = [{"role": "user", "content": "Hello."}]


def asking(url, text):
    return Agent("chat", [Turn(user=text)], url, stream=False)


def replies(exchanges):
    return [(each.status, each.headers.get("content-type"), each.body) for each in exchanges]


def outline(records):
    return [(r.outcome, r.overflows, r.bytes_in, r.bytes_out, r.conversation, r.window, bool(r.plan)) for r in records]


async def through_the_sdks(url):
    heard = []
    async with anthropic.AsyncAnthropic(base_url=url, api_key="key") as client:
        for stream in (False, True):
            create = client.messages.with_streaming_response.create
            async with create(model="m", max_tokens=9, messages=HELLO, stream=stream) as reply:
                heard.append(await reply.read())
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="key") as client:
        for api, history in ((client.chat.completions, "messages"), (client.responses, "input")):
            for stream in (False, True):
                async with api.with_streaming_response.create(model="m", stream=stream, **{history: HELLO}) as reply:
                    heard.append(await reply.read())
    async with genai.Client(api_key="key", http_options={"base_url": url}).aio as client:
        chunks = await client.models.generate_content_stream(model="gemini-3-pro", contents="Hello.")
        answers = [chunk async for chunk in chunks]
        answers.append(await client.models.generate_content(model="gemini-3-pro", contents="Hello."))
        heard.append("".join(each.model_dump_json(exclude={"sdk_http_response"}) for each in answers).encode())
    return heard


async def test_the_sdks_get_the_same_bytes_with_the_upstream_gone(recording, replaying):
    async with Provider(script=lambda got: Turn("Ahoy")) as gone, recording(upstream=gone.url) as server:
        recorded = await through_the_sdks(server.url)
    async with replaying(upstream=gone.url) as server:
        assert await through_the_sdks(server.url) == recorded
        assert server.tape.unplayed() == []
    assert all(b"Ahoy" in each for each in recorded)


@pytest.mark.parametrize("dialect", [*DIALECTS, *FURTHER_DIALECTS])
@pytest.mark.parametrize("window", [9000, None], ids=["window set", "learned from refusals"])
async def test_a_long_job_goes_the_same_way(provider, recording, replaying, dialect, window):
    if dialect == "ollama" and not window:
        pytest.skip("Ollama cuts a prompt that is too long, instead of refusing it")
    provider.window = 9000
    async with recording(window=window) as server:
        recorded = await Agent(dialect, coding_session(40), server.url).play()
        then = await journal(server)
    sent, ids = len(provider.requests), marker_ids(provider.requests[-1].text)
    for strict in (False, True):
        async with replaying(strict=strict) as server:
            played = await Agent(dialect, coding_session(40), server.url).play()
            now = await journal(server)
            assert ids and all([await server.store.archive.original(id) for id in ids])
            assert all([await server.store.plans.plan(record.plan) for record in now if record.plan])
        assert replies(played) == replies(recorded) and outline(now) == outline(then)
        assert {each.headers["X-Reefline-Request"] for each in played} == {record.id for record in now}
    assert len(recorded) == 40 and len(provider.requests) == sent and bool(provider.overflows) == (window is None)


async def test_a_recording_that_began_under_an_earlier_plan_replays_strictly(proxy, recording, replaying):
    agent = Agent("chat", coding_session(40), (await proxy(window=9000)).url)
    await agent.play(30)
    again = agent.fork(30)
    async with recording(window=9000) as server:
        agent.url = server.url
        recorded = await agent.play()
    async with replaying(strict=True) as server:
        again.url = server.url
        assert replies(await again.play()) == replies(recorded)


async def test_strict_mode_fails_on_other_settings_and_plain_replay_does_not(recording, replaying):
    async with recording(window=9000) as server:
        await Agent("chat", coding_session(30), server.url).play()
    for strict in (False, True):
        async with replaying(strict=strict, trigger=0.5) as server:
            last = (await Agent("chat", coding_session(30), server.url).play())[-1]
        assert ("today's rules would forward other bytes" in last.error) == strict == bool(server.tape.failures)


async def test_the_window_is_enforced_alike_in_both_modes(recording, replaying):
    text = "word " * 3000
    async with recording(window=50_000) as server:
        assert not (await asking(server.url, text).step()).error
    async with replaying(window=2000) as server:
        assert "maximum context length" in (await asking(server.url, text).step()).error


async def test_parallel_requests_match_in_any_order_and_identical_ones_in_sequence(provider, recording, replaying):
    provider.script = [Turn(f"Answer {number}") for number in range(4)]
    async with recording() as server:
        recorded = [(await asking(server.url, text).step()).body for text in ("A", "B", "A", "C")]
    async with replaying() as server:
        played = await asyncio.gather(*(asking(server.url, text).step() for text in "CBA"))
        assert [each.body for each in played] == [recorded[3], recorded[1], recorded[0]]
        assert (await asking(server.url, "A").step()).body == recorded[2] != recorded[0]
        assert "already been played" in (await asking(server.url, "A").step()).error


async def test_a_miss_names_the_difference_and_is_neither_sent_nor_retried(provider, recording, replaying):
    async with recording() as server:
        for text in ("Count the stars.", "Sort the list by size."):
            await asking(server.url, text).step()
    body = json.loads(asking("", "Sort the list by name.").body(0))
    async with replaying() as server, openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="key") as client:
        with pytest.raises(openai.BadRequestError, match=r"exchange 2.*messages\[1\]\.content.*size.*name"):
            await client.chat.completions.create(**body)
    assert len(server.tape.failures) == 1 and len(provider.requests) == 2


async def test_misses_can_be_added(provider, recording, replaying):
    async with recording() as server:
        await asking(server.url, "Old.").step()
    for settings in ({"record_misses": True}, {}):
        async with replaying(**settings) as server:
            assert [(await asking(server.url, text).step()).error for text in ("New.", "Old.")] == ["", ""]
    assert len(provider.requests) == 2


async def test_errors_and_broken_streams_replay_as_they_were(provider, recording, replaying):
    async def fail(got, request):
        if b"Limit" in got.body:
            return web.json_response({"error": {"message": "Slow down"}}, status=429, headers={"Retry-After": "7"})
        await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        await stream.write(b'data: {"choices":[{"delta":{"content":"Hal"}}]}\n\n')
        request.transport.close()
        return stream

    provider.hook = fail
    for start in (recording, replaying):
        async with start() as server:
            limited = await asking(server.url, "Limit").step()
            assert (limited.status, limited.error, limited.headers["Retry-After"]) == (429, "Slow down", "7")
            with pytest.raises(ClientPayloadError):
                await asking(server.url, "Break").step()
    assert len(provider.requests) == 2


async def test_a_stream_is_not_held_back_and_its_chunks_are_kept(provider, recording, replaying, http, tape):
    first, second = (b'data: {"choices":[{"delta":{"content":"%d"}}]}\n\n' % number for number in (1, 2))
    heard = asyncio.Event()

    async def in_step(got, request):
        await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        await stream.write(first)
        await heard.wait()
        await stream.write(second)
        return stream

    provider.hook = in_step
    for start in (recording, lambda: replaying(pace="recorded")):
        async with start() as server:
            agent = asking(server.url, "Count.")
            async with http.post(agent.url + agent.path, data=agent.body(0)) as reply:
                assert await reply.content.readexactly(len(first)) == first
                heard.set()
                assert await reply.content.read() == second
    assert [size for _, size in load(tape).exchanges[0].exchange.reply.chunks if size] == [len(first), len(second)]


async def test_reeflines_own_connection_error_is_not_recorded_and_replaces_no_tape(recording, tape):
    async with Provider() as gone, recording(upstream=gone.url) as server:
        await asking(server.url, "Hello.").step()
    before = tape.read_bytes()
    for options in ({"record": None, "replay": str(tape), "record_misses": True}, {"overwrite": True}):
        async with recording(upstream=gone.url, **options) as server:
            assert (await asking(server.url, "Again.").step()).status == 502
        assert "was not recorded" in server.tape.failures[0]
        assert tape.read_bytes() == before and list(tape.parent.glob("*.tape*")) == [tape]


async def test_a_request_that_gets_through_on_a_retry_is_recorded_once(provider, recording, tape):
    async def drop(got, request):
        request.transport.close()

    async with recording() as server:
        provider.hook = drop
        assert (await asking(server.url, "Hello.").step()).status == 502
        provider.hook = None
        assert (await asking(server.url, "Hello.").step()).status == 200
    assert server.tape.failures == [] and [each.exchange.reply.status for each in load(tape).exchanges] == [200]
