"""The point at which each client compacts, as the user's own settings for it move that point."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reefline.errors import SettingsError
from reefline.settings.model import Policy
from tests.launch.wiring import LOCAL, compacts_at, program_that_prints, urls

WINDOW, SHARE = "CLAUDE_CODE_AUTO_COMPACT_WINDOW", "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE"


@pytest.mark.parametrize("program", ["claude", "codex", "gemini", "qwen", "aider", "python"])
def test_a_client_on_its_defaults_is_left_to_the_proxy(client, program):
    assert compacts_at(client(program)) is None


@pytest.mark.parametrize(
    ("words", "variables", "point"),
    [
        ((), {WINDOW: "200000"}, 167_000),
        (("--autocompact", "400k"), {WINDOW: "200k"}, 167_000),
        (("--autocompact", "200"), {}, 167_000),
        (("--autocompact=1M",), {}, 967_000),
        (("--autocompact", "auto"), {}, None),
        ((), {WINDOW: "lots", SHARE: "nan"}, None),
        ((), {WINDOW: "200000", SHARE: "50"}, 90_000),
        ((), {SHARE: "50"}, 0.45),
        ((), {"CLAUDE_CODE_DISABLE_1M_CONTEXT": "1", WINDOW: "500k"}, 167_000),
        ((), {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "65536"}, 32_536),
        ((), {"DISABLE_AUTO_COMPACT": "1"}, 0.88),
    ],
)
def test_claudes_variables_and_flags(client, words, variables, point):
    assert compacts_at(client("claude", *words, **variables)) == point


def test_claudes_settings_files(client, machine, save):
    own = {"autoCompactWindow": 200_000, "modelSettings": {"claude-opus-5-6": {"autoCompactWindow": 160_000}}}
    save(machine.home / ".claude/settings.json", own)
    assert [compacts_at(client("claude"), name) for name in ("us.anthropic.claude-opus-5-6", "m")] == [127_000, 167_000]
    save(machine.work / ".claude/settings.json", {"autoCompactWindow": 300_000})
    assert compacts_at(client("claude"), "claude-opus-5-6") == 267_000
    save(machine.home / "managed.json", {"env": {WINDOW: 150_000}})
    assert compacts_at(client("claude", **{WINDOW: "1m"})) == 117_000


def test_reeflines_own_settings_come_first_and_stay_whole(client):
    claude = client("claude", **{WINDOW: "200k"})
    assert compacts_at(claude, compacts_at=50_000) == 50_000
    assert compacts_at(claude, models={"m": Policy(compacts_at=60_000)}) == 60_000
    assert compacts_at(claude, models={"*": Policy(window=300_000)}) == 167_000


def test_codex(client, machine, save):
    save(machine.home / ".codex/config.toml", "model_auto_compact_token_limit = 500000")
    assert compacts_at(client("codex")) == 244_800
    assert compacts_at(client("codex", "-c", "model_context_window=1000000")) == 500_000
    save(machine.work / ".codex/config.toml", "model_auto_compact_token_limit = 90000")
    assert compacts_at(client("codex")) == 90_000


def test_gemini(client, machine, save):
    save(machine.home / ".gemini/settings.json", {"model": {"compressionThreshold": 0.7}})
    assert compacts_at(client("gemini")) == 0.7
    save(machine.work / ".gemini/settings.json", '{"model": {"compressionThreshold": 0.2, /* early */}}')
    assert compacts_at(client("gemini")) == 0.2


def test_opencode(client, tmp_path):
    limits = {
        "a": {"context": 64_000, "output": 8000},
        "b": {"context": 400_000, "input": 272_000},
        "c": {"context": 0},
    }
    models = ({"id": name, "providerID": "mine", "limit": limit} for name, limit in limits.items())
    config = {"compaction": {"reserved": 72_000}, "provider": {"mine": {"options": {"baseURL": LOCAL}}}}
    listing = "\n".join(f"mine/{model['id']}\n{json.dumps(model, indent=2)}" for model in models)
    program = program_that_prints(tmp_path / "opencode", {"debug": config, "models": listing})
    assert [compacts_at(client(program), name) for name in limits] == [56_000, 200_000, 1]
    assert compacts_at(client(program, OPENCODE_DISABLE_AUTOCOMPACT="true"), "a") == 1

    declared = {"mine": {"npm": "x", "models": {"a": {"limit": limits["a"]}, "c": {}}}, "openai": {"models": {"b": {}}}}
    program_that_prints(program, {"debug": {"provider": declared}})
    assert [compacts_at(client(program), name) for name in limits] == [56_000, None, 1]


def test_pi(client, machine, save, tmp_path):
    models = [{"id": name, "provider": "p", "contextWindow": 128_000} for name in ("a[1m]", "b")]
    program = program_that_prints(tmp_path / "pi", {"--mode": {"data": {"models": models}}})
    assert compacts_at(client(program), "a[1m]") == 111_616
    own = {"reserveTokens": 28_000, "modelOverrides": {"p/b": {"reserveTokens": 64_000}}}
    save(machine.work / ".pi/settings.json", {"compaction": own})
    assert [compacts_at(client(program), name) for name in ("a[1m]", "b")] == [100_000, 64_000]


def test_qwen(client, machine, save):
    models = [{"id": "a", "generationConfig": {"contextWindowSize": 100_000}}]
    own = {"context": {"autoCompactThreshold": 0.5}, "modelProviders": {"openai": models}}
    save(machine.home / ".qwen/settings.json", own)
    assert [compacts_at(client("qwen"), name) for name in ("a", "b")] == [50_000, 0.5]
    save(machine.work / ".qwen/settings.json", {"context": {"autoCompactTokenLimit": 40_000}})
    assert [compacts_at(client("qwen"), name) for name in ("a", "b")] == [40_000, 40_000]


NAMES = """env modelSettings autoCompactWindow model compressionThreshold context autoCompactThreshold
modelProviders openai generationConfig contextWindowSize baseUrl security auth
CLAUDE_CODE_USE_VERTEX ANTHROPIC_BASE_URL OPENAI_BASE_URL"""
KEYS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["", "200k", "x", LOCAL]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@pytest.mark.parametrize("program", ["claude", "gemini", "qwen"])
@given(settings=st.dictionaries(KEYS, VALUES, max_size=4))
def test_settings_of_any_shape_give_a_valid_point_or_a_clear_error(client, machine, program, settings):
    (path := machine.work / f".{program}/settings.json").parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings))
    with suppress(SettingsError):
        point = compacts_at(client(program))
        assert point is None or 0 < point <= 1 or point >= 256
        urls(client(program))
