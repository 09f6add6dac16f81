import json

import pytest

from reefline.testing.standin import DIALECTS, Agent, Call, Turn, coding_session
from tests.harness import journal, running_proxy
from tests.simulate.logs import claude_rows, codex_rows, lines

TURNS = coding_session(50)


@pytest.fixture
def simulate(command, tmp_path):
    async def run(content, *flags):
        (path := tmp_path / "history.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        code, output, errors = await command("simulate", path, "--json", "--tokenizer=bytes", "--judge=off", *flags)
        assert code == 0, errors
        return json.loads(output)["files"][0]

    return run


@pytest.mark.parametrize(("rows", "kind"), [(claude_rows, "Claude Code log"), (codex_rows, "Codex log")])
async def test_a_log_is_brought_under_the_window_however_it_was_saved(simulate, rows, kind):
    text = lines(rows(TURNS))
    result = await simulate(text, "--window=12000")
    without, behind = result["no_proxy"], result["reefline"]
    assert (result["kind"], without["requests"], behind["over_window"], behind["failures"]) == (kind, 50, 0, 0)
    assert without["over_window"] and behind["reliefs"] and behind["cost"] > 0
    assert behind["largest_request"] <= 12_000 < without["largest_request"]

    untidy = await simulate("\ufeff" + text.replace("\n", "\r\n\r\n") + '{"type":"assi', "--window=12000")
    assert (untidy["no_proxy"], untidy["reefline"]) == (without, behind)
    assert "unfinished" in untidy["notes"][0]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_saved_body_stands_for_its_whole_conversation(simulate, dialect):
    body = json.dumps(json.loads(Agent(dialect, TURNS).body(49)), indent=2)
    result = await simulate(body, "--window=12000")
    assert result["reefline"]["requests"] == 50 and result["reefline"]["reliefs"] > 0


async def test_a_tape_is_simulated_in_its_own_window(provider, simulate, tmp_path):
    settings = {"upstream": provider.url, "state_dir": str(tmp_path / "state"), "window": 12_000}
    async with running_proxy(record=str(tape := tmp_path / "job.tape"), **settings) as server:
        await Agent("chat", TURNS, server.url).play()
        reliefs = sum(record.outcome == "relieved" for record in await journal(server))
    result = await simulate(tape.read_bytes())
    assert list(result["windows"].values()) == [12_000] and result["reefline"]["reliefs"] == reliefs > 0


async def test_without_pressure_both_sides_cost_the_same_and_pauses_cost_the_cache(simulate):
    brisk, slow = [await simulate(lines(claude_rows(TURNS, gap_s))) for gap_s in (5, 600)]
    assert brisk["no_proxy"] == brisk["reefline"]
    assert slow["no_proxy"]["cached_tokens"] == 0 and slow["no_proxy"]["cost"] > 3 * brisk["no_proxy"]["cost"]


async def test_a_line_that_was_cut_and_then_used_is_a_loss(simulate):
    rows = [f"the reading of this gauge was {'very ' * (n % 9)}{chr(97 + n // 9) * 9}" for n in range(200)]
    turns = [Turn("Reading.", (Call("Bash", {"command": "gauges"}, "\n".join(rows)),), "Look."), *TURNS]
    losses = [
        (await simulate(lines(claude_rows([*turns, Turn(said, user="Well?")])), "--window=6000"))["reefline"]
        for said in ("Fine.", rows[100])
    ]
    assert losses[1]["lost_lines"] == losses[0]["lost_lines"] + 1


async def test_a_rewind_is_a_branch_and_not_a_longer_history(simulate):
    rows = claude_rows(TURNS[:10])
    again = {**rows[2], "uuid": "again", "message": {**rows[2]["message"], "id": "msg_again"}}
    straight, rewound = [(await simulate(lines(each)))["no_proxy"] for each in (rows, [*rows, again])]
    assert (rewound["requests"], rewound["largest_request"]) == (11, straight["largest_request"])


@pytest.mark.parametrize(("content", "message"), [("", "it is empty"), ("a,b\n1,2\n", "it is not a Claude Code log")])
async def test_another_file_is_named(command, tmp_path, content, message):
    (path := tmp_path / "notes.jsonl").write_text(content)
    code, _, errors = await command("simulate", path, "--tokenizer=bytes", "--judge=off")
    assert code == 1 and f"notes.jsonl: {message}" in errors
