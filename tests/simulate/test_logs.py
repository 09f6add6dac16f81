"""Each agent's log, read into the requests that it took."""

import json
import random

import pytest

from reefline.simulate import files
from reefline.simulate.steps import Bodies
from reefline.testing.standin import coding_session
from tests.simulate import logs
from tests.simulate.logs import WRITERS, lines

TURNS = coding_session(8)
every_log = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


@pytest.fixture
def read(tmp_path):
    def run(content):
        text = lines(content) if isinstance(content, list) else content
        (path := tmp_path / "log").write_bytes(text if isinstance(text, bytes) else text.encode())
        [source] = files.read([path])
        return source

    return run


def bodies(source):
    return [step.body() for step in source.steps]


def holds(body, text):
    """However often the text was escaped on the way."""
    return body.replace(b"\\", b"").count(json.dumps(text)[1:-1].replace("\\", "").encode())


@every_log
def test_each_request_holds_every_earlier_result_once_and_has_its_answer(read, write):
    source = read(write(TURNS))
    assert (len(source.steps), source.notes) == (len(TURNS), [])
    for number, step in enumerate(source.steps):
        earlier = [call.result for turn in TURNS[:number] for call in turn.calls]
        for result in (call.result for turn in TURNS for call in turn.calls):
            assert holds(step.body(), result) == earlier.count(result)
        assert holds(b"".join(step.answer), TURNS[number].prose) and step.model


@every_log
def test_a_log_reads_the_same_however_it_was_saved(read, write):
    rows = write(TURNS)
    text = lines(rows) if rows[1:] else json.dumps(rows[0], indent=2)
    for saved in ("\ufeff\r\n" + text.replace("\n", "\r\n\r\n"), text.encode("utf-16"), text.rstrip()):
        source = read(saved)
        assert (bodies(source), source.notes) == (bodies(read(rows)), [])


@every_log
def test_a_log_that_breaks_off_says_so(read, write):
    rows = write(TURNS)
    source = read(lines(rows)[:-20])
    assert "unfinished" in source.notes[0] and len(source.steps) == (len(TURNS) if rows[1:] else 0)


@every_log
def test_a_value_of_any_wrong_type_is_no_crash(read, write):
    rng, text = random.Random(5), lines(write(TURNS[:3]))
    for _ in range(150):
        rows = holder = [json.loads(line) for line in text.splitlines()]
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or rng.random() < 0.2:
                break
            holder = holder[key]
        holder[key] = rng.choice([None, 7, "x", [], {}, [7], [{}], True])
        source = read(rows)
        assert all(map(json.loads, bodies(source))) and (source.steps or source.notes or source.kind)


def test_a_valid_log_of_another_agent_is_not_called_damaged(read):
    rows = [{"uuid": str(n), "parentUuid": str(n - 1), "type": "user", "message": {"words": "Hello"}} for n in range(5)]
    assert [note[:20] for note in read(rows).notes] == ["it is not a request "]
    assert "does not know" in read([*logs.claude_rows(TURNS), rows[0]]).notes[0]


def test_pi_branches_compacts_edits_and_drops_an_aborted_reply(read):
    rows = logs.pi_rows(TURNS)
    replies = [row for row in rows[1:] if row["message"]["role"] == "assistant"]
    [first_result, later_result] = (TURNS[number].calls[0].result for number in (0, 6))

    def next_request(*more):
        more = [*more, {"type": "message", "message": {"role": "user", "content": "Go on."}}]
        return bodies(read([*rows, *more, {"type": "message", "message": replies[0]["message"]}]))[-1]

    compacted = next_request({"type": "compaction", "summary": "So far.", "firstKeptEntryId": replies[6]["id"]})
    assert [holds(compacted, text) for text in ("So far.", "You are pi.", later_result, first_result)] == [1, 1, 1, 0]
    branched = next_request({"type": "label", "id": "label", "parentId": replies[1]["parentId"]})
    assert [holds(branched, text) for text in (first_result, later_result)] == [1, 0]
    edited = next_request(
        {"type": "context_edit", "targetId": replies[1]["parentId"], "replacement": {"content": "Gone"}}
    )
    assert [holds(edited, text) for text in (first_result, "Gone", later_result)] == [0, 1, 1]
    aborted = {"role": "assistant", "content": "Half a th", "stopReason": "aborted"}
    assert not holds(next_request({"type": "message", "message": aborted}), "Half a th")


def test_qwen_goes_on_from_the_history_that_a_compaction_gives(read):
    rows = logs.qwen_rows(TURNS)
    history = [{"role": "user", "parts": [{"text": "So far."}]}]
    reply = {"uuid": "b", "parentUuid": "a", "type": "assistant", "message": {"parts": [{"text": "On."}]}}
    compaction = {"uuid": "a", "type": "system", "systemPayload": {"compressedHistory": history}}
    source = read([*rows, compaction, reply | {"model": "m", "contextWindowSize": 9000}])
    assert (json.loads(bodies(source)[-1])["contents"], source.compactions, source.windows) == (history, 1, {"m": 9000})


def test_gemini_keeps_the_requests_that_a_rewind_or_a_patch_takes_out_of_its_list(read):
    rows, reply = logs.gemini_rows(TURNS), {"id": "again", "type": "gemini", "content": "On.", "model": "m"}
    straight = bodies(read(rows))
    assert bodies(read([*rows, {"$rewindTo": "reply-3"}, reply | {"model": logs.MODEL}])) == [*straight, straight[3]]
    summary, ids = {"id": "summary", "type": "user", "content": "So far."}, [row["id"] for row in rows if "id" in row]
    source = read([*rows, summary, {"$patch": {"removeIds": ids, "orderIds": ["summary"]}}, reply])
    assert bodies(source)[:-1] == straight and len(source.steps[-1].last.history()) == source.compactions == 1


def test_mini_swe_agent_on_the_responses_api(read):
    call = {"type": "function_call", "call_id": "a", "name": "bash", "arguments": "{}"}
    messages = [
        {"type": "message", "role": "user", "content": "Fix it."},
        {"object": "response", "model": "gpt-5", "output": [call], "usage": {"input_tokens": 900}, "extra": {}},
        {"type": "function_call_output", "call_id": "a", "output": "Fine.", "extra": {"raw_output": "Fine."}},
        {"object": "response", "model": "gpt-5", "output": []},
    ]
    source = read([{"trajectory_format": "mini-swe-agent-1.1", "messages": messages}])
    assert [(step.dialect.name, step.input) for step in source.steps] == [("responses", 900), ("responses", 0)]
    assert json.loads(bodies(source)[1])["input"][1:] == [call, {k: v for k, v in messages[2].items() if k != "extra"}]


def test_a_folder_stands_for_every_agents_logs_and_not_for_their_other_files(tmp_path):
    wanted = ["a.jsonl", "a.messages.json", "a.traj.json", "api_conversation_history.json", "session-1.json"]
    for name in (*wanted, "session-2.jsonl", "session-2.json", "ui_messages.json", "settings.json"):
        (tmp_path / name).touch()
    assert [path.name for path in files.find([tmp_path])] == [*wanted, "session-2.jsonl"]


@every_log
def test_a_body_that_is_made_from_the_one_before_is_the_same(read, write):
    steps, made = read(write(TURNS)).steps, Bodies()
    for step in (*steps, *random.Random(1).choices(steps, k=20)):
        assert made.of(step) == step.body()
