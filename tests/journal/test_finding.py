"""Finding a line in a long run with one prompt, checked against what the provider really received."""

import json
import random
import re
import zipfile
from pathlib import Path

import pytest

from reefline.formats.plan import StoredPlan
from reefline.server.dashboard import detail, search
from reefline.server.dashboard.context import ViewContext
from reefline.settings.model import Settings
from reefline.store import Query
from reefline.testing.standin import Agent, Call, Turn
from tests.harness import journal
from tests.journal.browser import chromium

REQUESTS = 123
TAG = re.compile(r"tag\d+x\d+y")


def output(step):
    """Each line with a tag is unique, and is followed by lines that repeat everywhere."""
    rng = random.Random(step)
    lines = [f"    log('{rng.choice('abc') * 20} tag{step}x{n}y is here')\n    return None\n" for n in range(24)]
    if step % 9 == 4:
        return json.dumps([{"line": line.split("\n")[0], "same": "the same in all"} for line in lines])
    return json.dumps({"output": "".join(lines)}) if step % 9 == 7 else "".join(lines)


def one_prompt():
    calls = [Call("Read", {"file_path": f"src/file{step}.py"}, output(step)) for step in range(1, REQUESTS + 1)]
    return [Turn("Reading on.", (call,), user="" if n else "Read the whole project.") for n, call in enumerate(calls)]


@pytest.fixture
async def run(proxy, provider, prefer):
    server = await proxy(window=16_000, prefer=prefer)
    await Agent("anthropic", one_prompt(), server.url).play()
    server.records = await journal(server)
    assert len(server.records) == len(provider.requests) == REQUESTS
    return server


def ask(view, store, **given):
    return view(ViewContext(store, given, None))


def check_tints(cut):
    """Kept runs are the same characters on both sides. Returns their text."""
    kept = []
    for original in cut["originals"]:
        for start, end, at in original["runs"]:
            kept.append(original["text"][start:end])
            assert at < 0 or cut["sent"][at : at + end - start] == kept[-1]
    return kept


@pytest.mark.parametrize("prefer", ["cost", "context"])
async def test_tints_and_verdicts_agree_with_what_the_model_received(run, provider, command):
    rng, verdicts = random.Random(1), set()
    reliefs = [number for number, record in enumerate(run.records) if record.outcome == "relieved"]
    for number in (3, reliefs[0], reliefs[len(reliefs) // 2] + 1, reliefs[-1]):
        record, received = run.records[number], provider.requests[number].text
        seen = set(re.findall(r"(tag\d+x\d+y) is here", received))
        for entry in (await ask(detail.request, run.store, id=record.id))["cuts"]:
            cut = await ask(detail.cut, run.store, request=record.id, id=entry.id)
            held = {tag for original in cut["originals"] for tag in TAG.findall(original["text"])}
            assert set(re.findall(r"(tag\d+x\d+y) is here", "\0".join(check_tints(cut)))) == held & seen
        for step in (2, *rng.sample(range(1, reliefs[-1] - 20), 12)):
            for tag in (f"tag{step}x0y", f"tag{step}x{rng.randrange(24)}y"):
                (hit,) = (await ask(search.search, run.store, q=f"{tag} IS  here", request=record.id))["hits"]
                assert (hit.verdict in ("seen", "whole")) == (tag in seen) or hit.verdict == "partly"
                assert (hit.verdict == "later") == (step > number)
                assert hit.title == f"Read src/file{step}.py"
                verdicts.add(hit.verdict)
    assert verdicts >= {"cut", "whole", "later"}

    sent = json.loads((await command("explain", record.id, "--sent", "--json"))[1])["cuts"]
    printed = (await command("explain", record.id[:8], "--sent"))[1]
    assert all(part in received and part in printed for cut in sent for part in cut["sent"].split("\n\n"))
    assert sent[0]["title"].startswith("Steps 1-") and sent[0]["title"] in printed
    assert (await command("explain", run.records[0].id, "--sent"))[1].startswith("Nothing was cut")


@pytest.mark.parametrize("prefer", ["cost"])
async def test_the_page_reaches_every_chapter_and_any_line(run, tmp_path):
    async with chromium(tmp_path / "profile") as page:
        await page.open(run.dashboard_url)
        last = int(re.match(r"Steps 1-(\d+)", await page.text("#edits a b"))[1])
        original = await page.text(".original pre", f"tag{last}x23y")
        assert last > 90 and all(f"tag{step}x23y" in original for step in range(1, last))

        await page.value("one('.original pre').scrollTop = 1e9")
        await page.until("(pane => pane.scrollTop + pane.clientHeight > pane.scrollHeight - 2)(one('.sent pre'))")
        await page.click(".sent pre a")
        await page.until("location.hash.includes('cut=reef:')")
        await page.click("#edits .parts a", "Steps 25-48")
        await page.text(".original figcaption", "Steps 25-48")
        id = (await page.address())["cut"]

        await page.search("tag30x11y")
        await page.press("Enter")
        assert await page.text(".original mark") == "tag30x11y"
        assert "src/file30.py" in await page.text("#edits [aria-current=true]", "Not seen")
        shows = "one('.original mark').offsetTop - one('.original pre').scrollTop"
        assert 0 < await page.value(shows) < await page.value("one('.original pre').clientHeight")
        await page.open(f"{run.origin}/_reefline/#request={run.records[30].id}&q=tag30x11y")
        await page.until("one('#edits .badge').textContent === 'Seen'")

        for words, selector, holding in ((id, ".original", id), (run.records[5].id[:8], "#readout", "Request 6 of")):
            await page.search(words)
            await page.press("Enter")
            await page.text(selector, holding)
        assert page.problems == []


async def test_plans_of_version_1_are_tinted_by_their_gaps(tmp_path, opened):
    with zipfile.ZipFile(Path(__file__).parent.parent / "formats/1.zip") as frozen:
        frozen.extractall(tmp_path)
    store, kept = opened(Settings(state_dir=str(tmp_path))), []
    for record in await store.journal.newest(Query(outcomes=["relieved"]), 100):
        assert StoredPlan.decode(await store.plans.plan(record.plan)).version == 1
        for entry in (await ask(detail.request, store, id=record.id))["cuts"]:
            cut = await ask(detail.cut, store, request=record.id, id=entry.id)
            kept += check_tints(cut)
            for original in cut["originals"]:  # a numbered line says where it belongs
                for start, end, _ in original["runs"]:
                    if re.match(r"\d+\t", original["text"][start:end]):
                        assert start == 0 or original["text"][start - 1] == "\n"
    assert len(kept) > 5
