import asyncio
import json
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from rich.cells import cell_len

from reefline.formats.plan import StoredPlan
from reefline.formats.record import Diagnosis, Edit, Timings, Usage
from reefline.journal.metrics import MAX_LABEL_VALUES, Metrics, Totals
from reefline.store import Archived
from reefline_rules.conversation import Address
from reefline_rules.plan import Cut, Plan
from tests.store.fixtures import record


async def test_json_has_every_request_oldest_first_and_the_table_the_newest(store, cli):
    await store.journal.append([record(time=1000 - n, bytes_in=n) for n in range(60)])
    rows = [json.loads(line) for line in (await cli("log", "--json"))[1].splitlines()]
    assert [(row["status"], row["bytes_in"], row["bytes_out"]) for row in rows] == [(200, 59 - n, 0) for n in range(60)]
    table = (await cli("log"))[1].decode().splitlines()
    assert [line.split()[2] for line in table[1:]] == [row["id"][:8] for row in rows[-40:]]


async def test_filters(store, cli):
    await store.journal.append(
        [
            record(id="a", time=time.time() - 7200, conversation="abc1", outcome="refused"),
            record(id="b", conversation="abd2", model="n", caller="ann"),
            record(id="c", conversation="abd2", outcome="relieved"),
        ]
    )
    for words, ids in {
        "--since 1h": "bc",
        "--until 90m": "a",
        "--since 2001-01-01 --model n": "b",
        "--conversation abd": "bc",
        "--conversation zzz": "",
        "--outcome refused --outcome relieved": "ac",
        "--caller ann": "b",
        "-n 1": "c",
        "-n 0": "",
    }.items():
        output = (await cli("log", "--json", *words.split()))[1]
        assert "".join(json.loads(line)["id"] for line in output.splitlines()) == ids, words
    assert b"abc1, abd2" in (await cli("log", "--conversation", "ab"))[2]
    assert b"earlier than" in (await cli("log", "--since", "1h", "--until", "2h"))[2]


@pytest.mark.parametrize("words", [["log"], ["log", "--json"], ["report"]])
async def test_names_from_a_conversation_cannot_act_on_a_terminal(store, cli, monkeypatch, words):
    hostile = "\x1b[2J\x9b\u202e\nforged"
    await store.journal.append([record(model=hostile, outcome="passed", reason=hostile, path=hostile, usage=Usage(1))])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output = (await cli(*words))[1].decode()
    assert "forged" in output
    assert [active for active in ("\x1b", "\x9b", "\u202e", "\nforged") if active in output] == []


async def test_follow_prints_requests_as_they_end(store, settings):
    await store.journal.append([record(id="old")])
    words = ["-m", "reefline", "log", "--json", "--follow", "--model", "m", "--state-dir", settings.state_dir]
    process = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=asyncio.subprocess.PIPE)
    try:
        async with asyncio.timeout(30):
            assert json.loads(await process.stdout.readline())["id"] == "old"
            await store.journal.append([record(model="other"), record(id="slow", time=5)])
            assert json.loads(await process.stdout.readline())["id"] == "slow"
    finally:
        process.kill()
        await process.communicate()


def test_metrics_add_up_and_clients_cannot_make_them_grow():
    metrics = Metrics()
    sizes = {"tokens_in": 100, "tokens_out": 40, "timings": Timings(prepare=3)}
    metrics.observe(record(outcome="relieved", edits=[Edit("reef:1", "excerpt", "Read", 1, 70, 10)], **sizes))
    metrics.observe(record(shadow=True, usage=Usage(100, 90), **sizes))
    metrics.observe(record(counting=True, **sizes))
    for number in range(500):
        metrics.observe(record(model=f'"\n\ud800{number}', tokens_in=1))
    families = text_string_to_metric_families(metrics.render().decode())
    found = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert found["reefline_tokens_total", "m", "received"] == 200
    assert found["reefline_tokens_total", "m", "forwarded"] == 140
    assert found["reefline_tokens_total", "other", "received"] == 501 - MAX_LABEL_VALUES
    assert found["reefline_usage_tokens_total", "cached", "m"] == 90
    assert found["reefline_edits_total", "excerpt"] == 1
    assert [found["reefline_prepare_seconds_bucket", bound] for bound in ("0.0025", "0.005", "+Inf")] == [0, 3, 3]


