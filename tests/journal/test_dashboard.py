import aiohttp
import pytest

from reefline.formats.plan import StoredPlan
from reefline.formats.record import Diagnosis, Edit
from reefline.store import Archived
from reefline_rules.conversation import Address
from reefline_rules.plan import Cut, Fold, Item, Plan, Rung
from tests.journal.browser import chromium
from tests.store.fixtures import record

HOSTILE = '<img src=x onerror="document.title=1"></pre><script>document.title=1</script>\x1b[2J\u202e'
SIZES = {"window": 1000, "usable": 1000, "trigger": 800, "caller": "ann", "model": "<b>model</b>"}


@pytest.fixture(autouse=True)
async def filled(store):
    plan = Plan(
        (Cut(Address(2, 0), "kept line\n[shortened]", "reef:aa", "excerpt", "Read", 500, 20),),
        (Fold(3, 5, "the index", ids=("reef:bb",)),),
    )
    originals = [
        Archived("reef:aa", "result", "Read a.py", f"kept line\n{HOSTILE}\ud800", "ann"),
        Archived("reef:bb", "chapter", "Early work", "# Early work", "ann"),
    ]
    await store.plans.put_plan("p", StoredPlan(plan=plan, salt="", unbound=0).encode(), [], originals)
    edits = [Edit("reef:aa", "excerpt", "Read", 2, 500, 20), Edit("reef:bb", "chapter", "", 3, 90, 10)]
    diagnosis = Diagnosis(900, 100, 200, 0, 0, [Item(HOSTILE, 900)], "Shorten the system prompt.")
    turns = [
        {"id": "first", "tokens_in": 500, "tokens_out": 500},
        {"id": "relief", "outcome": "relieved", "plan": "p", "edits": edits, "tokens_in": 900, "tokens_out": 340},
        {"id": "later", "outcome": "planned", "plan": "p", "tokens_in": 1000, "tokens_out": 440},
        {"outcome": "refused", "diagnosis": diagnosis, "steps": [Rung("facts", 0, "none")], "tokens_out": 1200},
    ]
    await store.journal.append([record(conversation="bobs", caller="bob"), *(record(**SIZES | turn) for turn in turns)])


@pytest.fixture
def get(site):
    async def fetch(who, path):
        headers = {"X-Reefline-Token": site.tokens.get(who, who)}
        async with aiohttp.request("GET", site.make_url(f"/_reefline/{path}"), headers=headers) as reply:
            return reply.status, await reply.json()

    return fetch


PRIVATE = ["api/request?id=relief", "api/cut?request=relief&id=reef:aa", "recall?id=aa"]


@pytest.mark.parametrize("path", [*PRIVATE, "api/conversations", "api/conversation?id=c1"])
async def test_all_data_needs_a_token(get, path):
    assert [(await get(who, path))[0] for who in ("", "wrong", "ann", "operator")] == [401, 401, 200, 200]


async def test_a_caller_sees_nothing_of_another(get):
    assert [each["id"] for each in (await get("bob", "api/conversations"))[1]] == ["bobs"]
    assert len((await get("operator", "api/conversations"))[1]) == 2
    assert await get("bob", "api/conversation?id=c1&caller=ann") == (200, [])
    assert [(await get("bob", path))[0] for path in PRIVATE] == [404] * 3


async def test_a_request_under_an_earlier_plan_shows_that_plans_edits(get):
    assert [edit["id"] for edit in (await get("ann", "api/request?id=later"))[1]["edits"]] == ["reef:aa", "reef:bb"]


async def test_bad_requests_get_errors_and_no_file(get):
    paths = ["static/app.js", "..%2Fviews.py", "api/request", "recall", "recall?id=aa&page=x", "api/cut?request=first"]
    assert [(await get("operator", path))[0] for path in paths] == [404, 404, 404, 400, 400, 404]


async def test_the_page_in_a_browser(site, store, tmp_path):
    async with chromium(tmp_path / "profile") as page:
        await page.send("Page.navigate", url=f"{site.make_url('/_reefline/')}#token={site.tokens['ann']}")
        diagnosis = await page.text(".diagnosis", "Shorten the system prompt.")
        assert "System text 900 (75%)" in diagnosis
        assert "<script>" in diagnosis
        assert await page.value("location.hash") == ""
        assert "<b>model</b>" in await page.text("#conversations")
        assert "window 1K" in await page.text("#chart", "trigger 800")

        await page.click("circle.relieved")
        assert await page.text(".pair .note") == "[shortened]"
        assert r"<script>document.title=1</script>\u001b[2J\u202e" in await page.text(".pair .gone")
        await page.click(".edits button:last-child")
        assert "# Early work" in await page.text(".pair", "the index")

        await store.journal.append([record(conversation="newcomer", caller="ann")])
        await page.text("#conversations", "newcomer")
        await page.text(".pair", "the index")  # what was open stays open
        assert await page.value("[document.title, document.querySelectorAll('main img').length]") == ["Reefline", 0]
        assert page.problems == []

        await page.value("sessionStorage.clear(), location.reload()")
        await page.text("#notice", "needs a token")
