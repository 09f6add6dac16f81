"""The dashboard's data, and who may see it."""

import time

import pytest

from reefline.formats.record import Usage
from tests.store.fixtures import record

pytestmark = pytest.mark.usefixtures("filled")

PRIVATE = ["api/request?id=relief", "api/cut?request=relief&id=reef:aa", "recall?id=aa", "api/summary?id=c1"]
PRIVATE += ["api/search?q=kept&request=relief"]
LISTS = ["api/conversations", "api/conversation?id=c1", "api/totals", "api/other", "api/pulse", "api/elsewhere?q=kept"]


async def test_all_data_needs_a_token(get):
    for path in PRIVATE + LISTS:
        assert [(await get(who, path))[0] for who in ("", "wrong", "ann", "operator")] == [401, 401, 200, 200], path


async def test_a_caller_sees_nothing_of_another(get, store):
    await store.journal.append([record(conversation="", outcome="passed", caller="ann", id="unread")])
    assert [each["id"] for each in (await get("bob", "api/conversations"))[1]] == ["bobs"]
    assert len((await get("operator", "api/conversations"))[1]) == 2
    assert await get("bob", "api/conversation?id=c1&caller=ann") == await get("bob", "api/other") == (200, [])
    assert [(await get("bob", path))[0] for path in PRIVATE] == [404] * len(PRIVATE)
    assert (await get("bob", "api/cut?request=bobs-first&id=reef:aa"))[0] == 404
    assert (await get("bob", "api/totals"))[1]["total"]["requests"] == 1
    for who, count in (("ann", 1), ("bob", 0)):
        assert len((await get(who, "api/elsewhere?q=kept"))[1]["conversations"]) == count
        assert len((await get(who, "api/search?q=relief"))[1]["requests"]) == count


async def test_a_request_under_an_earlier_plan_names_each_of_its_cuts(get):
    cuts = (await get("ann", "api/request?id=later"))[1]["cuts"]
    assert [(cut["title"], cut["tokens_before"]) for cut in cuts] == [("Steps 2-3", 90), ("Read …/app/a.py", 500)]
    assert [part["id"] for part in cuts[0]["parts"]] == ["reef:bb"]


@pytest.mark.parametrize("words", ["A.PY", "/home/ann/shop/app/a.py"])
async def test_a_file_is_found_by_its_name_or_its_whole_path(get, words):
    for request, verdict in (("later", "partly"), ("first", "later")):
        hits = (await get("ann", f"api/search?q={words}&request={request}"))[1]["hits"]
        assert [(hit["id"], hit["verdict"]) for hit in hits] == [("reef:aa", verdict)]


async def test_of_two_equal_lines_only_the_one_that_was_sent_is_seen(get):
    hits = (await get("ann", "api/search?q=kept+line&request=relief"))[1]["hits"]
    assert [hit["verdict"] for hit in hits] == ["seen", "cut"]


async def test_bad_requests_get_errors_and_no_file(get):
    missing = ["static/app.js", "..%2Flists.py", "api/request", "api/cut?request=first", "api/summary?id=none"]
    bad = ["recall", "recall?id=aa&page=x", "api/search?q=+", "api/conversations?limit=0", "api/totals?age=nan"]
    assert [(await get("operator", path))[0] for path in missing + bad] == [404] * len(missing) + [400] * len(bad)


async def test_side_calls_neither_empty_the_totals_nor_hide_older_conversations(get, store):
    before = (await get("operator", "api/totals"))[1]["total"]
    await store.journal.append([record(conversation=f"side{n}") for n in range(205)])
    await store.journal.append([record(conversation=f"count{n}", counting=True) for n in range(16)])
    after = (await get("operator", "api/totals"))[1]["total"]
    assert (after["reliefs"], after["tokens_saved"], after["conversations"]) == (1, before["tokens_saved"], 207)
    assert len((await get("operator", "api/conversations?limit=400"))[1]) == 207
    for show in ("shortened", "trouble"):
        assert [each["id"] for each in (await get("operator", f"api/conversations?show={show}&limit=5"))[1]] == ["c1"]


async def test_totals_and_the_list_cover_the_chosen_period(get, store):
    await store.journal.append([record(conversation="old", time=time.time() - 7200, usage=Usage(9))])
    for age, requests, listed in ((3600, 5, 2), (86_400, 6, 3)):
        assert (await get("operator", f"api/totals?age={age}"))[1]["total"]["requests"] == requests
        assert len((await get("operator", f"api/conversations?age={age}"))[1]) == listed


async def test_what_reefline_answers_itself_is_listed_and_a_turn_to_http_is_no_error(get, store):
    answers = {426: "websocket: use HTTP here", 400: "no-upstream: set --upstream"}
    await store.journal.append(
        [record(conversation="", outcome="passed", status=n, reason=answers[n]) for n in answers]
    )
    errors = [each["error"] for each in (await get("operator", "api/other"))[1]]
    assert errors == ["Reefline turned the request away: set --upstream", ""]
    assert (await get("operator", "api/totals"))[1]["other"] == {"requests": 2, "errors": 1, "more": False}


async def test_a_lost_plan_still_shows_the_request(get, store):
    await store.journal.append([record(id="lost", outcome="planned", plan="gone")])
    status, shown = await get("operator", "api/request?id=lost")
    assert (status, shown["cuts"]) == (200, []) and "no longer stored" in shown["warnings"][0]
