"""Agents without MCP finish long jobs in a small window behind `reefline run`. Start this with checks/run."""

import shutil
from pathlib import Path

import pytest

from checks.clients import PROMPT
from checks.model import DONE, MARKER
from checks.rig import KEY, installed
from reefline.testing.standin import Call, Provider, Turn

WINDOW, STEPS = 32_000, 60
PROGRAMS = Path(__file__).with_name("programs")
VARIABLES = {"OPENAI_API_KEY": KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}


async def finished_job(rig, script, *words, **variables):
    """The requests that the provider got."""
    rig.make_parts(STEPS, 150)
    async with Provider(window=WINDOW, script=script) as provider:
        flags = ("--upstream", provider.url, "--window", WINDOW, "--")
        outcome = await rig.reefline("run", *flags, *words, variables=VARIABLES | variables)
    (rig.root / "last-request.json").write_bytes(provider.requests[-1].body)
    assert outcome.code == 0 and DONE in outcome.output, outcome.output[-3000:]
    assert [got.refusal for got in provider.requests if got.refusal] == []
    assert len(provider.requests) > STEPS and all(PROMPT in got.text for got in provider.requests)
    journal = await rig.journal()
    assert max(record["tokens_in"] for record in journal) > 3 * WINDOW
    assert [record["reason"] for record in journal if record["outcome"] in ("failed", "refused")] == []
    print(outcome.output.splitlines()[-1])
    return provider.requests


async def test_smolagents(rig):
    code = [*(f'print(read_file("part{n}.txt"))' for n in range(STEPS)), f'final_answer("{DONE}")']
    turns = [Turn(f"Thought: I read on.\n<code>\n{line}\n</code>") for line in code]
    python = Path(installed("smolagent")).resolve().with_name("python")
    requests = await finished_job(rig, turns, python, PROGRAMS / "smolagent.py")
    assert f"sample_{STEPS - 1}_149 " in requests[-1].text
    assert "reefline recall" not in requests[-1].text, "it has no shell"


@pytest.mark.parametrize("mode", ["text", "tools"])
async def test_mini_swe_agent_recalls_a_cut_from_its_shell(rig, mode):
    commands = [*(f"cat part{n}.txt" for n in range(STEPS)), "reefline recall {} --search sample_0_77"]
    commands = iter([*commands, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"])

    def model(got):
        command = next(commands).format(*MARKER.findall(got.text))
        thought = f"THOUGHT: {DONE if 'COMPLETE' in command else 'I read on.'}"
        if mode == "tools":
            return Turn(thought, (Call("bash", {"command": command}),))
        return Turn(f"{thought}\n\n```mswea_bash_command\n{command}\n```")

    text_mode = ("-c", "mini_textbased.yaml", "--model-class", "litellm_textbased") * (mode == "text")
    words = (installed("mini"), "-m", "openai/m", "-t", PROMPT, "-y", "--exit-immediately", *text_mode)
    requests = await finished_job(rig, model, *words, MSWEA_CONFIGURED="1", MSWEA_COST_TRACKING="ignore_errors")
    assert "reefline recall" in requests[-2].text
    assert "sample_0_77 reads 539 units" in requests[-1].parts[-1].text


async def test_the_vercel_ai_sdk_gets_past_its_item_references(rig):
    folders = Path(installed("qwen")).resolve().parents
    (rig.work / "node_modules").symlink_to(next(path for path in folders if path.name == "node_modules"))
    turns = [*(Turn("Reading on.", (Call("read", {"path": f"part{n}.txt"}),)) for n in range(STEPS)), Turn(DONE)]
    requests = await finished_job(rig, turns, "node", shutil.copy(PROGRAMS / "ai_sdk.mjs", rig.work))
    assert any(item.get("type") == "item_reference" for item in requests[-1].json["input"])
    assert "reefline recall" not in requests[-1].text, "it has no shell"


@pytest.mark.parametrize(
    ("model", "file", "content"),
    [
        ("openai/m", ".aider.conf.yml", "openai-api-base: {url}/v1\nopenai-api-key: {key}"),
        ("openai/m", ".env", "OPENAI_API_BASE={url}/v1\nOPENAI_API_KEY={key}"),
        ("anthropic/m", ".aider.conf.yml", "set-env: [ANTHROPIC_API_BASE={url}, ANTHROPIC_API_KEY={key}]"),
        ("gemini/m", ".env", "GEMINI_API_BASE={url}/v1beta\nGEMINI_API_KEY={key}"),
        ("openrouter/m", ".env", "OPENROUTER_API_BASE={url}/v1\nOPENROUTER_API_KEY={key}"),
        ("deepseek/m", ".env", "DEEPSEEK_API_BASE={url}/beta\nDEEPSEEK_API_KEY={key}"),
    ],
    ids=["configured", "dotenv", "anthropic", "gemini", "openrouter", "deepseek"],
)
async def test_aider_edits_a_file_through_the_proxy(rig, model, file, content):
    quiet = ("--no-git", "--no-check-update", "--no-analytics", "--no-show-model-warnings", "--yes-always")
    words = (installed("aider"), *quiet, "--model", model, "--edit-format", "whole", "-m", PROMPT, "part0.txt")
    async with Provider(script=[Turn(f"part0.txt\n```\n{DONE}\n```\n")]) as provider:
        rig.write(file, content.format(url=provider.url, key=KEY))
        outcome = await rig.reefline("run", *words, variables={"LITELLM_LOCAL_MODEL_COST_MAP": "True"})
    assert (rig.work / "part0.txt").read_text() == f"{DONE}\n", outcome.output[-3000:]
    assert outcome.output.splitlines()[-1].startswith("reefline: 1 request")
    assert KEY in provider.requests[0].path + "".join(provider.requests[0].headers.values())
