import json
import random
import re
import time
from datetime import UTC, datetime

import genai_prices
import pytest

from reefline.formats.record import Edit, Usage
from reefline_rules.plan import Regret
from tests.store.fixtures import record

MODEL = "claude-haiku-4-5"  # dollars for a million tokens: 1 input, 0.10 read, 1.25 written, 5 output
K = 1000


def turn(received, forwarded, cached, **fields):
    """A turn on which the provider caches all that it did not read from the cache."""
    sizes = {"tokens_in": received, "tokens_out": forwarded, "bytes_in": 4 * received, "bytes_out": 4 * forwarded}
    usage = Usage(forwarded, cached, forwarded - cached)
    return record(**{"model": MODEL, "usage": usage, "trigger": 90 * K, "usable": 200 * K} | sizes | fields)


def relieved_conversation(**fields):
    return [
        turn(80 * K, 80 * K, 0, **fields),
        turn(100 * K, 60 * K, 10 * K, outcome="relieved", cache_miss="edit", **fields),
    ]


@pytest.fixture
def report(store, cli):
    async def run(records, *words):
        await store.journal.append(records)
        assert (await cli("report", *words))[0] == 0
        return json.loads((await cli("report", "--json", *words))[1])

    return run


async def test_a_relief_loses_money_at_first_and_earns_it_back_later(report):
    total = (await report(relieved_conversation()))["total"]
    # Without Reefline: 80k read and 20k written. With it: 10k read and 50k written, 30k of them for the second time.
    assert total["money_saved"] == pytest.approx((0.008 + 0.025) - (0.001 + 0.0625))
    assert total["cache_broken"] == pytest.approx(0.030 * (1.25 - 0.1))
    assert (total["tokens_saved"], total["bytes_saved"]) == (40 * K, 160 * K)
    later = [turn(100 * K, 60 * K, 60 * K, outcome="planned") for _ in range(10)]
    assert (await report(later))["total"]["money_saved"] == pytest.approx(total["money_saved"] + 10 * 0.004)


async def test_after_an_expiry_the_cut_tokens_would_have_been_written_again(report):
    found = await report([turn(100 * K, 60 * K, 0, outcome="planned", cache_miss="expiry")])
    assert found["total"]["money_saved"] == pytest.approx(0.040 * 1.25)
    assert found["cache_misses"] == {"edit": 0, "expiry": 1, "other": 0}


async def test_nothing_is_claimed_for_tokens_past_the_window(report):
    found = await report([turn(5000 * K, 100 * K, 100 * K, outcome="planned")])
    assert found["total"]["money_saved"] == pytest.approx(0.100 * 0.1)
    assert "would not have fitted" in found["caveats"][-1]
    verdict = {"money": "$0.01 less (50%)", "against": "than a full window", "gains": "1 refusal avoided."}
    assert (found["total"]["baseline"], found["total"]["verdict"]) == ("window", verdict)


async def test_a_client_that_compacts_is_the_baseline(report, cli):
    client = {"compacts_at": 160 * K, "tokens_fixed": 10 * K, "outcome": "planned"}
    turns = [(150 * K, 60 * K, 60 * K), (170 * K, 80 * K, 60 * K), (180 * K, 90 * K, 80 * K)]
    found = await report([turn(*sizes, **client) for sizes in turns], "--by", "conversation")
    # It reads 150k, reads them again and writes a summary, goes on with 42k of which 10k are cached, and adds 10k.
    without = 0.015 + (0.015 + 0.003 * 5) + (0.001 + 0.032 * 1.25) + (0.0042 + 0.010 * 1.25)
    for summary in (found["total"], found["rows"][0]):
        assert summary["cost_without"] == pytest.approx(without)
        assert (summary["baseline"], summary["compactions_avoided"], summary["refusals_avoided"]) == (
            "compaction",
            1,
            0,
        )
    assert "than the client's own compaction" in (await cli("report"))[1].decode()
    assert "is a model" in found["caveats"][-1]

    again = await report([turn(*sizes, **client) for sizes in turns] + [turn(K, K, 0, conversation="plain")])
    assert (again["total"]["compactions_avoided"], again["total"]["baseline"]) == (1, "mixed")


