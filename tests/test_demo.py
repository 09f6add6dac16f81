import json
import signal
import subprocess
import sys

import pytest

from reefline.cli import main
from tests.journal.browser import chromium


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user whose own settings would spoil the demo."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REEFLINE_STATE_DIR", str(tmp_path / "theirs"))
    (tmp_path / "reefline.toml").write_text("shadow = true\nwindow = 1000\n")


def test_the_demo_does_the_whole_job_and_its_state_can_be_kept(tmp_path, capsys):
    state = ["--state-dir", str(tmp_path / "kept")]
    assert main(["demo", "--json", *state]) == 0
    shown = json.loads(capsys.readouterr().out)
    session, recovered, cost = shown["session"], shown["recovered"], shown["cost"]
    assert session["untouched"] < session["wall"] < session["answered"] == session["turns"]
    assert session["largest"] < session["window"]
    assert recovered["status"] == 200
    assert recovered["forwarded"] < session["window"] < recovered["received"]
    assert shown["refused"]["message"].startswith("prompt is too long")
    assert shown["refused"]["record"]["diagnosis"]["fix"]
    assert session["cache_breaks"] == len(session["reliefs"])
    assert main(["report", "--json", *state]) == 0
    assert json.loads(capsys.readouterr().out)["total"] == cost
    assert cost["refusals_avoided"] == pytest.approx(session["turns"] - session["wall"] + 2, abs=1)
    assert shown["cut"]["id"] in shown["cut"]["sent"]

    assert main(["recall", shown["cut"]["id"], *state]) == 0
    assert capsys.readouterr().out == shown["cut"]["original"] != shown["cut"]["sent"]
    assert not (tmp_path / "theirs").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
async def test_the_dashboard_stays_until_interrupted_and_gives_the_same_answer_on_money(tmp_path):
    command = [sys.executable, "-m", "reefline", "demo", "--dashboard"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as demo:
        try:
            told = ""
            while (line := demo.stdout.readline()) and not line.startswith("Dashboard: "):
                told += line
            assert all(f"\n{number}. " in told for number in range(1, 6))
            async with chromium(tmp_path / "profile") as page:
                await page.open(line.split()[1])
                assert await page.text("#totals .money") in " ".join(told.split())
                await page.text("#request")
                assert page.problems == []
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.communicate()[1] == ""
