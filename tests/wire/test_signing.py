"""AWS signatures, checked by the published algorithm and not by botocore."""

import hashlib
import hmac
import json
import os
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path
from urllib.parse import quote

import pytest
from aiohttp import web
from multidict import CIMultiDict

from reefline.settings.model import NamedRoute, Settings
from reefline.testing.standin import Agent, coding_session
from reefline.transport.routes import Router
from reefline.transport.signing import Signer
from reefline.transport.types import Request
from tests.harness import marker_ids, post
from tests.wire import sdk_clients

SECRETS = {"PROXY": "proxy-secret", "CLIENT": "client-secret", "TEAM": "team-secret"}
CLIENTS_OWN = {"aws_access_key": "CLIENT", "aws_secret_key": "client-secret"}
HELLO = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}


def signer_of(got):
    """The key and scope of a valid signature, or None."""
    form = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    if not (found := re.fullmatch(form, got.headers.get("Authorization", ""))):
        return None
    key, scope, names, signature = found.groups()
    headers = "".join(f"{name}:{got.headers[name]}\n" for name in names.split(";"))
    request = "\n".join([got.method, quote(got.path), "", headers, names, hashlib.sha256(got.body).hexdigest()])
    text = "\n".join(
        ["AWS4-HMAC-SHA256", got.headers["X-Amz-Date"], scope, hashlib.sha256(request.encode()).hexdigest()]
    )
    steps = [*scope.split("/"), text]
    expected = reduce(
        lambda key, step: hmac.digest(key, step.encode(), "sha256"), steps, f"AWS4{SECRETS[key]}".encode()
    )
    return f"{key} {scope.partition('/')[2]}" if expected.hex() == signature else None


@pytest.fixture(autouse=True)
def _checks_signatures(provider):
    async def check(got, request):
        if not (signer_of(got) or got.headers.get("Authorization") == "Bearer the-key"):
            return web.json_response({"message": "The signature does not match."}, status=403)
        return None

    provider.hook = check


@pytest.fixture
def signing(provider, proxy):
    return lambda profile=None, **settings: proxy(
        routes={"aws": NamedRoute(provider.url, sign="aws", profile=profile)}, **settings
    )


async def test_the_check_accepts_a_clients_own_signature(provider):
    assert await sdk_clients.converse(provider.url, HELLO, False) == "Done."


@pytest.mark.parametrize("form", ["anthropic", "converse"])
async def test_each_attempt_is_signed_afresh(provider, signing, form):
    provider.window, server = 20_000, await signing()
    request = json.loads(Agent(form, coding_session(61)).body(60))
    ask = sdk_clients.converse if form == "converse" else lambda *asked: sdk_clients.bedrock(*asked, **CLIENTS_OWN)
    assert await ask(f"{server.url}/aws", request, True) == "Done."
    assert {signer_of(got) for got in provider.requests} == {"PROXY eu-west-1/bedrock/aws4_request"}
    first, *_, last = provider.requests
    assert first.refusal and marker_ids(last.text) and "X-Amz-Security-Token" not in last.headers


async def test_a_key_passes_through_a_route_that_signs(provider, signing):
    request = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    assert await sdk_clients.bedrock(f"{(await signing()).url}/aws", request, False) == "Done."
    assert provider.requests[0].headers["Authorization"] == "Bearer the-key"


async def test_a_route_that_does_not_sign_says_what_to_do(provider, signing):
    with pytest.raises(sdk_clients.REFUSALS, match=r'sign = "aws".*The signature does not match'):
        await sdk_clients.converse((await signing()).url, HELLO, False)
    assert "Credential=CLIENT/" in provider.requests[0].headers["Authorization"]


def unsigned(url):
    agent = Agent("converse", [], f"{url}/aws", stream=False)
    agent.headers = {"content-type": "application/json"}
    return agent


async def test_only_admitted_callers_get_a_signature(provider, signing, http, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    guarded, open_to_all = await signing(access_token="t" * 16), await signing()
    assert (await post(http, unsigned(guarded.origin), HELLO))[0] == 401
    assert (await post(http, unsigned(open_to_all.url), HELLO, {"Origin": "https://page.example"}))[0] == 403
    assert provider.requests == []
    assert (await post(http, unsigned(f"{guarded.origin}/t/{'t' * 16}"), HELLO))[0] == 200


async def test_missing_credentials_are_named_and_found_once_they_are_there(provider, signing, http):
    agent = unsigned((await signing("team")).url)
    status, body = await post(http, agent, HELLO)
    assert status == 502 and b"no AWS credentials" in body and provider.requests == []
    profile = "[profile team]\nregion = ap-south-1\naws_access_key_id = TEAM\naws_secret_access_key = team-secret\n"
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(profile)
    assert (await post(http, agent, HELLO))[0] == 200
    assert signer_of(provider.requests[0]) == "TEAM ap-south-1/bedrock/aws4_request"


@pytest.mark.parametrize(
    ("host", "scope"),
    [
        ("bedrock-runtime.us-gov-west-1.amazonaws.com", "us-gov-west-1/bedrock"),
        ("vpce-1-a.bedrock-runtime.eu-north-1.vpce.amazonaws.com", "eu-north-1/bedrock"),
        ("bedrock-mantle.us-east-2.api.aws", "us-east-2/bedrock-mantle"),
    ],
)
def test_the_host_gives_the_region_and_the_service(host, scope):
    """Only signed, never sent."""
    settings = Settings(routes={"aws": NamedRoute(f"https://{host}", sign="aws")})
    signed = Signer(settings).sign(Request("POST", Router(settings).named["aws"], "/x", CIMultiDict(), b"{}"))
    assert f"/{scope}/aws4_request" in signed.headers["Authorization"]


WITHOUT_BOTOCORE = """
import sys
sys.modules["botocore"] = None
from reefline.cli import main
from reefline.testing.standin.streams import AWS_STREAM, framed
from reefline.transport.types import Head
from reefline.wire.dialects import DIALECTS
from reefline.wire.reply_reader import ReplyReader

reader = ReplyReader(DIALECTS["converse"], Head(200, {"Content-Type": AWS_STREAM}))
reader.feed(*framed("converse", [{"messageStart": {}}], bedrock=True))
print("held" if reader.undecided else "passed on")
sys.exit(main())
"""


def test_without_the_aws_extra_streams_pass_and_a_signing_route_says_what_to_install(tmp_path):
    (config := tmp_path / "reefline.toml").write_text('routes.aws = {upstream = "http://127.0.0.1:1", sign = "aws"}')
    flags = ["--config", config, "--port", "0", "--upstream", "http://127.0.0.1:1", "--state-dir", tmp_path]
    run = subprocess.run(
        [sys.executable, "-c", WITHOUT_BOTOCORE, "serve", *flags], capture_output=True, text=True, timeout=120
    )
    assert run.returncode and run.stdout.startswith("passed on")
    assert "pip install '.[aws]'" in run.stderr and "Traceback" not in run.stderr
