"""The pytest plugin, in a project of its own, with the real SDKs."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

from reefline.tape.reading import load
from reefline.testing.standin import Call, Provider, Turn
from tests.harness import running_proxy

SETTINGS = """
import os, pytest

@pytest.fixture
def reefline_settings():
    return {"upstream": os.environ.get("UPSTREAM"), "judge": "off", "tokenizer": "bytes"}
"""
ASKING = """
import contextlib, json, os, urllib.request, pytest

def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    with contextlib.suppress(OSError):
        reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        return json.load(reply)["choices"][0]["message"]
"""
QUESTIONS = f"""{ASKING}
def test_it(reefline_tape):
    for text in os.environ["QUESTIONS"].split():
        ask(text)
    assert not os.environ.get("BROKEN")
"""


@pytest.fixture
def run(provider, tmp_path):
    """Gives pytest's exit code and output. Every address that a client could fall back on is the provider's."""
    (tmp_path / "conftest.py").write_text(SETTINGS)
    (tmp_path / "reefline.toml").write_text(f'upstream = "{provider.url}/fallback"')

    async def run(project, *words, **variables):
        (tmp_path / "test_agent.py").write_text(project)
        kept = {name: value for name, value in os.environ.items() if not re.match("OPENAI|ANTHROPIC|AWS|PYTEST", name)}
        own = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1", "no_proxy": "*"}
        own |= {"UPSTREAM": provider.url, "OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
        own |= {"PYTEST_DEBUG_TEMPROOT": str(tmp_path)}
        environ = {name: value for name, value in (kept | own | variables).items() if value is not None}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "reefline", *words]
        done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, env=environ, capture_output=True)
        return done.returncode, done.stdout.decode()

    return run


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tapes/test_agent/test_it.tape"


def asked(tape):
    return [json.loads(each.request().body)["messages"][0]["content"] for each in load(tape).exchanges]


async def test_a_tape_follows_its_test(run, provider, tape):
    code, output = await run(QUESTIONS, QUESTIONS="A B")
    assert code == 1 and "--reefline-record=once" in output and not provider.requests
    assert (await run(QUESTIONS, "--reefline-record=once", QUESTIONS="A B"))[0] == 0
    assert '"content": "A"' in tape.read_text()
    assert (await run(QUESTIONS, "--reefline-strict", QUESTIONS="B A"))[0] == 0

    code, output = await run(QUESTIONS, QUESTIONS="C B")
    assert code == 1 and "No recording on test_it.tape matches" in output and "--reefline-record=misses" in output
    assert "--record-misses" not in output and "--match-ignore" not in output
    code, output = await run(QUESTIONS, QUESTIONS="A")
    assert code == 1 and "never asked for exchange 2" in output and len(provider.requests) == 2

    code, output = await run(QUESTIONS, "--reefline-record=misses", QUESTIONS="C B")
    assert code == 0 and "pruned 1" in output and len(provider.requests) == 3 and asked(tape) == ["C", "B"]
    assert (await run(QUESTIONS, QUESTIONS="C B"))[0] == 0


async def test_only_a_test_that_passes_with_something_new_replaces_its_tape(run, tape):
    await run(QUESTIONS, "--reefline-record=once", QUESTIONS="A")
    before = tape.read_bytes()
    async with Provider() as gone:
        pass
    for variables, expected in (
        ({"QUESTIONS": "A", "UPSTREAM": gone.url}, (1, "provider gave no reply")),
        ({"QUESTIONS": "B", "BROKEN": "1"}, (1, "left as it was")),
        ({"QUESTIONS": ""}, (1, "made no request")),
        ({"QUESTIONS": "A"}, (0, "is unchanged")),
    ):
        code, output = await run(QUESTIONS, "--reefline-record=all", **variables)
        assert code == expected[0] and expected[1] in output, output
        assert tape.read_bytes() == before and list(tape.parent.iterdir()) == [tape]


async def test_clients_made_with_no_arguments_never_go_live_in_replay(run, provider):
    project = """
import os, anthropic, openai, pytest
HELLO = [{"role": "user", "content": "Hello."}]
early = openai.OpenAI(api_key="key")

@pytest.fixture
def client():
    return openai.OpenAI()

@pytest.fixture
def dot_env(monkeypatch):
    if "LATE" in os.environ:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", os.environ["LATE"])

def test_fixture(client, reefline_tape):
    assert client.chat.completions.create(model="m", messages=HELLO).choices[0].message.content == "Done."

