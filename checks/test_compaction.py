"""On default settings, Reefline acts before a real client compacts. Start this with checks/run."""

import pytest

from checks.clients import recipe_of
from checks.model import DONE, Model, provider_for

SCALE = 0.6  # tokens a byte: twice the usual, so that fewer steps reach the point
LINES, TOKENS_A_STEP = 380, 10_000
ASKS_FOR_SUMMARY = (
    "Respond with TEXT ONLY",
    "CONTEXT CHECKPOINT COMPACTION",
    "compaction_trigger",
    "You are a context summarization",
    "You are the component that summarizes",
)
CASES = {
    "claude": ("claude", 367_000, {}, {}),
    "codex": ("codex", 244_800, {}, {}),
    "claude-set-by-user": ("claude", 87_000, {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "120k"}, {}),
    "codex-set-by-user": ("codex", 80_000, {}, {".codex/config.toml": "model_auto_compact_token_limit = 80000"}),
    "pi-set-by-user": (
        "pi",
        80_000,
        {"ANTHROPIC_API_KEY": "dummy-key"},
        {".pi/agent/settings.json": {"compaction": {"reserveTokens": 920_000}}},
    ),
    "qwen-set-by-user": (
        "qwen",
        90_000,
        {"OPENAI_API_KEY": "dummy-key", "OPENAI_MODEL": "m"},
        {".qwen/settings.json": {"context": {"autoCompactTokenLimit": 90_000}}},
    ),
}


async def job_past_the_point(rig, case, *flags):
    """How the run ended, and whether the client asked for a summary."""
    name, point, variables, files = CASES[case]
    recipe, reads = recipe_of(name), point // TOKENS_A_STEP + 4
    rig.make_parts(reads, LINES)
    for path, content in files.items():
        rig.write(path, content)
    async with provider_for(Model(recipe, rig, reads, recalls=False), window=None, scale=SCALE) as provider:
        words = ("--upstream", provider.url, *flags, *recipe.words)
        outcome = await rig.reefline("run", *words, variables=recipe.variables | variables)
    print(case, outcome.output.splitlines()[-1], "; largest request:", max(got.tokens for got in provider.requests))
    return outcome, any(sign.encode() in got.body for got in provider.requests for sign in ASKS_FOR_SUMMARY)


@pytest.mark.parametrize("case", CASES)
async def test_the_client_passes_its_compaction_point_with_reliefs(rig, case):
    outcome, compacted = await job_past_the_point(rig, case)
    assert outcome.code == 0 and DONE in outcome.output, outcome.output[-3000:]
    journal, point = await rig.journal(), CASES[case][1]
    assert not compacted and any(record["outcome"] == "relieved" for record in journal)
    assert max(record["tokens_in"] for record in journal) > point
    assert journal[-1]["trigger"] < journal[-1]["compacts_at"] == pytest.approx(point, rel=0.03)


@pytest.mark.parametrize("case", CASES)
async def test_without_relief_the_same_job_is_compacted_and_the_journal_says_so(rig, case):
    _, compacted = await job_past_the_point(rig, case, "--shadow")
    assert compacted and any(record["client_compacted"] for record in await rig.journal())
