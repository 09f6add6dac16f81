"""Agents that put output into the user's messages, and the people whose messages only look like that."""

import json

import pytest

from reefline_rules.analysis.clients import formats
from reefline_rules.conversation import Kind
from reefline_rules.planner import Planner
from tests.rules.histories import Talk, block, prose

STATE = "<environment_details>\n# Open Tabs\ntides.py\n# Current Time\nnoon\n</environment_details>"
# The model's turn, and the blocks of the answer. `{0}` is a file and `{1}` its text.
KNOWN = {
    "Cline and Roo": ("<read_file>\n<path>{0}</path>\n</read_file>", ["[read_file for '{0}'] Result:", "{1}", STATE]),
    "mini-swe-agent": (
        "THOUGHT: on.\n\n```bash\ncat {0}\n```",
        ["<returncode>0</returncode>\n<output>\n{1}\n</output>"],
    ),
    "smolagents": ("Thought: on.\n<code>\nprint(read('{0}'))\n</code>", ["Observation:\nExecution logs:\n{1}"]),
    "OpenHands": (
        "<function=execute_bash>\n<parameter=command>cat {0}</parameter>\n</function>",
        ["EXECUTION RESULT of [execute_bash]:\n{1}"],
    ),
    "Terminus": ('{{"analysis": "on", "commands": [{{"keystrokes": "cat {0}\\n"}}]}}', ["New Terminal Output:\n{1}"]),
    "smolagents with calls": (
        "Calling tools:\n[{{'id': 'c', 'function': {{'name': 'read', 'arguments': {{'path': '{0}'}}}}}}]",
        ["Observation:\n{1}"],
    ),
    "SWE-agent": ("DISCUSSION\nOn.\n```\nopen {0}\n```", ["OBSERVATION:\n{1}"]),
    "LangChain": ('```json\n{{"action": "read", "action_input": "{0}"}}\n```', ["TOOL RESPONSE:\n---------\n{1}"]),
    "Hermes and Qwen": (
        '<tool_call>\n{{"name": "read", "arguments": {{"path": "{0}"}}}}\n</tool_call>',
        ["<tool_response>\n{1}\n</tool_response>"],
    ),
}
UNSEEN = {
    "a label": ("I will look.\nRUN: cat {0}", ["Command output (exit 0):\n{1}"]),
    "markup in a fence": ("```tool_use\n<read_file>\n<path>{0}</path>\n</read_file>\n```", ["Returned:\n{1}"]),
    "a rule": ("```sh\ncat {0}\n```", ["=== stdout of cat {0} ===\n{1}"]),
    "a budget": ("```\nview {0}\n```", ["You have spent 4 of your 90 turns so far.\n\n{1}"]),
    "a bracket": ('read_file("{0}")', ["[TOOL read_file] ok\n{1}"]),
    "a name in the header": ("Action: read\nAction Input: {0}", ["Result of read({0}):\n{1}"]),
    "Chinese": ("```bash\ncat {0}\n```", ["执行结果：\n{1}"]),
    "bare JSON": ("<use_tool>\n<tool_name>read</tool_name>\n<path>{0}</path>\n</use_tool>", ['["{0}", {2}]']),
}


def act(talk, form, steps, first=0):
    turn, answer = form
    for number in range(first, first + steps):
        given = f"part{number}.py", prose(50, number), json.dumps(prose(50, number).split("\n"), indent=1)
        talk.say(turn.format(*given))
        talk.client(*(block(Kind.USER, text.format(*given)) for text in answer))


def check_an_agents_run(form):
    talk, asked = Talk("Fix the tide tables. Give one command a turn."), f"Leave the moon alone.\n{prose(15, 99)}"
    act(talk, form, 30)
    talk.say("That is done. Shall I go on?")
    talk.user(asked)
    act(talk, form, 30, 30)
    relief = talk.relieve(8000, has_tools=False)
    assert relief.tokens < 8500 and asked in talk.text and "Shall I go on?" in talk.text
    assert talk.kinds_of("## Steps") == {Kind.USER} and "look it up again" in talk.text
    actions = {each.text for message in talk.messages for each in message.blocks if each.kind is Kind.PROSE}
    assert {each.text for each in talk.sent if each.kind is Kind.PROSE} <= actions, "no action is rewritten"
    assert prose(1, 3) in "".join(original.render() for original in relief.originals)


