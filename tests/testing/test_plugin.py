"""The pytest plugin, in a project of its own."""

import asyncio
import os
import subprocess
import sys

import pytest

PROJECT = """
import asyncio, contextlib, json, os, urllib.request
import aiohttp, pytest

@pytest.fixture
def reefline_settings():
    return {"upstream": os.environ["UPSTREAM"], "judge": "off", "tokenizer": "bytes"}

def body(text):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()

def test_sync(reefline_tape):
    for text in os.environ["QUESTIONS"].split():
        with contextlib.suppress(OSError):
            urllib.request.urlopen(reefline_tape.openai_url + "/chat/completions", body(text)).read()

def test_async(reefline_tape):
    async def ask():
        async with aiohttp.request("POST", reefline_tape.openai_url + "/chat/completions", data=body("Hi")) as reply:
            return (await reply.json())["choices"][0]["message"]["content"]
    assert asyncio.run(ask()) == "Done."
"""


@pytest.fixture
def run(provider, tmp_path):
    (tmp_path / "test_agent.py").write_text(PROJECT)

    async def run(questions, *words):
        alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "no_proxy": "*"}
        variables = os.environ | alone | {"UPSTREAM": provider.url, "QUESTIONS": questions}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "reefline", *words]
        done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, env=variables, capture_output=True)
        return done.returncode, done.stdout.decode()

    return run


async def test_each_test_records_and_replays_its_own_tape(run, provider, tmp_path):
    code, output = await run("A B")
    assert code == 1 and "--reefline-record=once" in output and not provider.requests
    assert (await run("A B", "--reefline-record=once"))[0] == 0
    assert {path.name for path in (tmp_path / "tapes/test_agent").iterdir()} == {"test_sync.tape", "test_async.tape"}
    assert (await run("B A", "--reefline-strict"))[0] == 0

    code, output = await run("A B C")
    assert code == 1 and "No recording on test_sync.tape matches" in output
    code, output = await run("A")
    assert code == 1 and "never asked for exchange 2" in output
    assert len(provider.requests) == 3

    assert (await run("A B C", "--reefline-record=misses"))[0] == 0
    assert len(provider.requests) == 4


def test_it_loads_nothing_for_projects_that_do_not_use_it():
    script = (
        "import sys, reefline.testing.pytest_plugin; print(*sorted(m for m in sys.modules if m.startswith('reefline')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [
        b"reefline",
        b"reefline.testing",
        b"reefline.testing.pytest_plugin",
    ]
