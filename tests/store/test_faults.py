import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing, suppress

import pytest

from reefline.errors import SettingsError, StoreError
from reefline.settings.model import Settings
from reefline.store import Archived, PlanBinding, Query, open_store
from tests.harness import until
from tests.store.fixtures import record
from tests.store.redis_server import RedisServer

CLAIM = PlanBinding(1, b"k", 0, "p")
CHAPTER = Archived("reef:00ff", "chapter", "../Fix the <login> bug: 認証\n", "# Fix\n")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, limits or signals")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def embedded(folder, opened):
    return opened(Settings(state_dir=str(folder)))


def every_call(store):
    return [
        store.plans.put_plan("p", b"plan", [CHAPTER.id], [CHAPTER]),
        store.plans.bind("f", CLAIM),
        store.plans.bindings("f", 0, 9),
        store.archive.missing([CHAPTER.id]),
        store.plans.plan("p"),
        store.archive.original(CHAPTER.id),
        store.values.put("a", b""),
        store.values.get("a"),
        store.values.increment("n", 60),
        store.journal.append([record(plan="p")]),
        store.journal.last_seen("c1"),
        store.journal.record("a"),
        store.journal.latest(),
        store.journal.periods(0, 1e12),
        store.journal.conversations(Query(), 1),
        store.prune(1e6, 10**9),
    ]


async def assert_broken(store, cause):
    for call in every_call(store):
        with pytest.raises(StoreError, match=cause):
            await call


async def assert_working(store):
    for call in every_call(store):
        await call
    assert await store.plans.bindings("f", 0, 9) == [CLAIM]
    assert await store.archive.original(CHAPTER.id) == CHAPTER


