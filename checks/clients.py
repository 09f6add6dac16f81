"""How each real client does one job without a terminal, and how a model calls its tools."""

import json
from collections.abc import Callable
from typing import NamedTuple

from checks.rig import KEY, installed
from reefline.testing.standin import Call

PROMPT = "Read the part files, then report."


class Recipe(NamedTuple):
    words: tuple[str, ...]
    variables: dict[str, str]
    aim: Callable
    """Sets the provider's URL as a user would have, given the rig. Gives further variables."""
    read: Callable[[str], Call]
    recall: Callable[[dict], Call]
    credential: str = KEY
    """What the provider must find in each request's headers."""


def _aim_claude(rig, url):
    rig.write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": url}})
    return {}


def _aim_codex(rig, url):
    provider = f'[model_providers.mine]\nname = "mine"\nbase_url = "{url}/v1"\nenv_key = "CODEX_API_KEY"\n'
    rig.write(".codex/config.toml", f'model_provider = "mine"\n{provider}')
    return {}


def _aim_codex_built_in(rig, url):
    rig.write(".codex/config.toml", f'openai_base_url = "{url}/v1"\n')
    return {}


def _aim_opencode(name, version="/v1", **more):
    def aim(rig, url):
        provider = {"options": {"baseURL": url + version, "apiKey": KEY}, **more}
        rig.write(
            ".config/opencode/opencode.json",
            {"$schema": "https://opencode.ai/config.json", "provider": {name: provider}},
        )
        return {}

    return aim


def _aim_gemini(rig, url):
    rig.write(".gemini/.env", f"GOOGLE_GEMINI_BASE_URL={url}\n")
    rig.write(
        ".gemini/settings.json", {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    )
    return {}


def _aim_pi(name, version="", **more):
    def aim(rig, url):
        provider = {"baseUrl": url + version, "apiKey": KEY, **more}
        rig.write(".pi/agent/models.json", {"providers": {name: provider}})
        return {}

    return aim


def _aim_pi_at_two_addresses(rig, url):
    models = [{"id": "m"}, {"id": "other", "api": "anthropic-messages", "baseUrl": url}]
    return _aim_pi("mine", "/v1", api="openai-completions", models=models)(rig, url)


def _aim_qwen(rig, url):
    model = {"id": "m", "baseUrl": f"{url}/v1", "envKey": "MY_KEY"}
    chosen = {"security": {"auth": {"selectedType": "openai"}}, "model": {"name": "m", "baseUrl": model["baseUrl"]}}
    rig.write(".qwen/settings.json", {"$version": 4, "modelProviders": {"openai": [model]}, **chosen})
    return {"MY_KEY": KEY}


def _aim_qwen_by_variables(rig, url):
    rig.write(".qwen/.env", f"OPENAI_BASE_URL={url}/v1\nOPENAI_MODEL=m\nOPENAI_API_KEY={KEY}\n")
    return {}


def _pi(model, aim):
    return Recipe(
        ("pi", "--offline", "--model", model, "-p", PROMPT),
        {},
        aim,
        lambda path: Call("read", {"path": path}),
        lambda wanted: Call("mcp__reefline__recall", wanted),
    )


def _in_cloud(mode, path, credential=KEY, **variables):
    """With made-up credentials or none, so that no cloud's SDK goes looking for real ones."""
    return _CLAUDE._replace(
        words=(*_CLAUDE.words, "--model", "claude-sonnet-5-5"),
        variables=_QUIET_CLAUDE | {f"CLAUDE_CODE_USE_{mode}": "1"} | variables,
        aim=lambda _, url: {f"ANTHROPIC_{mode}_BASE_URL": url + path},
        credential=credential,
    )


def _script(tool, arguments):
    return Call("exec", f"text(await tools.{tool}({json.dumps(arguments)}))")


def _opencode(model, aim):
    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return Recipe(
        ("opencode", "run", "--pure", "-m", model, PROMPT),
        {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"},
        aim,
        lambda path: Call("read", {"filePath": path}),
        lambda wanted: Call("reefline_recall", wanted),
    )


_CODEX = ("codex", "exec", "--skip-git-repo-check", "-c", "analytics.enabled=false", "-c", "features.plugins=false")
_CODEX_RECIPE = Recipe(
    (*_CODEX, PROMPT),
    {"CODEX_API_KEY": KEY},
    _aim_codex,
    lambda path: _script("exec_command", {"cmd": f"cat {path}"}),
    lambda wanted: _script("mcp__reefline__recall", wanted),
)

_QUIET_CLAUDE = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
_CLAUDE = Recipe(
    ("claude", "-p", PROMPT),
    _QUIET_CLAUDE | {"ANTHROPIC_API_KEY": KEY},
    _aim_claude,
    lambda path: Call("Read", {"file_path": path}),
    lambda wanted: Call("mcp__reefline__recall", wanted),
)
_QWEN = _CLAUDE._replace(
    words=("qwen", PROMPT),
    variables={"QWEN_USAGE_STATISTICS_ENABLED": "false"},
    aim=_aim_qwen,
    read=lambda path: Call("read_file", {"file_path": path}),
)
_AWS = {"AWS_REGION": "eu-west-1", "AWS_ACCESS_KEY_ID": "CLIENT", "AWS_SECRET_ACCESS_KEY": "client-secret"}
_GOOGLE = {"CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"}

RECIPES = {
    "claude": _CLAUDE,
    "claude-bedrock-signed": _in_cloud("BEDROCK", "", "AWS4-HMAC-SHA256 Credential=CLIENT/", **_AWS),
    "claude-bedrock-bearer": _in_cloud("BEDROCK", "", AWS_REGION="eu-west-1", AWS_BEARER_TOKEN_BEDROCK=KEY),
    "claude-vertex": _in_cloud("VERTEX", "/v1", **_GOOGLE, ANTHROPIC_CUSTOM_HEADERS=f"Authorization: Bearer {KEY}"),
    "claude-foundry": _in_cloud("FOUNDRY", "/anthropic", ANTHROPIC_FOUNDRY_API_KEY=KEY),
    "codex": _CODEX_RECIPE,
    "codex-built-in": _CODEX_RECIPE._replace(aim=_aim_codex_built_in),
    "opencode": _opencode("anthropic/claude-sonnet-5-5", _aim_opencode("anthropic")),
    "opencode-chat": _opencode("mine/m", _aim_opencode("mine", npm="@ai-sdk/openai-compatible", models={"m": {}})),
    "gemini": Recipe(
        ("gemini", "-p", PROMPT),
        {"GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        _aim_gemini,
        lambda path: Call("read_file", {"file_path": path}),
        lambda wanted: Call("mcp_reefline_recall", wanted),
    ),
    "pi": _pi("anthropic/claude-sonnet-5-5", _aim_pi("anthropic")),
    "pi-chat": _pi("mine/m", _aim_pi_at_two_addresses),
    "qwen": _QWEN,
    "qwen-variables": _QWEN._replace(aim=_aim_qwen_by_variables),
}


def recipe_of(name):
    installed(RECIPES[name].words[0])
    return RECIPES[name]
