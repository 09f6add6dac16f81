"""`reefline judge export`, and the way from its files to a judge in use."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from reefline.judge import runtimes
from reefline.judge.question import QUESTION
from tests.judge import treasure

TRAINER = shutil.which("laya-train", path=sysconfig.get_path("scripts"))
SECRET = "ghp_" + "Z9" * 18


@pytest.fixture
def reefline(tmp_path):
    def run(*words):
        words = sys.executable, "-m", "reefline", *words, "--state-dir", "state"
        return subprocess.run(list(map(str, words)), cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def export(reefline, tmp_path):
    def run(sessions, *flags):
        logs = [treasure.saved(tmp_path / f"{number}.json", turns) for number, turns in enumerate(sessions)]
        done = reefline("judge", "export", *logs, "--window", treasure.WINDOW, "--json", *flags)
        assert done.returncode == 0, done.stderr
        found = json.loads(done.stdout)
        return found, *(
            [*map(json.loads, (tmp_path / found[n]).read_text().splitlines())] for n in ("train", "held_out")
        )

    return run


def tasks(rows):
    return {row["state"].partition("\n")[0] for row in rows}


def test_questions_are_labelled_by_hindsight_redacted_and_held_out_by_conversation(export):
    sessions = [treasure.session(40, seed, extra=f"{SECRET} for ACME-{seed}") for seed in range(6)]
    found, train, held_out = export(sessions, "--redact", r"ACME-\d")
    assert (found["train_questions"], found["held_out_questions"]) == (len(train), len(held_out))
    assert len(train) > 2 * len(held_out) > 0 and len(tasks(train + held_out)) == found["conversations"] == 6
    assert tasks(train).isdisjoint(tasks(held_out))
    rows = train + held_out
    used, unused = ([row["state"] for row in rows if row["expected"] == {"still_used": label}] for label in "AB")
    assert len(used) == len(unused) == len(rows) / 2
    assert all(treasure.seer(state) > 0.5 for state in used)
    assert sum(treasure.seer(state) < 0.5 for state in unused) > 0.6 * len(unused)
    assert all(row["questions"] == {"still_used": QUESTION} for row in rows)
    text = json.dumps(rows)
    assert "[redacted] for [redacted]" in text and "Z9" not in text and "ACME" not in text


def test_of_one_conversation_the_end_is_held_out_and_a_copy_adds_nothing(export, reefline, tmp_path):
    found, train, held_out = export([treasure.session(50)])
    assert train and held_out and not found["held_out_conversations"]
    assert export([treasure.session(50)] * 2) == (found, train, held_out)
    assert sys.platform == "win32" or (tmp_path / found["train"]).stat().st_mode & 0o077 == 0
    said = reefline("judge", "export", "0.json", "--window", treasure.WINDOW).stdout
    assert "the end of the only conversation" in said and "laya-train --data judge-data" in said


def test_what_cannot_be_exported_is_named_and_nothing_is_written(reefline, tmp_path):
    treasure.saved(tmp_path / "short.json", treasure.session(3))
    treasure.saved(tmp_path / "long.json", treasure.session(50))
    (tmp_path / "notes.txt").write_text("no log")
    for words, cause in [
        (["short.json"], "lower --window"),
        (["notes.txt"], "notes.txt: it is not"),
        (["missing.jsonl"], "missing.jsonl"),
        (["long.json", "--window=12000", "--out", "notes.txt"], "cannot write to notes.txt"),
    ]:
        done = reefline("judge", "export", *words)
        assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "judge-data").exists()


@pytest.mark.skipif(not TRAINER, reason="Laya's trainer is not installed")
def test_layas_trainer_takes_the_export_and_its_checkpoint_serves(export, reefline, tiny, tmp_path):
    found, _, held_out = export([treasure.session(30, seed) for seed in range(3)])
    files = "--data", found["train"], "--eval", found["held_out"]
    words = TRAINER, *files, "--shuffle-options", "--out", "my-judge", "--base", tiny, "--epochs=1", "--device=cpu"
    done = subprocess.run(list(map(str, words)), cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "my-judge"
    report = json.loads(Path(folder, "rl_agent_config.json").read_text())["training"]["train_report"]
    assert (report["eval_mode"], report["eval_items"]) == ("held_out", len(held_out))

    flags = "--judge=laya", "--judge-model=./my-judge", "--tokenizer=bytes", f"--window={treasure.WINDOW}"
    done = reefline("simulate", "0.json", "--json", *flags)
    assert done.returncode == 0, done.stderr
    (standing,) = json.loads(done.stdout)["judge_records"]
    assert standing["comparisons"] and standing["judge"] == f"Laya ({runtimes.checkpoint_name(str(folder))})"
