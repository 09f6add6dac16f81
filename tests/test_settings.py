"""Settings and routing, which need no running proxy."""

import re
from pathlib import Path

import pytest
from multidict import CIMultiDict

from reefline.errors import SettingsError
from reefline.settings import model, sources
from reefline.settings.model import NamedRoute, Settings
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
    assert sources.load({"config": str(path)}, {}) != Settings(config=str(path))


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
