"""Where each client's requests would go, and what it is started with. Nothing here is sent anywhere."""

import json
import sys
from pathlib import Path

import pytest
from multidict import CIMultiDict

from reefline.errors import SettingsError
from reefline.launch.client import Base
from reefline.launch.routing import refuse_redirection, routed
from reefline.launch.session import recall_server
from reefline.settings.model import NamedRoute, Settings
from reefline.settings.sources import load
from reefline.transport.routes import Router
from tests.launch.wiring import GATEWAY, LOCAL, OTHER, RECALL, program_that_prints, urls, wired


def destination(settings, bases, provider, path, **headers):
    settings, paths = routed(settings, bases)
    route, rest = Router(settings).choose(paths[provider] + path, CIMultiDict(headers))
    return route.url(rest)


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/", "/api/v4", "/v1beta/openai", "/deployments/x"])
@pytest.mark.parametrize("name", ["openai", "v1", "_reefline", "日本 語/"])
def test_the_upstream_is_asked_for_the_path_that_the_client_would_have_asked_for(name, tail):
    went = destination(Settings(), {name: Base(GATEWAY + tail, "", "/v1")}, name, "/chat/completions")
    assert went == f"{GATEWAY}{tail.rstrip('/')}/chat/completions"


def test_one_providers_url_draws_no_other_providers_key():
    bases = {"gemini": Base(GATEWAY, ""), "google": Base(None, "", "/v1beta")}
    went = destination(Settings(), bases, "google", "/models", **{"x-goog-api-key": "k"})
    assert went == "https://generativelanguage.googleapis.com/v1beta/models"


def test_the_users_url_outranks_the_configuration_whose_routes_stay():
    settings = Settings(upstream=OTHER, routes={"own-a": NamedRoute(OTHER), "mine": NamedRoute(f"{LOCAL}/", 4096)})
    bases = {"a": Base(GATEWAY, ""), "b": Base(None, ""), "c": Base(LOCAL, "")}
    assert [destination(settings, bases, name, "/x") for name in bases] == [f"{GATEWAY}/x", f"{OTHER}/x", f"{LOCAL}/x"]
    after, paths = routed(settings, bases)
    assert paths["c"] == "/mine" and settings.routes.items() <= after.routes.items()


def test_an_upstream_flag_that_would_be_ignored_is_refused():
    settings = Settings(upstream=OTHER, explicit=frozenset({"upstream"}))
    routed(settings, {"a": Base(f"{OTHER}/v1", "")})
    with pytest.raises(SettingsError, match="--upstream and THE_VARIABLE"):
        routed(settings, {"a": Base(GATEWAY, "THE_VARIABLE")})


@pytest.mark.parametrize("url", ["gateway.example", "https://me:hunter2@x.example", "https://x.example?k=hunter2", 7])
def test_a_url_that_cannot_be_routed_is_refused_without_being_shown(url):
    with pytest.raises(SettingsError, match="THE_VARIABLE must be") as refusal:
        routed(Settings(), {"a": Base(url, "THE_VARIABLE")})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "line",
    [
        f'upstream = "{GATEWAY}"',
        'upstream = "http://127.0.0.1.evil.example"',
        f'routes.anthropic.upstream = "{GATEWAY}"',
        f'routes.mine.upstream = "{GATEWAY}"',
        'routes.mine.sign = "aws"',
        f'judge = "{GATEWAY}"',
        'judge_key_env = "ANTHROPIC_API_KEY"',
        'store = "redis://127.0.0.1@db.example"',
        'ca_file = "ca.pem"',
        'record = "../victim"',
        'replay = "script.tape"',
        'recall_command = "sh x"',
    ],
)
def test_a_found_configuration_cannot_redirect(machine, save, monkeypatch, line):
    monkeypatch.chdir(machine.work)
    environ = {"XDG_CONFIG_HOME": str(machine.home)}
    personal = f'upstream = "{OTHER}"\njudge = "{OTHER}"\nca_file = "mine.pem"\nroutes.mine.upstream = "{OTHER}"'
    save(machine.home / "reefline/reefline.toml", personal)
    save(machine.work / "reefline.toml", line)
    with pytest.raises(SettingsError, match=rf"sets {line.split()[0]}, .*--config"):
        refuse_redirection(load({}, environ))

    save(machine.work / "reefline.toml", f'store = "redis://localhost"\nroutes.mine.window = 9000\njudge = "{GATEWAY}"')
    refuse_redirection(load({"judge": OTHER}, environ))
    monkeypatch.chdir(machine.home / "reefline")
    refuse_redirection(load({}, environ))