@pytest.mark.parametrize("name", [*KNOWN, *UNSEEN])
def test_old_output_is_folded_and_a_persons_message_is_not(name):
    check_an_agents_run((KNOWN | UNSEEN)[name])


@pytest.mark.parametrize("name", KNOWN)
def test_the_general_rule_finds_a_format_without_its_row(name, monkeypatch):
    monkeypatch.setattr(formats, "HEADERS", {})
    monkeypatch.setattr(formats, "HEADERS_AFTER_ACTION", {})
    check_an_agents_run(KNOWN[name])


def test_system_text_outside_the_messages_shows_that_the_model_acts():
    def tokens_after_relief(instructions):
        talk = Talk("Fix the tide tables.")
        act(talk, UNSEEN["a budget"], 30)
        return talk.relieve(8000, has_tools=False, instructions=instructions).tokens

    assert tokens_after_relief("Give one command a turn.") < 8500 < tokens_after_relief("Be kind.")


def test_output_gets_facts_and_keeps_its_header():
    talk = Talk()
    for code, text in ((1, prose(100)), (0, "Built.")):
        talk.say("```bash\nmake\n```")
        talk.user(f"<returncode>{code}</returncode>\n<output>\n{text}\n</output>")
    act(talk, KNOWN["Cline and Roo"], 1)
    talk.say("<read_file>\n<path>part0.py</path>\n</read_file>")
    talk.user(f"[read_file for 'part0.py'] Result:\n{prose(50, 7)}")
    talk.go_on()
    cuts = talk.relieve(1800).plan.cuts
    assert [cut.reason for cut in cuts] == ["error-resolved", "superseded"]
    assert cuts[0].text.startswith("<returncode>1</returncode>\n[Reefline left")


def test_files_that_actions_changed_are_named():
    talk = Talk()
    for turn in (
        "<write_to_file>\n<path>src/ebb.py</path>\n<content>\n{0}\n</content>\n</write_to_file>",
        "```bash\ncat > src/flood.py <<'EOF'\n{0}\necho 1 > unwritten.txt\nEOF\n```",
        "```bash\nsed -i 's/a/b/' src/neap.py && make > /dev/null\n```",
    ):
        talk.say(turn.format(prose(40)))
        talk.user("OBSERVATION:\nDone.")
    act(talk, KNOWN["SWE-agent"], 60)
    talk.relieve(4000)
    assert "Changed: src/ebb.py, src/flood.py, src/neap.py\n" in talk.text


@pytest.mark.parametrize(
    ("family", "marked"),
    [
        ("Cline and Roo", "The user provided the following feedback:\n<feedback>\n{}\n</feedback>\nGo on."),
        ("Cline and Roo", "<answer>\n{}\n</answer>"),
        ("smolagents", "New task:\n{}"),
        ("a label", "<user_note>{}</user_note>"),
        ("a label", "Message from the user: {}"),
        ("a rule", "\nUser: {}"),
    ],
)
def test_a_persons_words_inside_output_stay(family, marked):
    talk, words, form = Talk("Use the tools."), f"Mind the rocks.\n{prose(20, 98)}", (KNOWN | UNSEEN)[family]
    act(talk, form, 9)
    act(talk, (form[0], [text.replace("{1}", f"{{1}}\n{marked.format(words)}") for text in form[1]]), 1, 9)
    for steps in (0, 3, 50):
        act(talk, form, steps, 10 + steps)
        assert talk.relieve(2500, 3500).tokens <= 3500 and words in talk.text and words in talk.brief().index


@pytest.mark.parametrize(
    "message",
    [
        "Error:\n{0}\nPlease fix it, but keep the name of function {1}.",
        "Output:\n{0}\nWhy is row {1} empty?",
        "Here is the log:\n{0}",
        "Question: {0}",
        "Now the next file:\n{0}",
        "{0}",
    ],
)
def test_a_person_who_keeps_pasting_is_not_taken_for_a_tool(message):
    talk = Talk("Help me with this shell command.")
    said = [message.format(prose(20, number), number) for number in range(20)]
    for text in said:
        talk.say(f"{prose(30)}\n```python\nprint(1)\n```")
        talk.user(text)
    talk.relieve(3000)
    assert all(text in talk.text for text in said)


@pytest.mark.parametrize("message", ["Observation: it is slower now.\n{}", "Output of the test run:\n{}"])
def test_nor_is_one_who_works_with_an_agent_that_has_native_tools(message):
    talk, said = Talk("Use the tools."), [message.format(prose(20, number)) for number in range(9)]
    for text in said:
        talk.go_on(4, lines=30)
        talk.say("Try this:\n```bash\nmake\n```")
        talk.user(text)
    talk.relieve(5000)
    assert all(text in talk.text for text in said)