async def test_a_range_that_starts_mid_conversation_invents_no_compaction(report):
    start = 1_700_000_100
    client = {"compacts_at": 160 * K, "outcome": "planned"}
    records = [turn((170 + n) * K, 60 * K, 60 * K, time=start + n, **client) for n in range(4)]
    found = await report(records, "--since", datetime.fromtimestamp(start + 2, UTC).isoformat())
    assert found["total"]["cost_without"] == pytest.approx(0.0044 + 0.0045)


async def test_shadow_mode_shows_what_would_have_been_and_only_real_refusals(report, cli):
    def watched(received, forwarded, **fields):
        return turn(received, forwarded, 0, **{"shadow": True, "usage": Usage(received)} | fields)

    records = [
        watched(100 * K, 60 * K, outcome="relieved"),
        watched(150 * K, 120 * K, outcome="refused", reason="over-window"),
        watched(170 * K, 70 * K, outcome="planned", client_compacted=True),
        watched(300 * K, 90 * K, outcome="relieved", overflows=1, status=400, usage=None),
    ]
    found = await report(records)
    would = found["rows"][0]["shadow"]
    assert would == found["shadow"] and would["money_saved"] == pytest.approx(0.040 + 0.100)
    assert would["verdict"]["gains"] == "1 compaction and 1 refusal would have been avoided."
    assert found["overflows"] == {"recovered": 0, "refused": 1, "held_history": 0}
    assert "refused" not in found["outcomes"] and found["outcomes"]["would-refuse"] == 1
    assert re.search(rf"{MODEL} \(shadow\) +4 +140,000", (await cli("report"))[1].decode())


async def test_shadow_requests_do_not_dilute_the_verdict_on_real_ones(report):
    found = await report([*relieved_conversation(), turn(900 * K, 900 * K, 0, shadow=True)])
    assert found["rows"][0]["verdict"] == found["total"]["verdict"]


async def test_conversations_are_recognisable_and_counting_makes_none(report, cli):
    client = {"agent": "codex", "project": "shop", "session": "5f0c2a7e"}
    records = [record(time=1e9, **client), record(), record(conversation="title", **client)]
    records += [record(conversation=f"count{n}", counting=True) for n in range(30)]
    found = await report(records, "--by", "conversation")
    rows = [(row["name"], row["requests"], row["project"]) for row in found["rows"]]
    assert rows == [("title", 1, "shop"), ("c1", 2, "shop")]
    assert (found["total"]["conversations"], found["rows"][1]["started"]) == (2, 1e9)
    assert re.search(
        r"c1 +2001-09-0\d \S+ +codex +shop +5f0c2a7e", (await cli("report", "--by", "conversation"))[1].decode()
    )
    assert len((await report([], "--by", "conversation", "-n", "1"))["rows"]) == 1
    assert (await report([], "--conversation", "5f0c"))["conversation"]["name"] == "c1"


async def test_an_overflow_where_the_provider_holds_the_history_shows(report, cli):
    found = await report([record(outcome="refused", reason="held-history", status=400, overflows=1)])
    assert found["overflows"] == {"recovered": 0, "refused": 1, "held_history": 1}
    for command in ("report", "explain"):
        assert "holds the history" in (await cli(command))[1].decode()