@pytest.mark.parametrize("command", ["log", "report"])
async def test_columns_line_up_after_wide_characters_and_markup_stays_text(store, cli, command):
    names = ["通義千問", "[bold]:smile:[/]"]
    await store.journal.append([record(model=name, tokens_in=777) for name in names])
    lines = (await cli(command))[1].decode().splitlines()
    rows = [next(line for line in lines if name in line) for name in names]
    assert len({cell_len(row.partition("777")[0]) for row in rows}) == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"outcome": "relieved", "trigger": 140_000, "trigger_source": "client", "compacts_at": 167_000},
            "140,000 tokens, below where codex compacts by itself (167,000)",
        ),
        ({"outcome": "declined", "trigger": 800, "trigger_source": "setting"}, "800 tokens, from the trigger setting"),
        ({"client_compacted": True}, "client compacted"),
        ({"outcome": "relieved", "fault": "reply: KeyError"}, "reply: KeyError"),
        ({"output_lowered_to": 4096}, "owered to 4,096"),
        ({"truncated": True}, "runcated"),
        ({"status": 429}, "rate limit"),
    ],
)
async def test_log_and_explain_name_the_limit_and_what_was_unusual(store, cli, fields, words):
    await store.journal.append([record(agent="codex", **fields)])
    for command in ("log", "explain"):
        assert words in (await cli(command))[1].decode()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tokens_out": 9000}, "9,000 tokens, and the limit is 7,000: the window of 8,000 tokens (config) less 1,000"),
        ({"tokens_out": 5000}, "5,000 tokens, which the provider still refuses"),
        ({"reason": "provider-refused: bytes", "bytes_out": 12_345}, "12,345 bytes, which is more than"),
        ({"reason": "provider-refused: images"}, "more images"),
    ],
)
async def test_a_refusal_has_one_cause_and_no_other_limit(store, cli, fields, cause):
    limits = {"window": 8000, "window_source": "config", "reserved": 1000, "usable": 7000, "trigger": 5600}
    limits["warnings"] = ["Last resort: only 5,600 fit"]
    diagnosis = Diagnosis(1, 0, 0, 0, 0, [], "Do this")
    await store.journal.append([record(outcome="refused", status=400, diagnosis=diagnosis, **limits | fields)])
    text = (await cli("explain"))[1].decode()
    assert cause in text and "5,600" not in text and text.count("8,000") == cause.count("8,000")


def test_totals_count_only_refusals_that_happened():
    metrics = Metrics()
    sizes = {"tokens_in": 100, "tokens_out": 40, "usable": 90, "plan": "p"}
    metrics.observe(record(outcome="planned", fault="reply: KeyError", **sizes))
    metrics.observe(record(outcome="relieved", shadow=True, **sizes))
    metrics.observe(record(outcome="refused", shadow=True, **sizes))
    metrics.observe(record(outcome="refused", reason="held-history", dialect="responses", status=400))
    assert metrics.totals() == Totals(4, 1, 0, 1, 1, 300, 180, 1, {"responses": 1})


async def test_explain_names_a_cuts_file_but_shows_its_command_only_with_what_was_sent(store, cli):
    titles = {"reef:1": "Bash mysql -phunter2 shop.db", "reef:2": "Read src/a.py"}
    cuts = tuple(Cut(Address(n, 0), "[gone]", id, "excerpt", titles[id][:4], 9, 1) for n, id in enumerate(titles))
    originals = [Archived(id, "result", title, "text") for id, title in titles.items()]
    await store.plans.put_plan(
        "p", StoredPlan(plan=Plan(cuts), salt="", stale_thinking_before=0).encode(), [], originals
    )
    await store.journal.append([record(outcome="relieved", plan="p")])
    plain, sent = (await cli("explain"))[1], (await cli("explain", "--sent"))[1]
    assert b"Read src/a.py" in plain and b"Bash (" in plain and b"hunter2" not in plain
    assert b"hunter2" in sent and sent.count(b"[gone]") == 2