def test_in_an_unknown_format_a_closing_remark_stays_unless_it_recurs():
    talk, (turn, [answer]) = Talk("Use the tools."), UNSEEN["a label"]
    act(talk, (turn, [f"{answer}\n\nPlease give your next command."]), 20)
    act(talk, (turn, [f"{answer}\n\nThe moon is fine.\nPlease leave it alone."]), 1, 20)
    act(talk, (turn, [answer]), 40, 21)
    talk.relieve(4000)
    assert "The moon is fine.\nPlease leave it alone." in talk.text and talk.text.count("your next command") < 3


def test_a_setting_marks_output_that_has_no_mark():
    talk = Talk()
    for number in range(30):
        talk.say(f"Let me see page {number}.")
        talk.user(f"Title of {prose(50, number)}")
    assert talk.relieve(5000).tokens > 20_000 and talk.relieve(5000, output_patterns=("Title ",)).tokens < 5500


def test_the_files_that_aider_edits_are_never_cut():
    talk = Talk()
    files = f"I have *added these files to the chat* so you can edit them.\n\nde.ts\n{STATE}\n<context>\n<source>"
    talk.say("Ok.")
    talk.user(files := f"{files}{prose(200)}</source>\n</context>")
    for number in range(20):
        talk.say(f"So:\n\na.py\n```\n<<<<<<< SEARCH\nold\n=======\n{prose(30, number)}\n>>>>>>> REPLACE\n```")
        talk.user(f"I ran this command:\n\nmake\n\nAnd got this output:\n\n{prose(50, number)}")
    assert talk.relieve(7000, 9000).tokens < 9000 and files in talk.text
    assert all("REPLACE" in each.text and "[…" not in each.text for each in talk.sent if "SEARCH\n" in each.text)


@pytest.mark.parametrize(
    "blocks",
    [
        ['### Task:\nAnswer.\n<context>\n<source id="1">{0}</source>\n</context>\n{1}'],
        ["<context>\n{0}\n</context>\n\n{1}"],
        ["{1}\n<environment_details>\n{0}\n</environment_details>"],
        ['<system-reminder>\nResult of calling the Read tool: "{0}"\n</system-reminder>', "{1}"],
        ["<bash-input>make</bash-input>", "<bash-stdout>{0}</bash-stdout><bash-stderr></bash-stderr>", "{1}"],
        ["<user_shell_command>\n<command>\nmake\n</command>\n<result>\n{0}\n</result>\n</user_shell_command>", "{1}"],
        ["{1}", 'Called the Read tool with the following input: {{"filePath":"a.py"}}', "{0}"],
        ["{1}", "\n--- Content from referenced files ---", "\nContent from @a.py:\n", "{0}"],
    ],
)
def test_old_attachments_count_as_output(blocks):
    talk, asked = Talk(), [f"What about berth {number}?" for number in range(25)]
    for number, words in enumerate(asked):
        talk.say("It is deep enough.")
        talk.client(*(block(Kind.USER, text.format(prose(60, number), words)) for text in blocks))
    relief = talk.relieve(7000)
    assert relief.tokens < 7500 and all(words in talk.text for words in asked) and prose(60, 24) in talk.text
    assert prose(60, 2) in "".join(original.render() for original in relief.originals)


def test_a_context_that_a_person_wrote_once_stays():
    talk = Talk(request := f"<context>\n{prose(100)}\n</context>\nFix the tide tables.")
    talk.go_on(40, lines=30)
    talk.relieve(4000)
    assert request in talk.text


@pytest.mark.parametrize("name", ["Cline and Roo", "a budget"])
def test_a_transcript_that_is_extended_is_the_one_that_would_be_read_afresh(name):
    talk, planner = Talk("Use the tools."), Planner()
    for number in range(12):
        act(talk, (KNOWN | UNSEEN)[name], 1, number)
        del talk.messages[len(talk.messages) - 3 * (number == 8) :]
        grown, fresh = (each.transcript(talk.messages).entries for each in (planner, Planner()))
        assert [(e.at, e.step, e.block, e.call) for e in grown] == [(e.at, e.step, e.block, e.call) for e in fresh]
    assert any(entry.is_output for entry in grown)
