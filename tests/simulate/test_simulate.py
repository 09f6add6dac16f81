import asyncio
import json

import pytest

from reefline.cli import main
from reefline.settings.model import Settings
from reefline.simulate import files
from reefline.simulate.simulation import Simulation
from reefline.store.baseline import SUMMARY_TOKENS
from reefline.testing.standin import DIALECTS, FURTHER_DIALECTS, Agent, Call, Turn, coding_session
from reefline.wire.tokens import BYTES
from tests.harness import journal, running_proxy
from tests.simulate.logs import WRITERS, claude_rows, cline_3_document, codex_rows, lines

TURNS = coding_session(50)


@pytest.fixture
def simulate(capsys, tmp_path):
    async def run(content, *flags):
        (path := tmp_path / "history.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        usual = "--json", "--tokenizer=bytes", "--judge=off", f"--state-dir={tmp_path / 'state'}"
        code = await asyncio.to_thread(main, ["simulate", str(path), *usual, *flags])
        output, errors = capsys.readouterr()
        assert code == 0, errors
        return json.loads(output)["files"][0]

    return run


@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
async def test_a_log_is_brought_under_the_window(simulate, write):
    result = await simulate(lines(write(TURNS)), "--window=12000")
    without, behind = result["no_proxy"], result["reefline"]
    assert (result["kind"], result["notes"]) == (f"{WRITERS[write]} log", [])
    assert (without["requests"], behind["over_window"], behind["failures"]) == (50, 0, 0)
    assert without["over_window"] and behind["reliefs"] and behind["cost"] > 0
    assert behind["largest_request"] <= 12_000 < without["largest_request"]


@pytest.mark.parametrize("dialect", [*DIALECTS, *FURTHER_DIALECTS])
async def test_a_saved_body_stands_for_its_whole_conversation(simulate, dialect):
    body = json.dumps(json.loads(Agent(dialect, TURNS).body(49)), indent=2)
    result = await simulate(body, "--window=12000")
    assert result["reefline"]["requests"] == 50 and result["reefline"]["reliefs"] > 0


@pytest.mark.parametrize("dialect", [*DIALECTS, "converse", "ollama"])
def test_a_saved_body_shows_its_dialect(tmp_path, dialect):
    turns = [
        Turn("Looking.", (Call("Run", {"tool_name": "a", "num_ctx": 1} if dialect == "anthropic" else {}, "Ok"),), "Go")
    ]
    (path := tmp_path / "body.json").write_bytes(Agent(dialect, [*turns, Turn()]).body(1))
    assert [step.dialect.name for source in files.read([path]) for step in source.steps] == [dialect] * 2


async def test_a_tape_is_simulated_in_its_own_window(provider, simulate, tmp_path):
    settings = {"upstream": provider.url, "state_dir": str(tmp_path / "state"), "window": 12_000}
    async with running_proxy(record=str(tape := tmp_path / "job.tape"), **settings) as server:
        await Agent("chat", TURNS, server.url).play()
        reliefs = sum(record.outcome == "relieved" for record in await journal(server))
    result = await simulate(tape.read_bytes())
    assert list(result["windows"].values()) == [12_000] and result["reefline"]["reliefs"] == reliefs > 0
    assert "made behind Reefline" in result["notes"][0]


async def test_without_pressure_both_sides_cost_the_same_and_pauses_cost_the_cache(simulate):
    brisk, slow = [await simulate(lines(claude_rows(TURNS, gap_s))) for gap_s in (5, 600)]
    assert brisk["no_proxy"] == brisk["reefline"] == brisk["compaction"]
    assert slow["no_proxy"]["cached_tokens"] == 0 and slow["no_proxy"]["cost"] > 3 * brisk["no_proxy"]["cost"]


@pytest.mark.parametrize("write", [claude_rows, cline_3_document])
async def test_a_line_that_was_cut_and_then_used_is_a_loss(simulate, write):
    rows = [f"the reading of this gauge was {'very ' * (n % 9)}{chr(97 + n // 9) * 9}" for n in range(200)]
    turns = [Turn("Reading.", (Call("Bash", {"command": "gauges"}, "\n".join(rows)),), "Look."), *TURNS]
    losses = [
        (await simulate(lines(write([*turns, Turn(said, user="Well?")])), "--window=6000"))
        for said in ("Fine.", rows[100])
    ]
    for column, more in {"reefline": 1, "compaction": 1, "no_proxy": 0}.items():
        assert losses[1][column]["lost_lines"] == losses[0][column]["lost_lines"] + more


async def test_a_rewind_is_a_branch_and_not_a_longer_history(simulate):
    rows = claude_rows(TURNS[:10])
    again = {**rows[2], "uuid": "again", "message": {**rows[2]["message"], "id": "msg_again"}}
    straight, rewound = [(await simulate(lines(each)))["no_proxy"] for each in (rows, [*rows, again])]
    assert (rewound["requests"], rewound["largest_request"]) == (11, straight["largest_request"])


@pytest.mark.parametrize(("content", "message"), [("", "it is empty"), ("a,b\n1,2\n", "it is not a request body")])
async def test_another_file_is_named(command, tmp_path, content, message):
    (path := tmp_path / "notes.jsonl").write_text(content)
    code, _, errors = await command("simulate", path, "--tokenizer=bytes", "--judge=off")
    assert code == 1 and f"notes.jsonl: {message}" in errors


async def test_the_clients_own_compaction_keeps_its_limit_and_pays_for_each_summary(simulate):
    late, early = [
        (await simulate(lines(codex_rows(TURNS)), "--window=16000", *flags)) for flags in ((), ["--compacts-at=9000"])
    ]
    own, without = late["compaction"], late["no_proxy"]
    assert 9000 < own["largest_request"] <= 0.8 * 16_000 and own["over_window"] == 0
    assert own["output_tokens"] == without["output_tokens"] + own["compactions"] * SUMMARY_TOKENS
    assert early["compaction"]["largest_request"] <= 9000
    assert early["compaction"]["compactions"] > own["compactions"] > 0


async def test_the_table_has_a_column_for_the_clients_own_compaction(command, tmp_path):
    (path := tmp_path / "log.jsonl").write_text(lines(claude_rows(TURNS)))
    _, output, _ = await command("simulate", path, "--window=12000", "--tokenizer=bytes", "--judge=off")
    assert output.splitlines()[1].split() == ["No", "proxy", "Own", "compaction", "Reefline"]
    assert "Own compaction is a model" in output


async def noted(tmp_path, rows):
    """The notes on a log, and the size at which its last request is measured."""
    (path := tmp_path / "log.jsonl").write_text(lines(rows))
    [source] = files.read([path])
    result = await Simulation(source, Settings(window=1_000_000), BYTES, lambda: None).run(None)
    return " ".join(result.notes), result.no_proxy.largest_request


def with_usage(change=lambda number, tokens: tokens):
    """A log whose provider counted a token for every three bytes, and 9,000 that the log does not hold."""
    rows, size, counted = claude_rows(TURNS), 0, {}
    for message in (row["message"] for row in rows[1:]):
        if message["role"] == "assistant":
            tokens = counted.setdefault(message["id"], change(len(counted), 9000 + size // 3))
            message["usage"] = {"input_tokens": tokens, "output_tokens": 50}
        size += len(json.dumps(message["content"]))
    return rows


async def test_a_log_whose_counts_fell_is_noted_and_measured_by_the_counts_before_the_fall(tmp_path):
    notes, size = await noted(tmp_path, with_usage())
    assert notes == ""
    notes, guess = await noted(tmp_path, with_usage(lambda number, tokens: tokens - 8000 * (number > 25)))
    assert "made behind Reefline, or something else" in notes and guess == pytest.approx(size, rel=0.03)
    assert (await noted(tmp_path, with_usage(lambda number, tokens: tokens * (1 + (number == 25)))))[0] == ""


async def test_a_recall_shows_that_a_log_was_made_behind_reefline(tmp_path):
    for tool, words in {"mcp__reefline__recall": "made behind Reefline.", "Grep": ""}.items():
        asking = Turn("Looking.", (Call(tool, {"id": "reef:0123456789abcdef"}, "Some text."),))
        notes, _ = await noted(tmp_path, claude_rows([*TURNS[:3], asking, *TURNS[3:5]]))
        assert words in notes and bool(notes) == bool(words)


@pytest.mark.parametrize("result", [None, "", "[redacted]", "<output omitted for privacy>"])
async def test_a_log_without_its_results_is_noted(tmp_path, result):
    turns = [turn._replace(calls=tuple(call._replace(result=result) for call in turn.calls)) for turn in TURNS[:20]]
    rows = [row for row in claude_rows(turns) if '"content": null' not in json.dumps(row)]
    assert "lacks the results of" in (await noted(tmp_path, rows))[0]
