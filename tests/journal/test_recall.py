import base64
import json
import random
import sys

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from reefline.recall import PAGE_BYTES, RecallError, Wanted, recall
from reefline.store import Archived

ID = "reef:00000000000000aa"
PNG = base64.b64encode(b"\x89PNG\xfb\xff\xfe").decode()


def id_of(number):
    return f"reef:{number:016x}"


@pytest.fixture
def keep(store):
    async def put(text, kind="result", id=ID, caller=""):
        await store.plans.put_plan("p", b"", [], [Archived(id, kind, "A title", text, caller)])

    return put


@pytest.fixture
def ask(store):
    async def text(id=ID, page=1, caller=None, **wanted):
        return (await recall(store, Wanted(id, page=page, **wanted), caller)).text

    return text


async def test_the_command_prints_the_exact_bytes(keep, cli):
    text = "\ufeffone\r\n\x1b[31m日本\ud83d\nno last newline"
    await keep(text)
    assert await cli("recall", ID) == (0, text.encode(errors="surrogatepass"), b"")
    assert (await cli("recall", ID[5:].upper(), "--lines", "1"))[1] == "\ufeffone\r\n".encode()
    assert json.loads((await cli("recall", f"({ID}).", "--json"))[1])["text"] == text
    code, output, errors = await cli("recall", "reef:99")
    assert (code, output) == (1, b"")
    assert b"do not retry" in errors


async def test_a_terminal_gets_escapes_spelled_out(keep, cli, monkeypatch):
    await keep("\x1b]0;title\x07")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert (await cli("recall", ID))[1] == b"\\x1b]0;title\\x07\n"


@pytest.mark.parametrize("seed", range(6))
async def test_pages_fit_and_make_up_the_whole(keep, ask, seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["a", "é", "語", "😀", "\ud800", "\n"], [9, 9, 9, 9, 1, seed % 3 / 99], k=20_000))
    await keep(text)
    pages = [await ask()]
    while "ask for page" in pages[-1].partition("\n")[0]:
        pages.append(await ask(page=len(pages) + 1))
    assert "".join(page.partition("\n")[2] for page in pages) == text
    assert max(len(page.encode(errors="surrogatepass")) for page in pages) < PAGE_BYTES + 200
    with pytest.raises(RecallError, match=f"the last is {len(pages)}"):
        await ask(page=len(pages) + 1)


async def test_line_ranges(keep, ask):
    await keep("a\nb\nc\nd\n")
    assert await ask(lines="2-3") == f"[{ID}, lines 2-3 of 4]\nb\nc\n"
    for lines, text in {"3": "c\n", "3-": "c\nd\n", "3:999": "c\nd\n", "0 - 1": "a\n"}.items():
        assert await ask(lines=lines, page=None) == text
    for lines in ("5", "3-2", "x", "-1", "9" * 5000):
        with pytest.raises(RecallError, match="within 1-4"):
            await ask(lines=lines)


async def test_search_is_for_plain_words_and_gives_line_numbers(keep, ask):
    await keep("x\nThe Port is 8080 (a+b)\nport: none\nthe  port")
    assert await ask(search="the port") == f"[In {ID}: A title]\n2: The Port is 8080 (a+b)\n4: the  port\n"
    assert (await ask(search="(a+b) 8080")).endswith("]\n2: The Port is 8080 (a+b)\n")
    assert (await ask(search="port", lines="3-3")).endswith("]\n3: port: none\n")
    assert "No match" in await ask(search=".*")


async def test_search_finds_every_match_in_one_enormous_line(keep, ask):
    rng = random.Random(1)
    await keep("".join(f"{'.' * rng.randrange(500)}needle{number};" for number in range(200)))
    pages = [await ask(search="needle")]
    while "More matches" in pages[-1]:
        pages.append(await ask(search="needle", page=len(pages) + 1))
    assert max(len(page.encode()) for page in pages) < PAGE_BYTES + 200
    assert [number for number in range(200) if f"needle{number};" not in "".join(pages)] == []


