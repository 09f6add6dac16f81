import json
import random

import pytest

from reefline._util.redact import redact

SECRET = "Qx7" * 12
SHAPES = [
    "the key sk-ant-api03-@ is old",
    "remote ghp_@",
    "maps AIza@",
    "eyJ@.@.@",
    "Authorization: Basic @",
    "curl -H 'x-api-key: @' localhost",
    "curl -u deploy:@ localhost",
    "Set-Cookie: session=@; Path=/",
    "export DB_PASSWORD=@",
    "AWS_SECRET_ACCESS_KEY = @",
    'client_secret: "two words @"',
    "{'apiKey': '@'}",
    '{"access_token":"@"}',
    "postgres://app:@\0db.example/main",
    "GET /v1/models?key=@",
    "mysql --password @",
    "<password>@</password>",
    "Server=db;Pwd=@;",
    "-----BEGIN OPENSSH PRIVATE KEY-----\n@\n@\n-----END OPENSSH PRIVATE KEY-----",
    "-----BEGIN RSA PRIVATE KEY-----\r\n@",
]


def filled(shape):
    return shape.replace("@", SECRET).replace("\0", "@")


@pytest.mark.parametrize("shape", SHAPES)
def test_secrets_go_from_plain_text_and_from_json_which_stays_json(shape):
    text = f"before\n{filled(shape)}"
    assert "Qx7" not in redact(text)
    cleaned = json.loads(redact(json.dumps({"output": text, "code": 3})))
    assert "Qx7" not in cleaned["output"] and cleaned["output"].startswith("before\n") and cleaned["code"] == 3


@pytest.mark.parametrize(
    "text",
    [
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "token = lexer.next_token()",
        "def login(password: str) -> None:",
        "if token == EOF: break",
        "max_tokens: 4096",
        "https://example.com:8443/docs/task-list-of-the-project",
        "日本語のテキスト",
    ],
)
def test_ordinary_code_and_output_stay(text):
    assert redact(text) == text


def test_secrets_go_whatever_stands_around_them():
    rng = random.Random(0)
    lines = ["", "plain words", 'a "quote', "C:\\dir\\", "token", "x = [", *map(filled, SHAPES[:-1])]
    for _ in range(300):
        text = rng.choice(["\n", "\r\n"]).join(rng.choices(lines, k=6))
        assert "Qx7" not in redact(text), text
