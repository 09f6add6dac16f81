"""When relief engages, when it declines, and what the journal says."""

import json
import logging
import re
import time

import pytest

from reefline.settings.model import Policy
from reefline.testing.standin import DIALECTS, Agent, Call, Turn, coding_session
from reefline.transport.routes import Route
from tests.harness import journal, marker_ids, post

COUNTING = {
    "anthropic": "/v1/messages/count_tokens",
    "responses": "/v1/responses/input_tokens",
    "gemini": "/v1beta/models/gemini-3-pro:countTokens",
}


def log_of(lines, word="entry"):
    return "\n".join(f"{word} {number}: worker_{number * 7919 % 1000} finished its batch" for number in range(lines))


def outcomes(records):
    return [record.outcome for record in records]


@pytest.mark.parametrize("scale", [0.15, 0.3, 0.9])
async def test_relief_follows_the_providers_own_count(provider, proxy, scale):
    provider.scale, provider.window = scale, 40_000 * scale / 0.3
    server = await proxy(window=int(provider.window), trigger=0.8, target=0.55)
    await Agent("chat", coding_session(130), server.url).play()
    records = await journal(server)
    first = outcomes(records).index("relieved")
    assert records[first - 1].usage.input <= 1.01 * records[first].trigger < 1.02 * records[first].tokens_in
    assert 0.45 < records[first].usage.input / records[first].usable < 0.6
    assert all(abs(record.tokens_out / record.usage.input - 1) < 0.02 for record in records[20:first])
    assert records[first].edits and records[first].cache_miss == "edit" and records[first + 1].cache_miss == ""
    assert provider.overflows == 0


async def test_usage_that_is_far_too_low_is_not_believed(provider, proxy):
    provider.scale, server = 0.001, await proxy(window=12_000)
    await Agent("chat", coding_session(50), server.url).play()
    assert max(len(got.body) for got in provider.requests) < 12_000 * 4


async def test_an_unknown_window_is_not_guessed_and_is_logged_once(provider, proxy, caplog):
    server = await proxy()
    agent = Agent("chat", coding_session(60), server.url, model="a-model-of-my-own")
    await server.windows.wait_until_ready(Route("upstream", provider.url), "a-model-of-my-own", {}, 60)
    with caplog.at_level(logging.WARNING, "reefline"):
        await agent.play(every=10)
        records = await journal(server)
    assert {(r.outcome, r.reason, r.window) for r in records} == {("untouched", "unknown-window", None)}
    assert caplog.text.count("is unknown") == 1


async def test_a_trigger_in_tokens_needs_no_window_and_a_policy_sets_it_by_model(provider, proxy):
    server = await proxy(models={"mine-*": Policy(trigger=8000)})
    await Agent("chat", coding_session(60), server.url, model="mine-7b").play()
    assert max(got.tokens for got in provider.requests) <= 8100
    assert "relieved" in outcomes(await journal(server))


async def test_shadow_mode_journals_a_plan_that_binds_nothing(provider, proxy):
    server = await proxy(window=12_000, shadow=True)
    agent = Agent("anthropic", coding_session(60), server.url)
    await agent.play(50)
    assert [got.body for got in provider.requests] == [agent.body(turn) for turn in range(50)]
    last = (records := await journal(server))[-1]
    assert "relieved" in outcomes(records) and all(record.shadow for record in records)
    assert last.tokens_out < 12_000 < last.tokens_in and last.bytes_out == last.bytes_in
    agent.url = (await proxy(window=500_000)).url
    await agent.step()
    assert provider.requests[-1].body == agent.body(50)


async def test_a_small_saving_is_declined_and_not_tried_on_every_turn_until_the_request_would_not_fit(provider, proxy):
    provider.window, server = 20_000, await proxy(window=20_000)
    steps = [Turn("Next.", (Call("Bash", {"command": f"step {n}"}, log_of(12, f"s{n}")),)) for n in range(45)]
    turns = [steps[0]._replace(user=log_of(1100, "spec")), *steps[1:]]
    await Agent("chat", turns, server.url).play()
    records = await journal(server)
    declined = [record.reason.partition(":")[0] for record in records if record.outcome == "declined"]
    assert (
        declined[0] in ("saves-too-little", "nothing-to-cut") and declined.count("declined-lately") > len(declined) / 2
    )
    first = records[outcomes(records).index("relieved")]
    assert first.tokens_in > first.usable or first.tokens_out <= 0.75 * first.tokens_in
    assert provider.overflows == 0 and {record.status for record in records} == {200}