def test_no_secret_is_on_the_recall_servers_command_line(tmp_path):
    words = recall_server(Settings(store="redis://:hunter2@localhost", state_dir="state"), tmp_path)
    assert words[0] == sys.executable and str(Path("state").absolute()) in words and "hunter2" not in str(words)
    assert "hunter2" in Path(words[-1]).read_text()


def test_claude_takes_its_url_from_the_strongest_source(client, machine, save):
    def env(url):
        return {"env": {"ANTHROPIC_BASE_URL": url}}

    assert urls(client("claude")) == {"anthropic": None}
    assert urls(client("/opt/claude.exe", ANTHROPIC_BASE_URL=OTHER)) == {"anthropic": OTHER}
    save(machine.home / ".claude/settings.json", env(GATEWAY))
    assert urls(client("claude", ANTHROPIC_BASE_URL=OTHER)) == {"anthropic": GATEWAY}
    assert urls(client("claude", "--setting-sources", "project")) == {"anthropic": None}
    save(machine.work / ".claude/settings.json", env(LOCAL))
    assert urls(client("claude")) == {"anthropic": LOCAL}
    save(machine.work / "mine.json", env(OTHER))
    assert urls(client("claude", "--settings=mine.json")) == {"anthropic": OTHER}


@pytest.mark.parametrize(
    ("program", "name", "content", "variable"),
    [
        ("claude", ".claude/settings.local.json", '{"env": {"%s": "%s"}}', "ANTHROPIC_BASE_URL"),
        ("gemini", ".gemini/.env", "%s=%s\nKEY=k", "GOOGLE_GEMINI_BASE_URL"),
        ("python", ".env", "# mine\nexport %s='%s' # here", "OPENAI_BASE_URL"),
    ],
)
def test_a_projects_url_is_neither_ignored_nor_trusted(client, machine, save, program, name, content, variable):
    save(machine.work / name, content % (variable, GATEWAY))
    with pytest.raises(SettingsError, match=variable):
        urls(client(program))
    assert GATEWAY in urls(client(program, **{variable: GATEWAY})).values()


@pytest.mark.parametrize("content", ["{", "[]"])
def test_settings_that_cannot_be_read_stop_the_run(client, machine, save, content):
    save(machine.home / ".claude/settings.json", content)
    with pytest.raises(SettingsError, match=r"settings\.json"):
        client("claude").bases()
    with pytest.raises(SettingsError, match=r"missing\.json"):
        client("claude", "--settings", "missing.json").bases()


def test_claudes_own_settings_and_arguments_are_kept(client, tmp_path):
    theirs = {"model": "m", "env": {"TOKEN": "hunter2"}, "permissions": {"allow": ["Bash"]}}
    with wired(client("claude", "hello", "--settings", json.dumps(theirs), "--", "--settings=x"), tmp_path) as command:
        settings, servers = (json.loads(Path(word.split("=")[1]).read_text()) for word in command.arguments[:2])
    assert command.arguments[2:] == ["hello", "--", "--settings=x"]
    assert settings == {
        "model": "m",
        "env": {"TOKEN": "hunter2", "ANTHROPIC_BASE_URL": "http://proxy/anthropic"},
        "permissions": {"allow": ["Bash", "mcp__reefline__recall"]},
    }
    assert servers["mcpServers"]["reefline"] == {"command": RECALL[0], "args": RECALL[1:], "alwaysLoad": True}


def test_codex_takes_its_provider_from_files_profiles_and_overrides(client, machine, save, tmp_path):
    assert urls(client("codex")) == {"openai": None}
    save(
        machine.home / ".codex/config.toml", f'openai_base_url = "{OTHER}"\n[model_providers.g]\nbase_url = "{GATEWAY}"'
    )
    save(machine.home / ".codex/work.config.toml", 'model_provider = "g"')
    assert urls(client("codex")) == {"openai": OTHER}
    assert urls(client("codex", "exec", "--ignore-user-config")) == {"openai": None}
    assert urls(client("codex", "-p", "work")) == urls(client("codex", "-cmodel_provider=g")) == {"g": GATEWAY}
    words = ("exec", "-c", f'model_providers.n={{base_url="{LOCAL}"}}', '--config=model_provider="n"', "hello")
    assert urls(client("codex", *words)) == {"n": LOCAL}
    with wired(client("codex", *words), tmp_path) as command:
        assert urls(client("codex", *command.arguments)) == {"n": "http://proxy/n"}
        assert (*command.arguments[:4], command.arguments[-1]) == words


