"""Real agents finish long jobs behind `reefline run`. Start this with checks/run."""

import json
import re

import pytest

from checks.clients import PROMPT, RECIPES, recipe_of
from checks.model import DONE, MARKER, WINDOW, Model, provider_for
from checks.rig import KEY
from tests.wire.test_signing import signer_of

READS = 22


@pytest.mark.parametrize("name", RECIPES)
async def test_a_job_outgrows_the_window_and_recalls_a_cut(rig, name):
    recipe = recipe_of(name)
    model = Model(recipe, rig, READS, recalls=True)
    async with provider_for(model) as provider:
        variables = recipe.variables | recipe.aim(rig, provider.url)
        own_files = {path: path.read_text() for path in rig.home.rglob("*") if path.is_file()}
        outcome = await rig.reefline("run", "--window", WINDOW, *recipe.words, variables=variables)

    assert outcome.code == 0 and DONE in outcome.output, outcome.output[-3000:]
    assert [got.refusal for got in provider.requests if got.refusal] == []
    assert all(recipe.credential in "".join(got.headers.values()) for got in provider.requests)
    assert re.fullmatch(r"reefline: \d+ requests, [1-9]\d* reliefs?, .*", outcome.output.splitlines()[-1])
    assert f"resume it through Reefline: reefline run {recipe.words[0]} " in outcome.output.splitlines()[-1]
    assert {path: path.read_text() for path in own_files} == own_files

    journal = await rig.journal()
    assert max(record["tokens_in"] for record in journal) > WINDOW
    assert [record["reason"] for record in journal if record["outcome"] in ("failed", "refused")] == []
    recalled = [part.text for part in model.last.parts if part.kind == "result"][-1]
    assert "reef:" in recalled and "sample_0_77 reads 539 units" in recalled, recalled[:1000]
    notes = [part.text for part in model.last.parts[:-1] if "reef:" in part.text and part.kind == "result"]
    assert any(re.search(r"reefline_+recall", note) for note in notes), "markers should name this client's tool"
    print(name, outcome.output.splitlines()[-1])


@pytest.mark.parametrize("name", ["claude", "codex", "opencode", "gemini", "pi", "qwen"])
async def test_an_outgrown_history_resumes_as_the_last_line_says(rig, name):
    recipe = recipe_of(name)
    model = Model(recipe, rig, READS, recalls=False)
    async with provider_for(model) as provider:
        variables = recipe.variables | recipe.aim(rig, provider.url)
        first = await rig.reefline("run", "--window", WINDOW, *recipe.words, variables=variables)
        _, *resume = first.output.splitlines()[-1].rpartition("reefline run ")[2].split()
        at = recipe.words.index(PROMPT)
        words = [*recipe.words[:at], "Go on.", *resume] if name != "codex" else [*recipe.words[:at], *resume, "Go on."]
        second = await rig.reefline("run", "--window", WINDOW, *words, variables=variables)
    assert second.code == 0 and DONE in second.output and not provider.overflows, second.output[-3000:]
    assert PROMPT in model.last.text and "Go on." in model.last.text and MARKER.search(model.last.text)


async def test_bedrock_gets_a_signature_for_the_request_as_it_arrives(rig):
    recipe = recipe_of("claude-bedrock-signed")
    async with provider_for(Model(recipe, rig, 1, recalls=False)) as provider:
        outcome = await rig.reefline("run", "--upstream", provider.url, *recipe.words, variables=recipe.variables)
    assert outcome.code == 0 and DONE in outcome.output, outcome.output[-3000:]
    assert {signer_of(got) for got in provider.requests} == {"CLIENT eu-west-1/bedrock/aws4_request"}


async def test_foundry_is_reached_without_a_base_url(rig):
    recipe = recipe_of("claude-foundry")
    async with provider_for(Model(recipe, rig, 1, recalls=False)) as provider:
        variables = recipe.variables | {"ANTHROPIC_FOUNDRY_RESOURCE": "mine"}
        outcome = await rig.reefline("run", "--upstream", provider.url, *recipe.words, variables=variables)
    assert outcome.code == 0 and DONE in outcome.output, outcome.output[-3000:]


async def test_a_local_server_tells_its_own_window(rig):
    recipe = recipe_of("claude")
    async with provider_for(Model(recipe, rig, READS, recalls=False)) as provider:
        provider.pages["/v1/models"] = {"data": [{"id": "local", "max_model_len": WINDOW}]}
        words = ("--upstream", provider.url, *recipe.words, "--model", "local")
        outcome = await rig.reefline("run", *words, variables=recipe.variables)
    assert outcome.code == 0 and DONE in outcome.output and not provider.overflows, outcome.output[-3000:]
    last = (await rig.journal())[-1]
    assert last["tokens_in"] > last["window"] == WINDOW


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize(("reads", "recalls"), [(3, False), (READS, True)], ids=["short", "relieved"])
async def test_a_recorded_job_is_finished_from_the_tape_alone(rig, name, reads, recalls):
    recipe, tape = recipe_of(name), rig.root / "job.tape"
    async with provider_for(Model(recipe, rig, reads, recalls)) as provider:
        variables = recipe.variables | recipe.aim(rig, provider.url)
        words = ("--window", WINDOW, "--record", tape, *recipe.words)
        recorded = await rig.reefline("run", *words, variables=variables)
    assert recorded.code == 0 and DONE in recorded.output, recorded.output[-3000:]

    rig.reset()
    recipe.aim(rig, provider.url)  # nothing listens there now
    keyless = {name: value for name, value in variables.items() if value != KEY}
    replayed = await rig.reefline("run", "--replay", tape, *recipe.words, variables=keyless)
    assert replayed.code == 0 and DONE in replayed.output, replayed.output[-3000:]


@pytest.mark.parametrize(("name", "logs"), [("claude", ".claude/projects"), ("codex", ".codex/sessions")])
async def test_simulate_reads_the_clients_own_log(rig, name, logs):
    recipe = recipe_of(name)
    async with provider_for(Model(recipe, rig, READS, recalls=False)) as provider:
        variables = recipe.variables | recipe.aim(rig, provider.url)
        await rig.reefline("run", "--window", WINDOW, *recipe.words, variables=variables)
    total = json.loads((await rig.reefline("simulate", "--json", "--window", WINDOW, rig.home / logs)).output)["total"]
    assert total["no_proxy"]["requests"] == READS + 1
    assert total["reefline"]["reliefs"] and not total["reefline"]["over_window"]