async def test_no_plan_is_made_where_what_must_stay_already_rules_out_a_useful_one(provider, proxy):
    server = await proxy(window=20_000, trigger=15_000)
    steps = [Turn("Next.", (Call("Bash", {"command": f"step {n}"}, log_of(12, f"s{n}")),)) for n in range(45)]
    agent = Agent("chat", [steps[0]._replace(user=log_of(1100, "spec")), *steps[1:]], server.url).fork(10)
    await agent.step()
    [record] = await journal(server)
    assert (record.outcome, record.reason.partition(":")[0]) == ("declined", "saves-too-little")
    assert not any(rung.saved for rung in record.steps) and "pinned" in record.steps[-1].stopped
    assert record.diagnosis.fix and provider.requests[-1].body == agent.body(10)


@pytest.mark.parametrize(
    ("idle_s", "mark", "outcome"), [(200, b"", "untouched"), (400, b"", "relieved"), (400, b',"ttl":"1h"', "untouched")]
)
@pytest.mark.parametrize("restarted", [False, True])
async def test_a_conversation_over_the_target_is_relieved_once_its_cache_has_expired(
    proxy, http, monkeypatch, idle_s, mark, outcome, restarted
):
    server = await proxy(window=30_000)
    agent = Agent("anthropic", coding_session(60), server.url)
    while not (records := await journal(server)) or records[-1].tokens_out < 0.62 * records[-1].usable:
        await agent.step()
    later = time.time() + idle_s
    monkeypatch.setattr(time, "time", lambda: later)
    server = await proxy(window=30_000) if restarted else server
    agent.url = server.url
    await post(http, agent, agent.body(agent.turn).replace(b'"ephemeral"', b'"ephemeral"' + mark))
    last = (await journal(server))[-1]
    assert last.outcome == outcome
    assert outcome == "untouched" or (last.reason, last.cache_miss) == ("idle", "expiry")


@pytest.mark.parametrize("dialect", COUNTING)
async def test_counting_endpoints_count_what_would_be_forwarded(provider, proxy, http, dialect):
    server = await proxy(window=12_000)
    agent = Agent(dialect, coding_session(61), server.url)
    body = agent.body(60)
    counted = b'{"generateContentRequest":%s}' % body if dialect == "gemini" else body
    reply = await http.post(server.url + COUNTING[dialect], data=counted, headers=agent.headers)
    await post(http, agent, body)
    assert list((await reply.json()).values()) == [provider.requests[-1].tokens] < [12_000]
    assert [record.counting for record in await journal(server)] == [True, False]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_120_kb_newest_result_gets_through_32000_tokens_with_a_warning(provider, proxy, command, dialect):
    provider.window, server, output = 32_000, await proxy(window=32_000), log_of(2900)
    turns = [*coding_session(5), Turn("The log.", (Call("Bash", {"command": "cat big.log"}, output),)), Turn("I see.")]
    assert len(output) > 120_000
    assert [exchange.error for exchange in await Agent(dialect, turns, server.url).play()] == [""] * 7
    last = (await journal(server))[-1]
    assert last.warnings and provider.overflows == 0
    [id] = marker_ids(provider.requests[-1].parts[-1].text)
    assert (await command("recall", id))[1] == output


async def test_the_arrival_floor_costs_no_cache_and_no_thinking(provider, proxy):
    server = await proxy(window=200_000, arrival_floor=1000)
    turns = [Turn("Next.", (Call("Bash", {"command": f"job {n}"}, log_of(400, f"j{n}")),)) for n in range(6)]
    await Agent("anthropic", [turns[0]._replace(user="Run the jobs."), *turns[1:]], server.url).play()
    assert [got.cached for got in provider.requests[1:]] == [got.tokens for got in provider.requests[:-1]]
    last = provider.requests[-1]
    assert len(marker_ids(last.text)) == 5 and last.tokens < 7000
    assert provider.invalid == last.dropped == 0 and last.json["thinking"] == {"type": "adaptive"}