def python(code, *arguments, **options):
    prelude = (
        "import asyncio, os, sys\n"
        "from reefline.errors import StoreError\n"
        "from reefline.settings.model import Settings\n"
        "from reefline.store import *\n"
        "import reefline.store.sqlite.state\n"
        "store, run = open_store(Settings(state_dir=sys.argv[1])), asyncio.run\n"
    )
    command = [sys.executable, "-c", prelude + code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


@posix
async def test_everything_is_private_even_in_a_folder_that_was_not(embedded, folder):
    folder.mkdir(mode=0o755)
    (folder / "state.db").touch(mode=0o644)
    await assert_working(embedded)
    paths = [folder, *folder.rglob("*")]
    assert folder / "journal.db-wal" in paths
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@posix
async def test_a_folder_meant_for_everyone_keeps_its_mode(embedded, folder):
    folder.mkdir()
    folder.chmod(0o1777)
    await assert_working(embedded)
    assert folder.stat().st_mode & 0o7777 == 0o1777
    assert [path for path in folder.rglob("*") if path.stat().st_mode & 0o077] == []


async def test_a_chapter_is_a_markdown_file_named_by_topic_until_it_is_pruned(embedded, folder, wait):
    await embedded.plans.put_plan("p", b"", [CHAPTER.id], [CHAPTER])
    assert (folder / "chapters" / "00ff.md").read_text() == CHAPTER.text
    wait(10_000)
    await embedded.prune(5_000, 10**9)
    assert list((folder / "chapters").iterdir()) == []


async def test_a_file_in_the_folders_place(embedded, folder):
    folder.write_text("mine")
    await assert_broken(embedded, "cannot use .*state")
    assert folder.read_text() == "mine"
    folder.unlink()
    await assert_working(embedded)


async def test_damaged_files_are_named_and_left_alone(embedded, folder):
    folder.mkdir()
    for name in ("state.db", "journal.db"):
        (folder / name).write_bytes(b"rubbish " * 999)
    await assert_broken(embedded, r"\.db.*damaged")
    assert (folder / "state.db").read_bytes() == b"rubbish " * 999
    (folder / "state.db").unlink()
    await embedded.plans.bind("f", CLAIM)  # plans do not need the journal
    (folder / "journal.db").unlink()
    await assert_working(embedded)


async def test_one_damaged_record_hides_no_other(embedded, folder):
    await embedded.journal.append([record(id="bad"), record(id="good")])
    with closing(sqlite3.connect(folder / "journal.db")) as db, db:
        db.execute("UPDATE records SET data = x'7b7b' WHERE id = 'bad'")
    assert [each.id for each in await embedded.journal.newest(Query(), 9)] == ["good"]
    assert len(await embedded.journal.conversations(Query(), 9)) == 1


@posix
async def test_a_folder_removed_while_in_use_is_made_again(embedded, folder, opened):
    await assert_working(embedded)
    shutil.rmtree(folder)
    assert await embedded.plans.bindings("f", 0, 9) == []
    await assert_working(embedded)
    assert await opened(Settings(state_dir=str(folder))).plans.plan("p") == b"plan"


async def test_a_newer_format_is_refused(embedded, folder):
    folder.mkdir()
    for name in ("state.db", "journal.db"):
        with closing(sqlite3.connect(folder / name)) as db:
            db.execute("PRAGMA user_version = 99")
    await assert_broken(embedded, "format 99.*upgrade Reefline")


async def test_a_locked_database_fails_writes_but_holds_up_no_read(embedded, folder, monkeypatch):
    monkeypatch.setattr("reefline.store.sqlite.database.LOCK_WAIT_S", 0.2)
    await assert_working(embedded)
    with closing(sqlite3.connect(folder / "state.db")) as db:
        db.execute("BEGIN EXCLUSIVE")
        write = asyncio.create_task(embedded.plans.bind("f", PlanBinding(2, b"k", 0, "q")))
        await asyncio.sleep(0)
        assert await embedded.plans.bindings("f", 0, 9) == [CLAIM]
        assert not write.done()
        assert await embedded.plans.plan("p") == b"plan"
        with pytest.raises(StoreError, match="locked"):
            await write
    await assert_working(embedded)


@posix
def test_a_full_disk_stores_nothing_by_halves(folder):
    code = """
from resource import *
big = [Archived("reef:a", "result", "", "small"), Archived("reef:b", "result", "", "x" * 3_000_000)]
run(store.plans.put_plan("before", b"1", [], []))
limits = getrlimit(RLIMIT_FSIZE)
setrlimit(RLIMIT_FSIZE, (500_000, limits[1]))
try:
    run(store.plans.put_plan("p", b"2", [], big))
except StoreError:
    print(run(store.plans.plan("before")), run(store.plans.plan("p")), run(store.archive.original("reef:a")))
setrlimit(RLIMIT_FSIZE, limits)
run(store.plans.put_plan("p", b"2", [], big))
print(run(store.archive.missing(["reef:a", "reef:b"])))
"""
    assert python(code, folder).communicate()[0] == "b'1' None None\n[]\n"


@posix
def test_a_read_only_folder(folder):
    code = """
import tempfile, urllib.parse  # the other user may not be able to read the standard library
if os.geteuid() == 0:  # root may write anywhere
    os.seteuid(65534)
with tempfile.TemporaryDirectory() as folder:
    store = open_store(Settings(state_dir=folder))
    os.chmod(folder, 0o500)
    try:
        run(store.values.put("a", b"1"))
    except StoreError as error:
        print("Permission denied" in str(error))
    os.chmod(folder, 0o700)
    run(store.values.put("a", b"2"))
    print(run(store.values.get("a")))
"""
    assert python(code, folder).communicate()[0] == "True\nb'2'\n"


async def test_killed_processes_lose_nothing_that_they_had_stored(embedded, folder):
    code = """
for n in range(10**6):
    name = f"{sys.argv[2]}{n}"
    run(store.plans.put_plan(name, b"x", [name], [Archived(name, "result", "", name * 999)]))
    run(store.plans.bind("f", PlanBinding(n, name.encode(), 0, name)))
    print(name, flush=True)
"""
    writers, stored = [python(code, folder, name) for name in "abc"], set()
    for writer in writers:
        stored |= {writer.stdout.readline().strip() for _ in range(5)}
        writer.kill()
        stored |= set(writer.communicate()[0].split())
    claimed = {claim.plan for claim in await embedded.plans.bindings("f", 0, 10**6)}
    assert stored <= claimed
    for name in claimed:
        assert (await embedded.archive.original(name)).text == name * 999


async def test_redis_going_away_and_coming_back(tmp_path, opened):
    with RedisServer(tmp_path, password="hunter2") as server:
        store = opened(Settings(store=server.url))
        await assert_working(store)
        server.stop()
        await assert_broken(store, f"store at 127.0.0.1:{server.port}")
        server.start()
        assert await store.archive.original(CHAPTER.id) == CHAPTER
        server.stop()
        server.start()
        await asyncio.to_thread(server.process.poll)  # the event loop sees the old connection close
        await assert_working(store)  # a restart between two calls fails neither


@posix
async def test_a_silent_redis_is_waited_for_once(tmp_path, opened, monkeypatch):
    with RedisServer(tmp_path) as server:
        monkeypatch.setattr("reefline.store.redis.connection.TIMEOUT_S", 0.5)
        store = opened(Settings(store=server.url))
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreError, match="Timeout"):
            await store.plans.bindings("f", 0, 9)
        with pytest.raises(StoreError, match="does not answer"):
            await store.plans.bindings("f", 0, 9)
        server.process.send_signal(signal.SIGCONT)

        async def answers():
            with suppress(StoreError):
                return await store.plans.bindings("f", 0, 9) == []

        await until(answers)
        await assert_working(store)


async def test_a_full_redis_quotes_no_text_and_a_newer_one_is_refused(tmp_path, opened):
    with RedisServer(tmp_path) as server, pytest.importorskip("redis").from_url(server.url) as admin:
        store = opened(Settings(store=server.url))
        await assert_working(store)
        admin.config_set("maxmemory", 1)
        with pytest.raises(StoreError, match="maxmemory") as caught:
            await store.plans.put_plan("q", b"", [], [Archived("reef:1", "result", "private", "private")])
        assert "reef:1" not in str(caught.value)
        assert await store.plans.bindings("f", 0, 9) == [CLAIM]
        admin.config_set("maxmemory", 0)
        admin.set("{reefline}:format", 99)
        await assert_broken(opened(Settings(store=server.url)), "format 99.*upgrade Reefline")


async def test_no_error_shows_a_password(tmp_path, opened):
    secret = "hunter" + "2"
    with RedisServer(tmp_path, password="right") as server:
        with pytest.raises(StoreError, match="password") as wrong:
            await opened(Settings(store=server.url.replace("right", secret))).values.get("a")
        with pytest.raises(SettingsError, match="percent-encoded") as malformed:
            open_store(Settings(store=server.url.replace("right", secret + "/x")))
        with pytest.raises(SettingsError):
            open_store(Settings(store=server.url.replace("right", "1234#x")))
    for caught in (wrong, malformed):
        assert secret not in "".join(traceback.format_exception(caught.value))
