"""Where Claude Code's cloud modes would send their requests. Nothing here is sent anywhere."""

import pytest

from reefline.errors import SettingsError
from reefline.launch.routing import routed
from reefline.settings.model import NamedRoute, Settings
from tests.launch.wiring import GATEWAY, LOCAL, urls, wired

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
VERTEX, FOUNDRY = {"CLAUDE_CODE_USE_VERTEX": "1"}, {"CLAUDE_CODE_USE_FOUNDRY": "1"}
RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"


def route_of(client, **given):
    (route,) = routed(Settings(**given, explicit=frozenset(given)), client.bases())[0].routes.values()
    return route


@pytest.mark.parametrize(
    ("variables", "url", "sign"),
    [
        (BEDROCK, RUNTIME, "aws"),
        (BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": "k"}, RUNTIME, None),
        (BEDROCK | {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_BEDROCK_BASE_URL": GATEWAY}, GATEWAY, None),
        (VERTEX | {"CLOUD_ML_REGION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1", None),
        (VERTEX | {"CLOUD_ML_REGION": "global"}, "https://aiplatform.googleapis.com/v1", None),
        (VERTEX | {"CLOUD_ML_REGION": "eu"}, "https://aiplatform.eu.rep.googleapis.com/v1", None),
        (FOUNDRY | {"ANTHROPIC_FOUNDRY_RESOURCE": "mine"}, "https://mine.services.ai.azure.com/anthropic", None),
    ],
)
def test_each_mode_gets_a_route_to_its_own_host(client, variables, url, sign):
    assert route_of(client("claude", **variables)) == NamedRoute(url, sign=sign)


def test_the_mode_and_profile_may_come_from_claudes_settings(client, machine, save, tmp_path):
    save(machine.home / ".claude/settings.json", {"env": BEDROCK | {"AWS_PROFILE": "work"}})
    assert route_of(client("claude")) == NamedRoute(RUNTIME, sign="aws", profile="work")
    assert route_of(client("claude"), upstream=LOCAL) == NamedRoute(LOCAL, sign="aws", profile="work")
    with wired(client("claude"), tmp_path) as command:
        assert command.environ["ANTHROPIC_BEDROCK_BASE_URL"] == "http://proxy/bedrock"


def test_a_mode_that_is_switched_off_is_ignored(client):
    assert urls(client("claude", **BEDROCK | {"CLAUDE_CODE_USE_BEDROCK": "0"})) == {"anthropic": None}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, "needs AWS_REGION"),
        (BEDROCK | {"AWS_REGION": "x.example/"}, "needs AWS_REGION"),
        (BEDROCK | {"AWS_ACCESS_KEY_ID": "a"}, "AWS profile"),
        (VERTEX | {"CLOUD_ML_REGION": "global", "VERTEX_REGION_CLAUDE_4_5_HAIKU": "us-east5"}, "only one region"),
        (FOUNDRY | {"ANTHROPIC_FOUNDRY_RESOURCE": "theirs"}, "a project's file"),
    ],
)
def test_no_host_or_identity_is_guessed(client, machine, save, variables, message):
    save(machine.work / ".claude/settings.json", {"env": variables})
    with pytest.raises(SettingsError, match=message):
        urls(client("claude"))


def test_a_managed_base_url_stops_the_run(client, machine, save):
    save(machine.home / "managed.json", {"env": {"ANTHROPIC_BASE_URL": GATEWAY}})
    with pytest.raises(SettingsError, match=r"managed\.json outranks"):
        urls(client("claude"))
