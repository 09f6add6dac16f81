"""Every type of block in the providers' SDKs is known, and reading it better moves no identity and no address."""

import json
import random
import re
import typing
from contextlib import suppress
from hashlib import sha256

import anthropic.types.beta
import botocore.session
import openai.types.beta
import openai.types.chat
import openai.types.responses
import pytest
import typing_extensions
from google.genai.types import Part

from reefline.wire.dialects import DIALECTS
from reefline.wire.identity import parse_message
from reefline.wire.json_spans import Unreadable
from reefline_rules.conversation import Kind
from tests.wire.examples import EXAMPLES, LOG, TEXT, model, says

FLAGS = ("error", "sealed", "running", "citable", "cites", "document")
EVERY_EXAMPLE = [(dialect, *example) for dialect, examples in EXAMPLES.items() for example in examples]


def alternatives(annotation):
    if isinstance(annotation, typing_extensions.TypeAliasType):
        yield from alternatives(annotation.__value__)
    elif typing_extensions.is_typeddict(annotation):
        yield typing_extensions.get_type_hints(annotation)
    else:
        for argument in typing.get_args(annotation):
            yield from alternatives(argument)


def types_in(annotation, inside):
    """The `type` of each alternative, and of those in the fields that `inside` names for it."""
    for fields in alternatives(annotation):
        kinds = [kind for kind in typing.get_args(fields.get("type")) if isinstance(kind, str)]
        kinds = kinds or [kind for each in typing.get_args(fields.get("type")) for kind in typing.get_args(each)]
        yield from kinds
        for name in inside.get("message" if "role" in fields else next(iter(kinds), ""), ()):
            yield from types_in(fields.get(name), inside)


CONTENT = {"message": ("content", "tool_calls"), "tool_result": ("content",), "function_call_output": ("output",)}


@pytest.mark.parametrize(
    ("dialect", "union"),
    [
        ("anthropic", anthropic.types.MessageParam),
        ("anthropic", anthropic.types.beta.BetaMessageParam),
        ("chat", openai.types.chat.ChatCompletionMessageParam),
        ("responses", openai.types.responses.ResponseInputItemParam),
        ("responses", openai.types.beta.BetaResponseInputItemParam),
    ],
    ids=["anthropic", "anthropic-beta", "chat", "responses", "responses-beta"],
)
def test_each_of_the_sdks_types_has_an_example(dialect, union):
    theirs, ours = set(types_in(union, CONTENT)), re.findall(r'"type": "(\w+)"', json.dumps(EXAMPLES[dialect]))
    assert len(theirs) > 5 and theirs - set(ours) == set()


def test_each_field_of_geminis_parts_has_an_example():
    ours = {name.replace("_", "").lower() for message, _ in EXAMPLES["gemini"] for name in message["parts"][0]}
    theirs = [name for name in Part.model_fields if not re.search("_metadata$|^media_", name)]  # these describe media
    assert [name for name in theirs if name.replace("_", "") not in ours] == []


def test_each_of_converses_blocks_has_an_example():
    service, ours = botocore.session.Session().get_service_model("bedrock-runtime"), json.dumps(EXAMPLES["converse"])
    theirs = [name for shape in ("ContentBlock", "ToolResultContentBlock") for name in service.shape_for(shape).members]
    assert [name for name in theirs if f'{{"{name}":' not in ours] == []


@pytest.mark.parametrize(("dialect", "message", "expected"), EVERY_EXAMPLE)
def test_an_example_is_read_as_its_blocks(dialect, message, expected):
    blocks = parse_message(DIALECTS[dialect], message).message.blocks
    assert " ".join("+".join([b.kind, *(f for f in FLAGS if getattr(b, f))]) for b in blocks) == expected
    for index, block in enumerate(blocks):
        if block.kind in (Kind.RESULT, Kind.MEDIA) and block.text and not block.sealed:
            DIALECTS[dialect].slots(cut := json.loads(json.dumps(message)))[index].put("<marker>")
            assert json.dumps(cut).count("<marker>") == 1


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_misshapen_message_is_read_or_unreadable_but_never_a_fault(name):
    dice, read = random.Random(name), 0
    for _ in range(1500):
        message = json.loads(json.dumps(dice.choice(EXAMPLES[name])[0]))
        holder, key = dice.choice(list(places(message)))
        holder[key] = dice.choice([None, "", "text", 1, True, [], {}, ["x"], [{}], {"a": 1}])
        with suppress(Unreadable):
            blocks, read = parse_message(DIALECTS[name], message).message.blocks, read + 1
            assert all(isinstance(value, str) for b in blocks for value in (b.text, b.call_id, b.tool)), message
    assert read > 500


# Taken from each dialect's first release, over so many examples. Stored plans depend on these: never change one.
RELEASED = {
    "anthropic": (33, "909de1cc04f5ad7a"),
    "chat": (13, "3a77be128183ad77"),
    "responses": (49, "08ab84af56b241c0"),
    "gemini": (15, "b6c66bf14e2d88be"),
    "converse": (10, "ec25568a213f7b92"),
    "ollama": (3, "cca5286dc7a41f99"),
}


@pytest.mark.parametrize("name", RELEASED)
def test_identities_and_addresses_are_those_of_the_first_release(name):
    dialect, (count, expected), found = DIALECTS[name], RELEASED[name], []
    for message, _ in EXAMPLES[name][:count]:
        parsed, split = parse_message(dialect, message), list(dialect.split(message))
        found.append([parsed.identity.hex(), [slot.block.kind for slot in split]])
        for (old, _, _), new in zip(split, parsed.message.blocks, strict=False):
            assert old.kind is Kind.OPAQUE or (old.text, old.call_id) == (new.text, new.call_id)
        assert len(parsed.message.blocks) == len(split) or len(split) <= 1
    assert sha256(json.dumps(found).encode()).hexdigest()[:16] == expected


def test_hosted_calls_name_their_server_and_are_answered():
    [message] = [m for m, _ in EXAMPLES["responses"] if m.get("type") == "mcp_call"][:1]
    call, result = parse_message(DIALECTS["responses"], message).message.blocks
    assert (call.tool, result.call_id, result.text) == ("mcp__docs__find", call.call_id, LOG)


def test_only_a_compaction_that_succeeded_restarts_the_history():
    messages = [model("compaction", content="So far."), model("compaction", content=None), says("user", TEXT)]
    assert [parse_message(DIALECTS["anthropic"], message).restarts for message in messages] == [True, False, False]


def test_citations_are_removed_and_their_words_stay():
    message = model("text", text=LOG, citations=[{"type": "char_location", "document_index": 3}])
    DIALECTS["anthropic"].remove_citations(message)
    assert message == says("assistant", TEXT)


@pytest.mark.parametrize(("dialect", "message", "_"), EVERY_EXAMPLE)
def test_any_of_the_models_messages_can_be_made_plain_text(dialect, message, _):
    if parse_message(DIALECTS[dialect], message).message.role == "model":
        said = DIALECTS[dialect].only_text(message, "Gist.")
        plain = parse_message(DIALECTS[dialect], said).message
        assert (plain.role, [(block.kind, block.text) for block in plain.blocks]) == ("model", [("prose", "Gist.")])
        assert ("reasoning_content" in said) == ("reasoning_content" in message) and "id" not in said
