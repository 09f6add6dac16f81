import json
import socket

import pytest

from reefline import doctor
from reefline.formats.record import Record
from reefline.server.app import serving
from reefline.settings.model import Settings
from reefline.store import opened
from reefline.testing.standin import Agent, Provider, coding_session


@pytest.fixture
def dead_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def settings_with(machine, dead_url):
    usual = {"state_dir": str(machine.state), "judge": "off", "tokenizer": "bytes", "upstream": dead_url, "port": 0}
    return lambda **values: Settings(**usual | values)


async def findings_of(settings):
    return {finding.check: finding async for finding in doctor.examine(settings, print)}


async def test_a_sound_set_up_passes_and_a_dead_upstream_fails(machine, dead_url):
    async with Provider() as provider:
        code, output, _ = await machine.run("doctor", "--json", "--upstream", provider.url)
    report = json.loads(output)
    assert (code, report["ok"]) == (0, True)
    checks = ["configuration", "state", "route", "window", "vocabulary", "judge"]
    assert [(each["check"], each["level"]) for each in report["findings"]] == [(check, "ok") for check in checks]
    code, output, _ = await machine.run("doctor", "--upstream", dead_url)
    assert code == 1 and "does not answer" in output and "Fix: Start the server" in output


@pytest.mark.parametrize(
    ("values", "check", "words"),
    [
        ({"host": "0.0.0.0"}, "configuration", "access_token"),
        ({"ca_file": "missing.pem"}, "configuration", "missing.pem"),
        ({"state_dir": __file__}, "state", "state_dir"),
        ({"upstream": "http://127.0.0.1:8484", "port": 8484}, "route", "change port"),
        ({"upstream": "http://127.0.0.1:9"}, "route", "URL"),
        ({"judge": "laya", "judge_model": "./missing"}, "judge", "checkpoint folder"),
    ],
)
async def test_each_fault_has_a_fix(settings_with, monkeypatch, values, check, words):
    monkeypatch.setattr("reefline.judge.runtimes.installed", lambda: ["mlx"])
    finding = (await findings_of(settings_with(**values)))[check]
    assert finding.level == "fault" and words in finding.fix


async def test_a_damaged_store_and_a_silent_judge_are_faults(settings_with, machine, dead_url):
    machine.state.mkdir()
    (machine.state / "state.db").write_text("not a database" * 99)
    findings = await findings_of(settings_with(judge=dead_url))
    assert findings["state"].level == findings["judge"].level == "fault"
    assert "REEFLINE_JUDGE_KEY" in findings["judge"].fix


async def test_what_only_hampers_is_a_warning(settings_with, monkeypatch):
    def offline():
        raise OSError

    monkeypatch.setattr(doctor, "load_o200k", offline)
    settings = settings_with(tokenizer="o200k", config="reefline.toml", from_project={"record"}, record="job.tape")
    async with opened(settings) as store:
        await store.journal.append([Record(id="a", time=1e9, route="upstream", model="mystery", outcome="untouched")])
    findings = await findings_of(settings)
    for check, words in {"window": '[models."mystery"]', "vocabulary": "TIKTOKEN", "configuration": "--config"}.items():
        assert findings[check].level == "warning" and words in findings[check].fix
    assert (await findings_of(settings_with(window=9000)))["window"].level == "ok"


async def test_status_shows_a_live_proxy_and_no_secret_or_escape(settings_with, machine):
    assert (await machine.run("status", "--line"))[:2] == (0, "reefline: not running\n")
    async with Provider() as provider:
        settings = settings_with(upstream=provider.url, window=12_000, pins=("Mine*",), access_token="hunter2" * 3)
        async with serving(settings, quiet=True) as server:
            await Agent("chat", coding_session(40, seed=1), server.url, model="m\x1b[2J").play(every=13)
            await server.pipeline.drain()
            _, output, _ = await machine.run("status")
            _, line, imports = await machine.run("status", "--line", PYTHONPROFILEIMPORTTIME="1")
    for wanted in (provider.url, server.dashboard_url, "12,000 tokens", "Mine*", "Judge", "Last relief"):
        assert wanted in output
    assert "hunter2" not in output and "\x1b" not in output
    assert line.startswith(f"reefline: {server.totals.requests} requests") and line.count("\n") == 1
    assert not {"aiohttp", "asyncio", "rich", "sqlite3"} & set(imports.split())
