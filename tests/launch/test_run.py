"""`reefline run` as a user starts it."""

import asyncio
import json
import os
import re
import signal
import sys

import psutil
import pytest
from anthropic import AsyncAnthropic
from google import genai
from openai import AsyncOpenAI

from reefline.server import TOKEN_HEADER
from reefline.testing.standin import Provider

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these use Unix signals and terminals")

LONG_JOB = """
import asyncio, os, subprocess, sys
from reefline.server import TOKEN_HEADER
from reefline.testing.standin import Agent, coding_session
agent = Agent("anthropic", coding_session(40, seed=1), os.environ["ANTHROPIC_BASE_URL"])
assert not asyncio.run(agent.play(every=13))[-1].error
subprocess.run([sys.executable, "-m", "reefline", "status", "--line"])
"""
ASKS_ONCE = """
import contextlib, os, sys, urllib.request as web
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
with contextlib.suppress(OSError):
    print(web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/responses", sys.argv[1].encode(), key)).read())
"""
COUNTS_SIGNALS = """
import os, signal, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda number, _: seen.append(number))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.2)
print("got", len(seen), flush=True)
os._exit(40 + seen[0])
"""
NOWHERE = ("--upstream", "http://127.0.0.1:9")


async def test_each_sdks_key_reaches_only_its_own_provider(machine, monkeypatch):
    """The SDKs run here, where they are loaded already, with the variables that the command was given."""
    said = [{"role": "user", "content": "hi"}]
    async with Provider() as first, Provider() as second, Provider() as rest:
        given = {"ANTHROPIC_BASE_URL": f"{first.url}/a", "OPENAI_BASE_URL": f"{second.url}/o", "http_proxy": rest.url}
        waits = "env | grep -e _BASE_URL -e no_proxy | xargs; cat"
        child = await machine.start("run", "--upstream", rest.url, "--window", 9000, "--", "sh", "-c", waits, **given)
        variables = dict(word.split("=") for word in (await child.stdout.readline()).decode().split())
        assert len(variables) == 4 and variables["no_proxy"] == "127.0.0.1"
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        async with AsyncAnthropic(api_key="a-key") as a, AsyncOpenAI(api_key="o-key") as o:
            await a.messages.create(model="m", max_tokens=9, messages=said)
            await o.chat.completions.create(model="m", messages=said)
        async with genai.Client(api_key="g-key", vertexai=False).aio as g:
            await g.models.generate_content(model="m", contents="hi")
        assert (await child.communicate(b""))[1].splitlines()[1:] == [b"reefline: 3 requests, 0 reliefs"]
    (anthropic,), (openai,), (gemini,) = first.requests, second.requests, rest.requests
    assert anthropic.path == "/a/v1/messages" and "a-key" in "".join(anthropic.headers.values())
    assert (openai.path, openai.headers["authorization"]) == ("/o/chat/completions", "Bearer o-key")
    assert gemini.path.endswith("/models/m:generateContent") and gemini.headers["x-goog-api-key"] == "g-key"


async def test_two_runs_share_a_state_folder_and_each_prints_its_own_totals(machine):
    async with Provider(window=12_000) as provider:
        words = ("run", "--upstream", provider.url, "--window", 12_000, "--", sys.executable, "-c", LONG_JOB)
        results = await asyncio.gather(machine.run(*words), machine.run(*words))
    for code, status_line, errors in results:
        assert code == 0 and errors.count("\n") == 2 and "of input tokens cut" in errors, errors
        assert errors.endswith("so resume it through Reefline\n")
        assert status_line.startswith("reefline: ") and "of input tokens cut" in status_line
    assert len((await machine.run("log", "--json"))[1].splitlines()) == provider.accepted
    status = json.loads((await machine.run("status", "--json"))[1])
    assert status["proxies"] == [] and status["last_relief"]["outcome"] == "relieved"
    assert "reefline explain" in (await machine.run("status"))[1]


async def test_in_shadow_mode_the_last_line_claims_no_cut(machine, provider):
    words = ("run", "--upstream", provider.url, "--window", 12_000, "--shadow", sys.executable, "-c", LONG_JOB)
    assert (await machine.run(*words))[2].endswith("every request was sent as it came\n")


async def test_a_replay_needs_no_key_or_url_and_a_miss_fails_the_run(machine):
    ask = (sys.executable, "-c", ASKS_ONCE)
    hello, other = (json.dumps({"model": "m", "input": text}) for text in ("hello", "other"))
    async with Provider() as provider:
        variables = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "k", "REEFLINE_UPSTREAM": provider.url}
        _, recorded, _ = await machine.run("run", "--window", 9000, "--record", "t", *ask, hello, **variables)
    code, replayed, errors = await machine.run("run", "--replay", "t", *ask, hello)
    assert (code, replayed) == (0, recorded) and "Done." in recorded and "replayed 1 of 1" in errors
    code, _, errors = await machine.run("run", "--replay", "t", *ask, other)
    assert code == 1 and "hello" in errors


async def test_input_output_arguments_and_exit_code_are_the_agents(machine):
    child = await machine.start("run", *NOWHERE, "sh", "-c", 'cat; echo "$@"; exit 7', "sh", "--window", "--", "-h")
    output, errors = await child.communicate(b"typed ")
    assert (child.returncode, output) == (7, b"typed --window -- -h\n")
    assert errors.splitlines()[1:] == [b"reefline: no request has come through the proxy"]