async def test_a_client_that_rewrites_its_newest_message_keeps_its_plan(provider, proxy, http):
    server = await proxy(window=16_000)
    agent = Agent("chat", coding_session(80), server.url)
    for turn in range(80):
        body = json.loads(agent.body(turn))
        body["messages"][0]["content"] += " Today is a day."
        body["messages"][-1]["content"] += f"\n<environment_details>step {turn}</environment_details>"
        assert (await post(http, agent, body))[0] == 200
    assert 2 <= outcomes(await journal(server)).count("relieved") <= 8
    assert max(got.tokens for got in provider.requests) < 16_000


async def test_a_changed_system_prompt_keeps_the_plan(provider, proxy):
    server, turns = await proxy(window=12_000), coding_session(61)
    for day in ("Monday", "Tuesday"):
        await Agent("chat", turns, server.url, system=f"It is {day}.").fork(60).step()
    monday, tuesday = (got.json["messages"] for got in provider.requests)
    assert monday[1:] == tuesday[1:] and tuesday[0]["content"] == "It is Tuesday."


@pytest.mark.parametrize("name", [None, "mcp__reefline__recall", "reefline_recall", "mcp_reefline_recall"])
async def test_markers_name_the_recall_tool_only_as_this_agent_has_it(provider, proxy, name):
    agent = Agent("anthropic", coding_session(61), (await proxy(window=12_000)).url)
    agent.envelope["tools"] += [{"name": name, "input_schema": {}}] if name else []
    await agent.fork(60).step()
    history = json.dumps(provider.requests[0].json["messages"])
    assert name in history if name else "recall" not in history


async def test_a_repeated_call_and_a_recall_are_journaled_as_regrets(provider, proxy):
    server = await proxy(window=12_000)
    turns = coding_session(40)
    turns[1] = Turn("The log.", (again := Call("Bash", {"command": "cat build.log"}, log_of(200)),))
    agent = Agent("chat", turns, server.url)
    await agent.play(39)
    id = sorted(marker_ids(provider.requests[-1].text))[0]
    recall = Call("mcp__reefline__recall", {"id": id}, "text")
    await agent.fork(
        38, [Turn("Again.", (again._replace(result="same"), recall), turns[38].user), Turn("Done.")]
    ).play()
    assert sorted(regret.kind for regret in (await journal(server))[-1].regrets) == ["recalled", "repeated"]


async def test_a_fault_in_the_planner_leaves_the_request_under_its_last_plan(provider, proxy, monkeypatch):
    server = await proxy(window=12_000)
    agent = Agent("chat", coding_session(50), server.url)
    await agent.play(30)
    planned = provider.requests[-1].json["messages"]
    monkeypatch.setattr("reefline_rules.planner.Planner.relieve", lambda *arguments: {}["private text"])
    assert {exchange.status for exchange in await agent.play()} == {200}
    last = (await journal(server))[-1]
    assert last.outcome == "failed" and last.reason.startswith("internal: KeyError") and "private" not in last.reason
    assert marker_ids(str(planned)) and provider.requests[-1].json["messages"][: len(planned)] == planned


@pytest.mark.parametrize("scale", [0.2, 0.6])
async def test_the_last_resorts_figures_are_in_the_providers_tokens(provider, proxy, scale):
    provider.scale, output = scale, "a line of output that goes on\n" * 4000
    server = await proxy(window=16_000)
    turns = [*coding_session(8), Turn("Dumping.", (Call("Bash", {"command": "dump"}, output),)), Turn("Done.")]
    await Agent("chat", turns, server.url).play()
    [warning] = (await journal(server))[-1].warnings
    _, room, result = (int(figure.replace(",", "")) for figure in re.findall(r"\d+,\d+", warning)[:3])
    assert 14_000 < room < 16_000 and result == pytest.approx(len(output) * scale, rel=0.1)
