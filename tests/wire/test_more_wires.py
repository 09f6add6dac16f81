"""The clouds and Ollama's own API, with their real SDKs: through relief, streams, refusals and signed thinking."""

import base64
import json

import pytest

from reefline.testing.standin import Agent, Turn, coding_session
from reefline.wire.dialects import DIALECTS, endpoint_of
from reefline.wire.identity import parse_message
from tests.harness import journal, marker_ids, post
from tests.wire import sdk_clients
from tests.wire.examples import LOG, PNG, says

WINDOW = 12_000
# Each SDK, the form of its request, and the dialect that Reefline reads it in.
CLIENTS = {
    "bedrock": (sdk_clients.bedrock, "anthropic", "bedrock"),
    "converse": (sdk_clients.converse, "converse", "converse"),
    "vertex": (sdk_clients.vertex, "anthropic", "anthropic"),
    "vertex-gemini": (sdk_clients.vertex_gemini, "gemini", "gemini"),
    "foundry": (sdk_clients.foundry, "anthropic", "anthropic"),
    "azure": (sdk_clients.azure, "chat", "chat"),
    "ollama": (sdk_clients.native_ollama, "ollama", "ollama"),
}
each_client = pytest.mark.parametrize(("ask", "form", "dialect"), CLIENTS.values(), ids=CLIENTS)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _answers(provider):
    provider.script = lambda got: Turn(f"I read {got.tokens} tokens.")


def request_in(form, turns):
    request = json.loads(Agent(form, turns, stream=False).body(len(turns) - 1))
    request.pop("stream", None)
    return request


@each_client
@pytest.mark.parametrize("stream", [False, True])
async def test_a_long_history_is_relieved_and_its_usage_read(provider, proxy, ask, form, dialect, stream):
    provider.window, server = WINDOW, await proxy(window=WINDOW)
    said = await ask(server.url, request_in(form, coding_session(61)), stream)
    [got], [record] = [got for got in provider.requests if got.dialect], await journal(server)
    assert said == f"I read {got.tokens} tokens." and marker_ids(got.text) and not got.truncated
    assert (record.dialect, record.outcome, bool(record.model)) == (dialect, "relieved", True)
    assert record.usage.input == got.tokens if record.usage else (stream and dialect == "chat")
    assert any("the-key" in value or "Credential=CLIENT/" in value for value in got.headers.values())


@pytest.mark.parametrize("name", CLIENTS)
@pytest.mark.parametrize("wording", ["figures", "stream"])
async def test_a_refusal_is_recovered_unseen(provider, proxy, name, wording):
    provider.window, provider.wording, server = 20_000, wording, await proxy()
    ask, form, _ = CLIENTS[name]
    said = await ask(server.url, request_in(form, coding_session(61)), True)
    assert said == f"I read {provider.requests[-1].tokens} tokens." and provider.overflows and not provider.invalid


@each_client
async def test_the_sdk_reads_reeflines_own_refusal(provider, proxy, ask, form, dialect):
    provider.window, server = WINDOW, await proxy(window=WINDOW)
    with pytest.raises(sdk_clients.REFUSALS, match="prompt is too long"):
        await ask(server.url, request_in(form, [Turn(user="word " * 40_000)]), False)


@pytest.mark.parametrize("dialect", ["bedrock", "vertex", "converse"])
@pytest.mark.parametrize("control", [True, False])
async def test_signed_thinking_outlives_reliefs(provider, proxy, dialect, control):
    provider.window, provider.binding_control, server = WINDOW, control, await proxy(window=WINDOW)
    turns = coding_session(40)
    provider.script = lambda got: turns[provider.accepted - 1]
    exchanges = await Agent(dialect, turns, server.url).play()
    assert [exchange.error for exchange in exchanges] == [""] * 40
    assert (await journal(server))[-1].thinking == ("drop_block" if control else "removed")
    assert provider.invalid == (0 if control else 1)


@pytest.mark.parametrize("dialect", ["converse", "ollama"])
async def test_folded_histories_stay_valid_and_stable(provider, proxy, dialect):
    provider.window, server = 8000, await proxy(window=8000)
    exchanges = await Agent(dialect, coding_session(150), server.url).play(every=3)
    assert not any(exchange.error for exchange in exchanges) and not provider.invalid
    records = await journal(server)
    assert {"relieved", "planned"} <= {record.outcome for record in records}
    last = provider.requests[-1]
    assert len(last.json["messages"]) < records[-1].messages / 2 and not last.truncated


async def test_ollamas_window_is_the_one_that_the_request_sets(provider, proxy):
    request = request_in("ollama", coding_session(61)) | {"options": {"num_ctx": 8192}}
    await sdk_clients.native_ollama((server := await proxy()).url, request, True)
    assert [got.truncated for got in provider.requests if got.dialect] == [False]
    assert (await journal(server))[0].window == 8192


async def test_ollama_refuses_what_was_undercounted_and_that_is_recovered(provider, proxy):
    provider.scale, request = 0.9, request_in("ollama", coding_session(31)) | {"options": {"num_ctx": 28_000}}
    said = await sdk_clients.native_ollama((await proxy()).url, request, True)
    assert said == f"I read {provider.requests[-1].tokens} tokens." and provider.overflows
    assert not any(got.truncated for got in provider.requests)


async def test_another_makers_body_passes_unread_through_invoke_model(provider, proxy, http):
    provider.strict, agent = False, Agent("chat", coding_session(61), (server := await proxy(window=WINDOW)).url)
    agent.path = "/model/mistral.large/invoke"
    await post(http, agent, agent.body(60))
    assert provider.requests[0].body == agent.body(60) and (await journal(server))[0].outcome == "passed"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/model/arn%3Aaws%3Abedrock%2Fm/invoke-with-response-stream", ("bedrock", False, "arn:aws:bedrock/m", "")),
        ("/model/arn:aws:bedrock/m/converse", ("converse", False, "arn:aws:bedrock/m", "")),
        (
            "/v1/projects/p/locations/l/publishers/anthropic/models/m@1:streamRawPredict",
            ("anthropic", False, "m@1", ""),
        ),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict", ("anthropic", True, "", "")),
        ("/openai/deployments/prod/chat/completions", ("chat", False, "", "prod")),
        ("/api/chat", ("ollama", False, "", "")),
    ],
)
def test_a_path_names_its_dialect_and_model(path, expected):
    dialect, *rest = endpoint_of(path)
    assert (dialect.name, *rest) == expected


def test_a_moving_cache_point_is_no_part_of_a_converse_message():
    plain, marked = says("user", {"text": LOG}), says("user", {"text": LOG}, {"cachePoint": {"type": "default"}})
    assert parse_message(DIALECTS["converse"], plain).identity == parse_message(DIALECTS["converse"], marked).identity


def test_ollamas_content_stays_a_string_when_images_go_and_messages_join():
    dialect, other = DIALECTS["ollama"], base64.b64encode(b"another picture").decode()
    message = {"role": "user", "content": "Compare.", "images": [PNG, other]}
    assert parse_message(dialect, message).media[1][:3] == ("image", 100, 50)
    text, first, second = dialect.slots(message)
    first.put("<marker>")
    dialect.keep_slots(message, [text, first, second])
    dialect.join(message, {"role": "user", "content": "And this.", "images": [PNG]})
    assert message == {"role": "user", "content": "Compare.\n\n<marker>\n\nAnd this.", "images": [other, PNG]}
