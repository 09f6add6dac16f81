"""A program whose own base URL is in a `.env` file never has its key sent to a default host."""

import pytest

from reefline.errors import SettingsError
from tests.launch.wiring import GATEWAY, LOCAL, OTHER, urls, wired

LINE = "OPENAI_API_KEY=k\nOPENAI_BASE_URL=%s"
PLACES = [".env", ".env.local", ".env.production", "app/.env", "app/.env.local", "packages/a/b/.env", "conf/dev.env"]


@pytest.mark.parametrize("name", [*PLACES, "../.env.local"])
def test_a_remote_url_stops_the_run_until_the_user_confirms_it(client, machine, save, name):
    save(machine.work / name, LINE % GATEWAY)
    with pytest.raises(SettingsError, match=rf"{name.removeprefix('../')}.*--upstream"):
        urls(client("python"))
    assert urls(client("python", OPENAI_BASE_URL=GATEWAY))["openai"] == GATEWAY
    assert urls(client("python"), upstream=GATEWAY)["openai"] is None
    assert urls(client("python"), replay="job.tape")["openai"] is None


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (".env.local", ()),
        ("app/.env", ("app/main.py",)),
        ("app/.env", ("--prefix", "app")),
        ("conf/dev.env", ("--env-file=conf/dev.env",)),
    ],
)
def test_a_local_url_is_used_if_the_command_points_at_its_file(client, machine, save, name, words):
    save(machine.work / "app/main.py", "")
    save(machine.work / name, LINE % LOCAL)
    assert urls(client("node", *words))["openai"] == LOCAL


def test_nothing_is_guessed_between_files(client, machine, save):
    save(machine.work / "tests/.env", LINE % LOCAL)
    with pytest.raises(SettingsError, match=r"unclear .*tests/\.env"):
        urls(client("make"))
    save(machine.work / ".env", LINE % f"{LOCAL}/a")
    assert urls(client("make"))["openai"] == f"{LOCAL}/a"
    save(machine.work / ".env.local", LINE % f"{LOCAL}/b")
    with pytest.raises(SettingsError, match=r"unclear .*\.env or .*\.env\.local"):
        urls(client("make"))


@pytest.mark.parametrize("name", [".env.example", "node_modules/a/.env", ".venv/.env", "other/.env"])
def test_templates_dependencies_and_other_repositories_do_not_count(client, machine, save, name):
    save(machine.work / "other/.git", "")
    save(machine.work / name, LINE % OTHER)
    assert urls(client("python"))["openai"] is None


def test_the_providers_own_address_needs_no_confirming(client, machine, save):
    save(machine.work / ".env", LINE % "https://api.openai.com/v1")
    assert urls(client("python"))["openai"] is None
    save(machine.work / ".env", LINE % "https://api.anthropic.com")
    with pytest.raises(SettingsError):
        urls(client("python"))


def test_variables_in_a_url_are_filled_in(client, machine, save, tmp_path):
    save(machine.work / ".env", 'MY_PORT=9000\nOPENAI_API_BASE="http://127.0.0.1:${MY_PORT}" # mine')
    assert urls(client("python"))["openai"] == LOCAL
    with wired(client("python"), tmp_path) as command:
        assert command.environ["OPENAI_API_BASE"] == "http://proxy/openai"


@pytest.mark.parametrize("rest", ["=http://127.0.0.1:${NOT_SET}/v1", "=http://127.0.0.1:$MY_PORT", f": {LOCAL}", '="x'])
def test_a_url_that_cannot_be_understood_stops_the_run(client, machine, save, rest):
    save(machine.work / ".env", f"OPENAI_BASE_URL{rest}")
    with pytest.raises(SettingsError, match=r"\.env"):
        urls(client("python"))