async def test_the_dashboards_link_comes_first_and_works(machine, http):
    child = await machine.start("run", *NOWHERE, "cat")
    page, token = re.search(r"(http\S+)#token=(\S+)", (await child.stderr.readline()).decode()).groups()
    async with http.get(f"{page}status", headers={TOKEN_HEADER: token}) as reply:
        assert reply.status == 200
    await child.communicate(b"")


async def test_the_last_line_says_how_to_stop_the_provider_holding_the_history(machine, provider):
    body = json.dumps({"model": "m", "input": "next", "previous_response_id": "resp_1"})
    words = ("run", "--upstream", provider.url, sys.executable, "-c", ASKS_ONCE, body)
    last = (await machine.run(*words, OPENAI_API_KEY="k"))[2].splitlines()[-1]
    assert "The provider holds this history" in last and "store=False" in last


async def test_an_agents_shell_can_recall_a_cut_wherever_reefline_is_installed(machine):
    async with Provider(window=12_000) as provider:
        await machine.run("run", "--upstream", provider.url, "--window", 12_000, sys.executable, "-c", LONG_JOB)
    marker = re.search(r"reef:[0-9a-f]{16,}", provider.requests[-1].text)[0]
    original = (await machine.run("recall", marker))[1]
    words = ("run", *NOWHERE, "--state-dir", "../state", "sh", "-c", f"cd / && reefline recall {marker}")
    assert original and (await machine.run(*words, PATH=os.defpath, REEFLINE_STATE_DIR=""))[:2] == (0, original)


@pytest.mark.parametrize(("name", "code"), [("KILL", 137), ("INT", -signal.SIGINT)])
async def test_an_agent_that_a_signal_ends_is_reported_as_a_shell_would(machine, name, code):
    assert (await machine.run("run", *NOWHERE, "sh", "-c", f"kill -{name} $$"))[0] == code


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_signals_are_passed_on(machine, number):
    child = await machine.start("run", *NOWHERE, sys.executable, "-c", COUNTS_SIGNALS)
    await child.stdout.readline()
    child.send_signal(number)
    assert (await child.communicate())[0] == b"got 1\n" and child.returncode == 40 + number


def test_on_a_terminal_keys_reach_the_agent_once_and_job_control_works(machine):
    """Under a real shell, since a job that no shell looks after cannot be stopped from the keyboard."""
    import pty
    import select
    import subprocess

    ours, theirs = pty.openpty()
    (machine.work / "agent.py").write_text(COUNTS_SIGNALS)
    login = "import os; os.login_tty(0); os.execvp('sh', ['sh', '-i'])"
    shell = subprocess.Popen([sys.executable, "-c", login], stdin=theirs, env=machine.environ, cwd=machine.work)

    def type_and_see(keys, wanted):
        os.write(ours, keys.encode())
        seen = b""
        while wanted.encode() not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096)
        return seen

    try:
        type_and_see(f"{sys.executable} -m reefline run {' '.join(NOWHERE)} {sys.executable} agent.py\n", "ready")
        reefline, agent = psutil.Process(shell.pid).children(recursive=True)
        for stop in (lambda: os.write(ours, b"\x1a"), agent.suspend):
            while reefline.status() != psutil.STATUS_STOPPED:  # a stop may cross with the last `fg`
                stop()
                select.select([], [], [], 0.5)
            type_and_see("echo back$((1+1))\n", "back2")
            type_and_see("fg\n", "agent.py\r\n")
            while agent.status() == psutil.STATUS_STOPPED:
                select.select([], [], [], 0.01)
        assert b"got 1" in type_and_see("\x03", "reefline: no request")
        type_and_see("echo code $?\n", "code 42")
    finally:
        for process in (*psutil.Process(shell.pid).children(recursive=True), shell):
            process.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


async def test_a_projects_file_does_not_hide_the_personal_upstream(machine, provider):
    (personal := machine.home / ".config/reefline/reefline.toml").parent.mkdir(parents=True)
    personal.write_text(f'upstream = "{provider.url}"')
    (machine.work / "reefline.toml").write_text('pins = ["read_spec"]')
    await machine.run("run", sys.executable, "-c", ASKS_ONCE, '{"model": "m", "input": "hi"}', OPENAI_API_KEY="k")
    assert [got.headers["authorization"] for got in provider.requests] == ["Bearer k"]


async def test_a_found_configuration_is_refused_until_it_is_named(machine):
    (machine.work / "reefline.toml").write_text('record = "job.tape"\n')
    code, output, errors = await machine.run("run", *NOWHERE, "echo", "started")
    assert (code, output) == (2, "") and "--config reefline.toml" in errors
    assert (await machine.run("run", *NOWHERE, "--config", "reefline.toml", "echo", "started"))[:2] == (0, "started\n")


@pytest.mark.parametrize(("words", "message"), [((), "name an agent"), (("no-such-agent",), "cannot find")])
async def test_a_missing_agent_is_named(machine, words, message):
    code, _, errors = await machine.run("run", *NOWHERE, *words)
    assert code and message in errors
