"""Texts are counted in batches, and a message only once."""

import json

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from reefline.wire.body_reader import BodyReader
from reefline.wire.dialects import DIALECTS
from reefline.wire.media import rule_for
from reefline.wire.messages import Counter, MessageCache
from reefline.wire.o200k import O200k
from reefline.wire.tokens import Tokenizer


def small_vocabulary():
    words = [*(bytes([byte]) for byte in range(256)), b"ab", b"abab", b"  ", b" a"]
    ranks = {word: rank for rank, word in enumerate(words)}
    return {"name": "small", "pat_str": r" ?\w+|\s+(?!\S)|\s+|\S", "mergeable_ranks": ranks, "special_tokens": {}}


@pytest.fixture(scope="module")
def rulers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tiktoken_ext.openai_public.o200k_base", small_vocabulary)
        return O200k(), tiktoken.Encoding(**small_vocabulary())


PARTS = st.sampled_from(["a", "b", " ", "\n", "é", "🙂", "\ud83d", "<|endoftext|>", "<|"])


@given(st.lists(st.lists(PARTS).map("".join)))
def test_each_text_of_a_batch_counts_as_it_would_alone(rulers, texts):
    ours, plain = rulers
    assert ours.count_each(texts) == [len(plain.encode_ordinary(text)) for text in texts]


def test_texts_that_take_several_batches_keep_their_own_counts(rulers):
    assert rulers[0].count_each(["x." * 400_000, "", "ab", "y." * 300_000]) == [800_000, 0, 1, 600_000]


@pytest.mark.parametrize(
    ("change", "is_counted_again"), [({}, False), ({"is_error": True}, True), ({"content": "other"}, True)]
)
async def test_a_message_is_not_counted_again_when_only_its_cache_mark_has_moved(change, is_counted_again):
    seen, reader, bodies = [], BodyReader(MessageCache()), []
    counter = Counter(Tokenizer.one_by_one("letters", lambda text: seen.append(text) or len(text)), rule_for(""))
    result = {"type": "tool_result", "tool_use_id": "a", "content": "output"}
    earlier = [{"role": role, "content": role * 1000} for role in ("user", "assistant")]
    for part in (result | {"cache_control": {"type": "ephemeral"}}, result | change):
        data = json.dumps({"messages": [*earlier, {"role": "user", "content": [part]}]}).encode()
        bodies.append(body := await reader.read(DIALECTS["anthropic"], "", data))
        await body.count(counter)
    [block] = body.messages()[-1].blocks
    assert (block.text, block.error) == (part["content"], part.get("is_error", False))
    assert block.tokens > len(block.text) and len(seen) == 3 + is_counted_again