@pytest.mark.reefline
def test_marker(dot_env):
    anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=HELLO)

@pytest.mark.reefline(allow_unplayed=True)
def test_early():
    (early if "LATE" in os.environ else openai.OpenAI()).responses.create(model="m", input="Hello.")

def test_unmarked():
    assert os.environ.get("OPENAI_API_KEY") != "unused-in-replay"
"""
    keys = {"OPENAI_API_KEY": "real-key", "ANTHROPIC_API_KEY": "real-key"}
    code, output = await run(project, "--reefline-record=once", UPSTREAM=None, **keys)
    assert code == 0 and [got.dialect for got in provider.requests] == ["chat", "anthropic", "responses"], output
    assert all("real-key" in "".join(got.headers.values()) and got.path[:3] == "/v1" for got in provider.requests)
    code, output = await run(project, LATE=provider.url)
    assert "1 failed, 3 passed" in output and "test_early - " in output and "made no request" in output
    assert len(provider.requests) == 4


async def test_tests_can_share_a_tape_in_every_mode_and_under_xdist(run, provider, tmp_path):
    project = f"""{ASKING}
@pytest.mark.reefline(tape="shared.tape")
@pytest.mark.parametrize("name", "abcdef")
def test_it(name):
    assert ask(name + os.environ.get("EDIT_" + name, ""))
"""
    tape, xdist = tmp_path / "shared.tape", ("-p", "xdist", "-n", "2")
    code, output = await run(project, "--reefline-record=once", *xdist)
    assert code == 0 and output.count("Recorded 1 exchange") == 6 and asked(tape) == list("abcdef")
    assert (await run(project, "--reefline-record=all", "-k", "not [b]", EDIT_a="1", EDIT_e="1"))[0] == 0
    assert (await run(project, "--reefline-record=misses", EDIT_a="1", EDIT_c="2"))[0] == 0
    assert asked(tape) == ["a1", "b", "c2", "d", "e", "f"] and len(provider.requests) == 6 + 5 + 2
    assert (await run(project, EDIT_a="1", EDIT_c="2"))[0] == 0


async def test_a_test_gets_its_own_folder_and_is_told_what_was_loosened_and_masked(run, provider, tmp_path, tape):
    project = f"""{ASKING}
def test_it(reefline_tape, tmp_path):
    call = ask(f"With sk-{"Qx7" * 9} write to {{tmp_path}}")["tool_calls"][0]["function"]
    assert json.loads(call["arguments"])["path"] == str(tmp_path / "notes.txt")
"""
    provider.script = lambda got: Turn("", (Call("write", {"path": f"{got.text.split()[-1]}/notes.txt"}),))
    code, output = await run(project, "--reefline-record=once", "--basetemp", tmp_path / "mine")
    assert code == 0 and "masked 1 secret" in output and "Qx7" not in tape.read_text()
    code, output = await run(project)
    assert code == 0 and re.search(r"matched loosely.*mine/test_it0.*pytest-\d+/test_it0", output)


async def test_a_compressed_tape_from_the_command_is_replayed_and_left_alone(run, provider, http, tmp_path):
    tape, body = tmp_path / "job.tape", {"model": "m", "messages": [{"role": "user", "content": "A"}]}
    async with running_proxy(upstream=provider.url, state_dir=str(tmp_path / "state"), record=str(tape)) as server:
        await (await http.post(f"{server.url}/v1/chat/completions", json=body)).read()
    before = tape.read_bytes()
    project = f"{ASKING}\n@pytest.mark.reefline(tape='job.tape')\ndef test_it(): assert ask('A')"
    assert (await run(project, "--reefline-record=misses"))[0] == 0 and tape.read_bytes() == before


async def test_a_wrong_setting_is_named_as_it_was_written(run):
    project = """
import pytest
@pytest.mark.reefline(window=3)
def test_value(): pass
@pytest.mark.reefline(allow_unplayd=True)
def test_name(): pass
"""
    _, output = await run(project, "--reefline-record=once")
    assert "the setting window must be" in output and "Did you mean allow_unplayed?" in output


def test_it_loads_nothing_for_projects_that_do_not_use_it():
    script = (
        "import sys, reefline.testing.pytest_plugin; print(*sorted(m for m in sys.modules if m.startswith('reefline')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [
        b"reefline",
        b"reefline.testing",
        b"reefline.testing.pytest_plugin",
    ]