def test_codex_is_not_started_on_a_guess(client):
    assert urls(client("codex", OPENAI_BASE_URL=LOCAL)) == {"openai": LOCAL}
    with pytest.raises(SettingsError, match="openai_base_url"):
        client("codex", OPENAI_BASE_URL=GATEWAY).bases()
    with pytest.raises(SettingsError, match="model_providers"):
        client("codex", "--oss").bases()


def test_opencode_has_only_the_providers_that_are_set_up_redirected(client, machine, tmp_path):
    providers = {
        "mine": {"options": {"baseURL": GATEWAY}},
        "openai": {"models": {"m": {"provider": {"api": OTHER}}}},
        "amazon-bedrock": {"options": {"baseURL": OTHER}},
        "openrouter": {},
    }
    program = program_that_prints(tmp_path / "opencode", {"debug": {"provider": providers}})
    content = '{"permission": "ask", /* mine */ "provider": {"mine": {"name": "a // b",},},}'
    opencode = client(program, ANTHROPIC_API_KEY="k", OPENCODE_CONFIG_CONTENT=content)
    assert urls(opencode) == {"mine": GATEWAY, "anthropic": None}
    with wired(opencode, tmp_path) as command:
        config = json.loads(command.environ["OPENCODE_CONFIG_CONTENT"])
    assert config["provider"]["mine"] == {"name": "a // b", "options": {"baseURL": "http://proxy/mine"}}
    assert config["permission"] == {"*": "ask", "reefline_recall": "allow"}
    assert config["mcp"]["reefline"]["command"] == RECALL


def test_gemini_keeps_its_settings_and_sessions(client, machine, save, tmp_path):
    real = machine.home / ".gemini"
    save(real / "settings.json", '// mine\n{"mcpServers": {"theirs": {}}, "mcp": {"allowed": ["theirs"]}}')
    save(real / ".env", f"GOOGLE_GEMINI_BASE_URL={GATEWAY}")
    (real / "tmp").mkdir()
    before = (real / "settings.json").read_bytes()
    assert urls(client("gemini")) == {"gemini": GATEWAY}
    with wired(client("gemini"), tmp_path / "scratch") as command:
        own = Path(command.environ["GEMINI_CLI_HOME"], ".gemini")
        settings = json.loads((own / "settings.json").read_text())
        for name in ("tmp/session", "history/first", "projects.json"):
            save(own / name, "saved")
    assert list(settings["mcpServers"]) == settings["mcp"]["allowed"] == ["theirs", "reefline"]
    assert settings["security"]["auth"]["selectedType"] == "gemini-api-key"
    assert all((real / name).is_file() for name in ("tmp/session", "history/first", "projects.json"))
    assert (real / "settings.json").read_bytes() == before


def test_a_frameworks_variable_counts_as_the_users_url(client, tmp_path):
    program = client("python", OPENAI_API_BASE=GATEWAY, ANTHROPIC_BASE_URL=LOCAL, ANTHROPIC_API_BASE=OTHER)
    assert urls(program) == {"anthropic": LOCAL, "openai": GATEWAY, "gemini": None}
    with wired(program, tmp_path) as command:
        assert command.environ["OPENAI_API_BASE"] == command.environ["OPENAI_BASE_URL"] == "http://proxy/openai"
        assert command.environ["ANTHROPIC_API_BASE"] == OTHER


def test_ollama_keeps_its_own_address_whatever_the_upstream(client):
    for host, url in {
        "": "http://127.0.0.1:11434",
        "gpu": "http://gpu:11434",
        "0.0.0.0:80": "http://0.0.0.0:80",
    }.items():
        bases = client("python", OLLAMA_HOST=host).bases()
        told = Settings(upstream=OTHER, explicit=frozenset({"upstream"}))
        assert destination(told, bases, "ollama", "/api/chat") == f"{url}/api/chat"