@pytest.mark.parametrize("model", ["claude-haiku-5-5", "gemini-2.5-pro", "gpt-5.5", "gpt-4o"])
async def test_costs_agree_with_the_catalogue_across_its_tiers(report, model):
    rng, noon = random.Random(model), datetime(2026, 12, 1, 12, tzinfo=UTC)
    sizes = [100_000, 100_001, 200_000, 200_001, 272_001, *(rng.randrange(900 * K) for _ in range(20))]
    usages = [Usage(size, size // 2, size // 4, rng.randrange(9 * K)) for size in sizes]
    expected = 0
    for each in usages:
        usage = genai_prices.Usage(
            input_tokens=each.input,
            cache_read_tokens=each.cached,
            cache_write_tokens=each.cache_write,
            output_tokens=each.output,
        )
        expected += float(genai_prices.calc_price(usage, model, genai_request_timestamp=noon).total_price)
    found = await report([record(model=model, usage=usage, time=noon.timestamp()) for usage in usages])
    assert found["total"]["cost"] == pytest.approx(expected)


async def test_what_was_not_billed_or_not_shortened_saves_nothing(report):
    unbilled = [{"counting": True}, {"outcome": "refused", "status": 400}, {"status": 429}]
    records = [turn(100 * K, 60 * K, 0, usage=None, **fields) for fields in unbilled]
    found = await report([*records, turn(100 * K, 60 * K, 0, outcome="planned", shadow=True, usage=Usage(100 * K))])
    assert (found["total"]["tokens_saved"], found["total"]["money_saved"]) == (0, None)
    assert (found["shadow"]["tokens_saved"], found["shadow"]["money_saved"]) == (40 * K, pytest.approx(0.04))
    assert (found["rows"][0]["tokens_saved"], found["rows"][0]["cost"]) == (0, pytest.approx(0.1))
    assert found["state"].startswith("Dormant")


async def test_missing_prices_and_usage_are_stated_not_guessed(report):
    found = await report([turn(9, 5, 0, model="my-own"), turn(9, 5, 0, usage=None)])
    assert (found["total"]["tokens_saved"], found["total"]["cost"]) == (8, None)
    assert "no usage" in found["caveats"][1]
    assert "my-own" in found["caveats"][2]


async def test_a_dormant_proxy_says_why(report):
    assert (await report([]))["state"] == "No requests in this range."
    found = await report([record(), record(trigger=9), record(outcome="declined", reason="small-saving: 3%")])
    for cause in ("1 had no known window", "1 stayed under the trigger", "declined"):
        assert cause in found["state"]
    assert found["reasons"] == {"declined": {"small-saving": 1}}


async def test_each_edit_is_counted_once_with_the_price_of_being_wrong(report):
    first, second = Edit("reef:1", "excerpt", "Read", 1, 90, 10), Edit("reef:2", "duplicate", "Read", 2, 50, 10)
    regrets = [Regret("repeated", "excerpt"), Regret("recalled", "duplicate")]
    await report([record(outcome="relieved", edits=[first], overflows=2, thinking_dropped=3)])
    found = await report([record(outcome="relieved", edits=[first, second], regrets=regrets)])
    assert found["edits"] == [
        {"reason": "duplicate", "edits": 1, "tokens": 40, "repeated": 0, "recalled": 1},
        {"reason": "excerpt", "edits": 1, "tokens": 80, "repeated": 1, "recalled": 0},
    ]
    assert (found["overflows"]["recovered"], found["thinking_dropped"]["blocks"]) == (1, 3)


async def test_comparisons_give_a_finding_only_with_enough_data(report):
    old = time.time() - 3 * 86_400
    plain = [turn(K, K, 0, conversation=f"u{n % 10}", time=old, subagent=True) for n in range(100)]
    found = await report([*plain, *relieved_conversation(conversation="r")], "--split", "1d")
    for comparison in found["comparisons"]:
        assert [(side["conversations"], side["requests"]) for side in comparison["sides"]] == [(1, 2), (10, 100)]
        assert comparison["finding"] is None
    assert found["subagent_token_share"] == pytest.approx(100 / 280)
    more = [each for n in range(50) for each in relieved_conversation(conversation=f"r{n}")]
    assert "times the cost" in (await report(more))["comparisons"][0]["finding"]


async def test_by_range_model_and_conversation(report):
    start = 1_700_000_100
    records = [turn(n, 0, 0, time=start + n, conversation=f"c{n % 2}", model="mn"[n > 3]) for n in range(1, 6)]
    await report(records)
    moment = datetime.fromtimestamp(start + 3, UTC).isoformat()
    for words, rows in {
        f"--since {moment}": {"n": 9, "m": 3},
        f"--until {moment} --by day": {"2023-11-14": 3},
        "--model n": {"n": 9},
        "--by conversation": {"c1": 9, "c0": 6},
        f"--conversation c1 --since {moment}": {"n": 5, "m": 3},
    }.items():
        assert {row["name"]: row["tokens_saved"] for row in (await report([], *words.split()))["rows"]} == rows, words
