"""How each real client does one job without a terminal, and how a model calls its tools."""

import json
from collections.abc import Callable
from typing import NamedTuple

from checks.rig import KEY
from reefline.testing.standin import Call

PROMPT = "Read the part files, then report."


class Recipe(NamedTuple):
    words: tuple[str, ...]
    variables: dict[str, str]
    aim: Callable
    """Sets the provider's URL as a user would have, given the rig. Gives further variables."""
    read: Callable[[str], Call]
    recall: Callable[[dict], Call]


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

RECIPES = {
    "claude": Recipe(
        ("claude", "-p", PROMPT),
        {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"},
        _aim_claude,
        lambda path: Call("Read", {"file_path": path}),
        lambda wanted: Call("mcp__reefline__recall", wanted),
    ),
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
}
