"""The dashboard in a real browser."""

import pytest

from reefline.formats.record import Usage
from tests.journal.browser import SHIFT, chromium
from tests.store.fixtures import record

# The lowest contrast of any badge's text against its background, by the WCAG's formula.
CONTRAST = """{
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    canvas.fillStyle = colour, canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const badge = one(".badge");
  Math.min(...["", "relief", "error", "less", "more", "compaction"].map((kind) => {
    badge.className = `badge ${kind}`;
    const { color, backgroundColor } = getComputedStyle(badge);
    const ratio = luminance(color) / luminance(backgroundColor);
    return Math.max(ratio, 1 / ratio);
  }));
}"""
MARKED = "one('.chosen').dataset.request"


@pytest.fixture
async def page(site, tmp_path):
    async with chromium(tmp_path / "profile") as page:
        page.home = str(site.make_url("/_reefline/"))
        yield page
        assert page.problems == []


async def test_a_refusal_a_cut_and_the_way_back(filled, page, site):
    await page.open(f"{page.home}#token={site.tokens['ann']}")
    detail = await page.text("#detail", "Shorten the system prompt.")
    assert "has 1,200 tokens, and the limit is 1,000" in detail and "800" not in detail
    assert "System text 900 (75%)" in detail and "<script>" in detail
    assert await page.address() == {"conversation": "c1", "caller": "ann", "request": "refusal"}
    listed = await page.text("#conversations")
    assert all(text in listed for text in ("shop", "claude-code · <b>model</b>", "session 5f0c2a7e", "1 refusal"))

    await page.click("circle.relief")
    await page.click("#edits a", "app/a.py")
    gone = await page.text(".original .gone", "<img")
    assert r"<script>document.title=1</script>\u001b[2J\u202e" in gone and gone.endswith("🙂 kept line\n")
    assert await page.value("all('#pair .kept').map((each) => each.textContent)") == [
        *["🙂 kept line\n"] * 2,
        "Seen by the model",
    ]
    assert await page.value("[document.title, all('main img').length]") == ["Reefline", 0]

    second = await page.new_tab()
    await second.open(await page.value("location.href"))
    await second.text(".original", "app/a.py")
    await second.open(f"{page.home}#request=lat")
    await second.text("#detail", "same way as the request before")
    await page.send("Page.bringToFront")
    await page.send("Page.reload")
    await page.text(".original", "app/a.py")
    await page.value("history.back()")
    await page.text(".original", "Steps 2-3")
    await page.value("history.back()")
    await page.text("#detail", "Refused")


async def test_keys_and_a_narrow_screen(filled, page, site):
    await page.open(f"{page.home}#token={site.tokens['operator']}")
    await page.text("#detail", "Refused")
    await page.press("Escape")
    await page.press("ArrowRight")
    await page.until("document.activeElement.id === 'chart'")
    for key, modifiers, request in (("[", 0, "relief"), ("ArrowLeft", 0, "first"), ("ArrowRight", SHIFT, "relief")):
        await page.press(key, modifiers)
        await page.until(f"{MARKED} === '{request}'")
    await page.press("]")
    await page.text("#detail", "Refused")

    await page.resize(375)
    await page.until("one('#chart svg').getBoundingClientRect().right <= 375")
    assert await page.value("document.documentElement.scrollWidth <= innerWidth")
    inside = "(each) => { const box = each.getBoundingClientRect(); return box.left >= 0 && box.right <= 375 }"
    assert await page.value(f"all('#chart text, #readout').every({inside})")
    for scheme in ("light", "dark"):
        await page.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        assert await page.value(CONTRAST) >= 4.5


async def test_a_refresh_loses_no_click_and_a_hung_proxy_is_not_live(filled, page, site, store):
    await page.open(f"{page.home}#token={site.tokens['operator']}")
    await page.text("#detail", "Refused")
    where = await page.point("#conversations a", "bobs")
    await page.mouse("mouseMoved", where)
    await page.mouse("mousePressed", where)
    await store.journal.append([record(conversation="newcomer"), record(conversation="bobs", caller="bob")])
    await page.until("performance.getEntries().filter((each) => each.name.includes('api/pulse')).length > 2")
    await page.mouse("mouseReleased", where)
    await page.text("#title", "id bobs")
    await page.text("#conversations", "newcomer")

    await page.click("#conversations a", "shop")
    await page.text("#detail", "Refused")
    for view in ("request", "pulse"):
        site.gates[view].clear()
    await page.press("ArrowLeft")
    await page.until(f"{MARKED} === 'later'")
    assert await page.text("#detail") == "Loading…"
    await page.text("#live", "not answering")
    for view in ("request", "pulse"):
        site.gates[view].set()
    await page.text("#live", "live")
    await page.text("#detail", "later")


async def test_trouble_and_shadow_mode_are_plain_to_see(page, site, store):
    await page.open(page.home)
    await page.text("#notice", "reefline status")
    await page.open(f"{page.home}#token={site.tokens['operator']}")
    await page.text("#notice", f"OPENAI_BASE_URL={site.make_url('/v1')}")

    await store.journal.append([record(conversation="", outcome="passed", status=413, reason="over-limit: too big")])
    assert "too big" in await page.text("#detail", "Failed with 413")
    await store.journal.append([record(conversation="limited", status=429, fault="reply: KeyError")])
    await page.click("#conversations a", "1 error1 fault")
    detail = await page.text("#detail", "Failed with 429")
    assert "rate limit" in detail and "reply: KeyError" in detail

    sizes = {"model": "claude-haiku-4-5", "shadow": True, "tokens_in": 900_000, "usage": Usage(900_000)}
    turns = [{"outcome": "planned", "tokens_out": 450_000}, {"outcome": "refused", "tokens_out": 800_000}]
    await store.journal.append([record(conversation="watched", **sizes | turn) for turn in turns])
    await page.click("#conversations a", "watched")
    await page.text("#title", "Would cost $0.45 less (25%)")
    assert "refusal" not in await page.text("#conversations") + await page.text("#totals", "Would cost $0.45 less")
