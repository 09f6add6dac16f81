"""Settings and routing, which need no running proxy."""

import re
from pathlib import Path

import pytest
from multidict import CIMultiDict

from reefline.errors import SettingsError
from reefline.settings import files, model, sources
from reefline.settings.model import NamedRoute, Policy, Settings
from reefline.transport.routes import Router

ROOT = Path(__file__).parents[1]


def destination(target, headers=(), **given):
    route, rest = Router(Settings(**given)).choose(target, CIMultiDict(headers))
    return route.url(rest)


def from_file(tmp_path, content, flags=None, environ=None):
    (path := tmp_path / "reefline.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return sources.load({"config": str(path), **(flags or {})}, environ or {})


@pytest.mark.parametrize(
    ("target", "headers", "url"),
    [
        ("/v1/messages?beta=true", {}, "https://api.anthropic.com/v1/messages?beta=true"),
        ("/v1/models", {"X-Api-Key": "k"}, "https://api.anthropic.com/v1/models"),
        ("/v1/chat/completions", {"Authorization": "Bearer sk-ant-1"}, "https://api.anthropic.com/v1/chat/completions"),
        ("/v1/chat/completions", {"Authorization": "Bearer sk-1"}, "https://api.openai.com/v1/chat/completions"),
        ("/responses", {}, "https://api.openai.com/v1/responses"),
        ("/v1/responses", {"ChatGPT-Account-ID": "a"}, "https://chatgpt.com/backend-api/codex/responses"),
        ("/v1beta/models/m:countTokens", {}, "https://generativelanguage.googleapis.com/v1beta/models/m:countTokens"),
        ("/v1/models?key=k", {}, "https://generativelanguage.googleapis.com/v1/models?key=k"),
    ],
)
def test_the_path_and_headers_choose_the_provider(target, headers, url):
    assert destination(target, headers) == url


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/"])
@pytest.mark.parametrize("base", ["http://localhost:1", "http://localhost:1/api"])
def test_an_upstream_works_with_or_without_v1(base, ending):
    assert destination("/v1/messages", upstream=base + ending) == f"{base}/v1/messages"


def test_a_named_route_takes_its_prefix_only():
    given = {"routes": {"local": NamedRoute("http://localhost:2/v1")}, "upstream": "http://localhost:1"}
    assert destination("/local/v1/responses", **given) == "http://localhost:2/v1/responses"
    assert destination("/localish/v1/responses", **given) == "http://localhost:1/localish/v1/responses"


def test_flags_outrank_variables_which_outrank_the_file(tmp_path):
    environ = {"REEFLINE_PORT": "2", "REEFLINE_WINDOW": "2000"}
    loaded = from_file(tmp_path, "port = 1\nwindow = 1000\ntrigger = 0.7", {"port": "3"}, environ)
    assert (loaded.port, loaded.window, loaded.trigger) == (3, 2000, 0.7)


def test_variables_are_read_as_people_type_them(tmp_path):
    loaded = from_file(tmp_path, "", environ={"REEFLINE_WINDOW": "1e6", "REEFLINE_PINS": "a, b", "reefline_port": "1"})
    assert (loaded.window, loaded.pins, loaded.port) == (1_000_000, ("a", "b"), 8484)


def test_a_models_policy_outranks_its_route_but_not_a_flag(tmp_path):
    text = """
        window = 1000
        pins = ["a"]
        routes.local = {upstream = "http://localhost:1", window = 2000}
        models."qwen*" = {window = 3000, pins = ["b"]}
    """
    loaded = from_file(tmp_path, text)
    assert [loaded.policy(*where).window for where in (("x", "y"), ("local", "y"), ("local", "qwen3"))] == [
        1000,
        2000,
        3000,
    ]
    assert loaded.policy("", "qwen3").pins == ("a", "b")
    assert from_file(tmp_path, text, {"window": "4000"}).policy("local", "qwen3").window == 4000


def test_a_glob_that_says_nothing_of_the_clients_limit_hides_no_later_one():
    settings = Settings(compacts_at=0.5, models={"a*": Policy(window=9000), "ab": Policy(compacts_at=4000)})
    assert [settings.policy("", name).compacts_at for name in ("ab", "ac")] == [4000, 0.5]
    assert settings.but(explicit={"compacts_at"}).policy("", "ab").compacts_at == 0.5


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    def write(project, personal):
        (tmp_path / "reefline").mkdir()
        (tmp_path / "reefline/reefline.toml").write_text(personal)
        (tmp_path / "reefline.toml").write_text(project)
        return {"XDG_CONFIG_HOME": str(tmp_path)}

    monkeypatch.chdir(tmp_path)
    return write


def test_the_projects_file_is_layered_over_the_personal_one(two_files):
    project = """
        pins = ["a"]
        trigger = 0.6
        routes.local.window = 2000
        models."qwen3*".window = 3000
    """
    personal = """
        upstream = "https://gateway.example"
        state-dir = "mine"
        pins = ["b", "a"]
        trigger = 0.7
        routes.local.upstream = "http://localhost:1"
        models."*".window = 4000
    """
    environ = two_files(project, personal)
    loaded = sources.load({}, environ)
    assert (loaded.upstream, loaded.pins, loaded.trigger) == ("https://gateway.example", ("a", "b"), 0.6)
    assert loaded.routes == {"local": NamedRoute("http://localhost:1", 2000)}
    assert [loaded.policy("", name).window for name in ("qwen3", "other")] == [3000, 4000]
    assert files.configured_state_path({}, environ) == loaded.state_path == Path("mine")


def test_a_named_file_is_read_alone(two_files):
    loaded = sources.load({"config": "reefline.toml"}, two_files("window = 9000", "shadow = true"))
    assert (loaded.window, loaded.shadow, loaded.from_project) == (9000, False, set())


def test_a_bad_value_is_blamed_on_the_file_that_holds_it(two_files):
    with pytest.raises(SettingsError, match=r"^window in \S+/reefline/reefline.toml must be"):
        sources.load({}, two_files("shadow = true", "window = 3"))


@pytest.mark.parametrize("name", [name for name in model.FIELDS if model.describe(name)[1] == model.PATTERNS])
def test_a_pattern_is_never_split(tmp_path, name):
    patterns = ("sk_live_[A-Za-z0-9]{20,}", "[a, b] c;d", '["x","y"]')
    variable = f"REEFLINE_{name.upper()}"
    for pattern in patterns:
        assert getattr(from_file(tmp_path, "", environ={variable: pattern}), name) == (pattern,)
    assert getattr(from_file(tmp_path, "", environ={variable: "\r\n".join(patterns)}), name) == patterns
    assert getattr(from_file(tmp_path, "", {name: list(patterns)}), name) == patterns
    assert getattr(from_file(tmp_path, f"{name} = {list(patterns)}"), name) == patterns


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert from_file(tmp_path, b"\xef\xbb\xbfwindow = 9000\r\nshadow = true") == from_file(
        tmp_path, "window=9000\nshadow=true\n"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("windw = 1", "windw .* is not a setting. Did you mean window"),
        ("window = 3", "window .* must be a token count of 256 or more, not 3"),
        ("trigger = 1.5", "trigger must be a ratio above 0 and up to 1, or a token count"),
        ("trigger = 0.8\ntarget = 0.9", r"target \(0.9\) must be below the trigger"),
        ('judge = "lay"', "must be auto, off, laya, or the URL"),
        ('upstream = "localhost:1"', "must be an http:// or https:// URL"),
        ('upstream = "http://localhost:${PORT}"', "must be an http:// or https:// URL"),
        ('upstream = "http://localhost:/v1"', "must be an http:// or https:// URL"),
        ('routes.a.upstream = "http://localhost:99999"', "routes.a.upstream"),
        ("keep_mb = true", "keep_mb .* must be above 0, not True"),
        ("models.a.trigger = true", "models.a.trigger"),
        ("target = 0.99", r"target \(0.99\) must be below the trigger"),
        ("compacts_at = 80", "compacts_at must be a ratio"),
        ("[models.a]\nwindw = 1", "unknown field `windw`"),
        ("window = ", "is not valid TOML"),
    ],
)
def test_a_bad_setting_is_named_with_its_valid_values(tmp_path, text, message):
    with pytest.raises(SettingsError, match=message):
        from_file(tmp_path, text)


async def test_serve_refuses_a_bad_setting_at_start(command):
    code, _, error = await command("serve", "--upstream", "http://127.0.0.1:1", "--trigger", "lots")
    assert code == 2 and error.startswith("reefline: --trigger must be a ratio")


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.toml")), ids=lambda path: path.name)
def test_each_example_loads_and_changes_something(path):
    assert sources.load({"config": str(path)}, {}).but(config=None, config_files=()) != Settings()


def test_the_reference_lists_every_setting_as_the_code_has_it():
    rows = re.findall(
        r"^\| `(\w+)` \| (.*?) \| (.*?) \| (.*?) \|$", (ROOT / "docs/settings.md").read_text("utf-8"), re.M
    )
    defaults = Settings()

    def shown(default):
        return (
            "" if default in (None, (), {}) else f"`{str(default).lower() if isinstance(default, bool) else default}`"
        )

    assert rows == [(name, *model.describe(name), shown(getattr(defaults, name))) for name in model.FIELDS]