def test_pi_has_each_address_of_each_provider_redirected(client, machine, save, tmp_path):
    rows = [
        ("anthropic", "anthropic-messages", "https://api.anthropic.com"),
        ("openai", "openai-responses", "https://api.openai.com/v1"),
        ("both", "anthropic-messages", GATEWAY),
        ("both", "openai-completions", f"{GATEWAY}/v1"),
        ("amazon-bedrock", "bedrock-converse-stream", OTHER),
    ]
    models = [{"id": api, "provider": provider, "api": api, "baseUrl": url} for provider, api, url in rows]
    program = program_that_prints(tmp_path / "pi", {"--mode": {"data": {"models": models}}})
    assert urls(client(program)) == {"anthropic": None, "openai": None, "both": GATEWAY, "both-": f"{GATEWAY}/v1"}
    with wired(client(program, "-p", "hello"), tmp_path) as command:
        extension = Path(command.arguments[1]).read_text()
    assert command.arguments[2:] == ["-p", "hello"] and GATEWAY not in extension and "bedrock" not in extension
    assert all(f'"http://proxy/{name}"' in extension for name in ("anthropic", "openai", "both", "both-"))
    save(machine.home / ".pi/agent/auth.json", {"openai": {"type": "oauth"}})
    assert "openai" not in urls(client(program))


def test_qwen_has_its_declared_models_redirected_and_keeps_the_systems_settings(client, machine, save, tmp_path):
    dashscope = "https://dashscope.aliyuncs.com/compatible-mode/v1"
    models = [{"id": "a", "baseUrl": "${MY_URL}/v1"}, {"id": "b", "baseUrl": dashscope}, {"id": "c"}]
    save(machine.home / ".qwen/settings.json", {"modelProviders": {"openai": models}, "model": {"baseUrl": dashscope}})
    save(machine.home / ".qwen/.env", f"MY_URL={GATEWAY}\nOPENAI_BASE_URL={OTHER}")
    save(machine.home / "system/settings.json", {"tools": {"sandbox": False}})
    assert urls(client("qwen")) == {
        "models-1": f"{GATEWAY}/v1",
        "models-2": dashscope,
        "openai": OTHER,
        "anthropic": None,
    }
    assert urls(client("qwen", "--openai-base-url", LOCAL))["openai"] == LOCAL
    with wired(client("qwen", "--openai-base-url", LOCAL, "hello"), tmp_path) as command:
        settings = json.loads(Path(command.environ["QWEN_CODE_SYSTEM_SETTINGS_PATH"]).read_text())
    moved = [model.get("baseUrl") for model in settings["modelProviders"]["openai"]]
    assert moved == ["http://proxy/models-1", "http://proxy/models-2", None]
    assert settings["model"]["baseUrl"] == command.environ["DASHSCOPE_PROXY_BASE_URL"] == moved[1]
    assert settings["tools"] == {"sandbox": False} and command.arguments == ["hello"]

    save(machine.work / ".qwen/settings.json", {"modelProviders": {"openai": [{"id": "a", "baseUrl": f"{OTHER}/x"}]}})
    with pytest.raises(SettingsError, match="a project's file"):
        urls(client("qwen"))


def test_aider_takes_its_url_from_the_strongest_source(client, machine, save):
    def openai(*words):
        return urls(client("aider", *words, OPENAI_API_BASE=f"{OTHER}/exported"))["openai"]

    assert openai() == f"{OTHER}/exported"
    save(machine.home / ".env", f"OPENAI_API_BASE={OTHER}/loaded")
    assert openai() == f"{OTHER}/loaded"
    save(machine.home / ".aider.conf.yml", f"# mine\nopenai-api-base: {OTHER}/configured")
    assert openai() == f"{OTHER}/configured"
    assert openai("--openai-api-base", LOCAL) == openai("--set-env", f"OPENAI_BASE_URL={LOCAL}") == LOCAL
    save(machine.work / ".aider.conf.yml", f"openai-api-base: {GATEWAY}")
    with pytest.raises(SettingsError, match="a project's file"):
        openai()
    assert openai("--config", ".aider.conf.yml") == GATEWAY


def test_aider_keeps_its_own_assignments(client, machine, save, tmp_path):
    save(machine.home / ".aider.conf.yml", "set-env:\n  - TOKEN=hunter2")
    for words, first in (((), "TOKEN=hunter2"), (("--set-env", "A=b"), "A=b")):
        with wired(client("aider", *words), tmp_path) as command:
            theirs, *ours = json.loads(command.environ["AIDER_SET_ENV"])
        assert (theirs, command.arguments) == (first, []) and "OPENAI_BASE_URL=http://proxy/openai" in ours
    save(machine.home / ".aider.conf.yml", "api-key: [hunter2")
    with pytest.raises(SettingsError, match=r"aider\.conf\.yml: it is not valid YAML at line \d$"):
        client("aider").bases()