async def test_search_follows_what_chapters_cite_but_not_to_another_caller(keep, ask):
    await keep(f"index of {id_of(1)} and {id_of(9)}", "chapter", caller="ann")
    await keep(f"back to {ID}; {id_of(2)}, {id_of(3)}", "chapter", id_of(1), "ann")
    await keep(f"ok\nthe code is 4711\n{id_of(4)}", id=id_of(2), caller="ann")
    await keep("the code is bob's", id=id_of(3), caller="bob")
    await keep("the code is only named by a result", id=id_of(4), caller="ann")
    assert await ask(search="code is", caller="ann") == f"[In {id_of(2)}: A title]\n2: the code is 4711\n"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
        {"inlineData": {"mimeType": "image/png", "data": PNG.replace("+", "-").replace("/", "_")}},
    ],
)
async def test_an_image_comes_back_as_one_in_every_dialect(keep, store, part):
    await keep(json.dumps(part), "media")
    answer = await recall(store, Wanted(ID, page=1))
    assert (answer.image_type, answer.image) == ("image/png", PNG)
    assert json.loads((await recall(store, Wanted(ID))).text) == part


async def test_other_media_are_not_paged_out_as_base64(keep, ask):
    await keep(json.dumps({"type": "input_file", "file_data": f"data:application/pdf;base64,{PNG}"}), "media")
    await keep(json.dumps({"type": "image", "source": {"type": "url", "url": "a.png"}}), "media", id_of(1))
    assert "application/pdf" in await ask()
    assert PNG not in await ask()
    assert "a.png" in await ask(id_of(1))


async def test_recall_from_a_remote_proxy(keep, site, cli):
    await keep("one\n\ud800", caller="ann")
    url, token = str(site.make_url("")), site.tokens["ann"]
    assert await cli("recall", ID, "--url", url, "--access-token", token) == (0, b"one\n\xed\xa0\x80", b"")
    assert (await cli("recall", ID, "--lines", "1", "--url", f"{url}/t/{token}/v1"))[1] == b"one\n"
    assert b"needs a token" in (await cli("recall", ID, "--url", url))[2]
    assert b"do not retry" in (await cli("recall", ID, "--url", f"{url}/t/{site.tokens['bob']}"))[2]
    await site.close()
    errors = (await cli("recall", ID, "--url", f"{url}/t/{token}"))[2].decode()
    assert "cannot reach the proxy" in errors
    assert token not in errors


async def test_the_mcp_server_with_the_official_client(keep, settings):
    await keep("half \ud83d\nsecond")
    await keep(json.dumps({"image_url": f"data:image/png;base64,{PNG}"}), "media", id_of(1))
    words = ["-m", "reefline", "mcp", "--state-dir", settings.state_dir]
    async with (
        stdio_client(StdioServerParameters(command=sys.executable, args=words), sys.__stderr__) as streams,
        ClientSession(*streams) as session,
    ):
        assert (await session.initialize()).server_info.name == "reefline"
        [tool] = (await session.list_tools()).tools
        assert (tool.name, tool.annotations.read_only_hint) == ("recall", True)
        whole = await session.call_tool("recall", {"id": ID, "lines": None, "search": "", "page": 0})
        assert whole.content[0].text.endswith("]\nhalf \\ud83d\nsecond")
        line = await session.call_tool("recall", {"id": ID, "lines": 2, "page": "1"})
        assert line.content[0].text.endswith("]\nsecond")
        assert (await session.call_tool("recall", {"id": id_of(1)})).content[1].data == PNG
        for arguments, message in (({"id": "reef:1"}, "do not retry"), ({}, "`id`"), ({"id": ID, "page": -1}, "page")):
            failed = await session.call_tool("recall", arguments)
            assert failed.is_error
            assert message in failed.content[0].text
