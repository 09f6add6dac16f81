"""Where a request goes when no upstream is set. No proxy runs here, since the default routes name real providers."""

import base64
import json
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from reefline.settings.model import NamedRoute, Settings
from reefline.transport.routes import PROVIDERS, Router

CHAT, MESSAGES, GEMINI = "/v1/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent"
VERTEX = "/v1beta1/projects/p/locations/l/publishers/google/models/m:generateContent"
VERSION = {"anthropic-version": "2023-06-01"}


def web_token(issuer):
    claims = base64.urlsafe_b64encode(json.dumps({"iss": issuer}).encode()).decode().rstrip("=")
    return f"eyJhbGciOiJub25lIn0.{claims}.c2ln"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def host(target, headers, **settings):
    """None if the request is refused."""
    router, headers = Router(Settings(**settings)), CIMultiDict(headers)
    if objection := router.objection(target, headers):
        assert "--upstream" in objection and not any(value in objection for value in headers.values() if value)
        return None
    return urlsplit(router.choose(target, headers)[0].base).hostname


OWNERS = {
    "sk-ant-api03-a": ("api.anthropic.com",),
    "sk-proj-a": ("api.openai.com", "chatgpt.com"),
    web_token("https://auth.openai.com"): ("api.openai.com", "chatgpt.com"),
    "AIzaSyA": ("generativelanguage.googleapis.com",),
    **dict.fromkeys(["sk-or-v1-a", "gsk_a", "xai-a", "sk-" + "0a" * 16, "sk-" + "Ab1" * 16, "0a" * 16, "ABSKa"], ()),
    **dict.fromkeys([web_token("https://sts.windows.net/t/"), "eyJ", "eyJ.é.", "ollama", "x-sk-ant-a"], ()),
}


@pytest.mark.parametrize(
    ("target", "headers", "expected"),
    [
        (MESSAGES, {"x-api-key": "sk-ant-api03-a"}, "api.anthropic.com"),
        (MESSAGES, bearer("sk-ant-oat01-a") | VERSION | {"x-api-key": ""}, "api.anthropic.com"),
        (CHAT, bearer("sk-ant-api03-a"), "api.anthropic.com"),
        (CHAT, bearer("sk-proj-a") | {"Idempotency-Key": "1", "x-stainless-os": "Linux"}, "api.openai.com"),
        (CHAT, bearer("sk-" + "a" * 20 + "T3BlbkFJ" + "b" * 20), "api.openai.com"),
        ("/responses", bearer(web_token("https://auth.openai.com")) | {"ChatGPT-Account-ID": "a"}, "chatgpt.com"),
        ("/v1/realtime", {"Sec-WebSocket-Protocol": "realtime, openai-insecure-api-key.sk-proj-a"}, "api.openai.com"),
        (GEMINI, {"x-goog-api-key": "AIzaSyA"}, "generativelanguage.googleapis.com"),
        (f"{GEMINI}?alt=sse&key=AIzaSyA", {}, "generativelanguage.googleapis.com"),
        ("/v1beta/openai/chat/completions", bearer("AIzaSyA"), "generativelanguage.googleapis.com"),
        (CHAT, {}, None),
        (CHAT, bearer(""), None),
        (MESSAGES, bearer("sk-proj-a") | VERSION, None),
        (CHAT, bearer("sk-proj-a") | {"x-portkey-api-key": "k1"}, None),
        (VERTEX, bearer("ya29.a"), None),
        (VERTEX, {"x-goog-api-key": "AIzaSyA"}, None),
        ("/model/m/invoke", {"Authorization": "AWS4-HMAC-SHA256 Credential=a"} | VERSION, None),
    ],
)
def test_a_providers_host_gets_its_own_keys_only(target, headers, expected):
    assert host(target, headers) == expected


@given(
    st.sampled_from([CHAT, MESSAGES, GEMINI, VERTEX, "/v1/responses", "/openai/deployments/d/chat/completions", "/"]),
    st.dictionaries(
        st.sampled_from(["Authorization", "x-api-key", "api-key", "x-goog-api-key", "key"]),
        st.sampled_from(list(OWNERS)),
    ),
    st.sampled_from([{}, VERSION, {"chatgpt-account-id": "account"}]),
    st.sampled_from([{}, {name: NamedRoute(base, 9000) for name, base in PROVIDERS.items()}]),
)
def test_no_path_or_header_takes_a_key_to_another_provider(path, keys, signs, routes):
    headers = {name: f"Bearer {key}" if name == "Authorization" else key for name, key in keys.items() if name != "key"}
    reached = host(path + (f"?key={keys['key']}" if "key" in keys else ""), headers | signs, routes=routes)
    is_named = routes and path.startswith("/openai/")
    assert reached is None or is_named or (keys and all(reached in OWNERS[key] for key in keys.values()))


@pytest.mark.parametrize("headers", [{}, bearer("sk-or-v1-a")])
def test_an_upstream_that_the_user_named_takes_anything(headers):
    assert host(CHAT, headers, upstream="https://api.openai.com") == "api.openai.com"
    assert host(f"/mine{CHAT}", headers, routes={"mine": NamedRoute("https://api.openai.com")}) == "api.openai.com"
    assert host(CHAT, headers, routes={"openai": NamedRoute("http://localhost:1")}) == "localhost"
    assert host(CHAT, headers, routes={"mine": NamedRoute("http://localhost:1")}) is None
