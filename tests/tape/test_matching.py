"""A changed request misses. One that differs only in what varies by itself matches, and is reported."""

import json
import random
import tempfile

import pytest

from tests.tape.histories import PATHS, output, request

pytestmark = pytest.mark.usefixtures("answering")

CALLS = [("a", {"city": "Paris"}), ("b", {"city": "Oslo"})]
UUIDS = "0e1f2a3b-1111-4222-8333-444455556666", "ffffffff-1111-4222-8333-000000000000"
TMP = "/tmp/pytest-of-ann/pytest-3/test_it0", "/tmp/pytest-of-ci/pytest-12/popen-gw1/test_it2"


def both(make, text, old, new, **more):
    return [make(text.replace("@", value), **more) for value in (old, new)]


def user(text):
    return request(user=text)


def system(text):
    return request(system=text)


def held(*results):
    return request("responses", results=results, previous_response_id="resp_1")


@pytest.mark.parametrize("dialect", PATHS)
@pytest.mark.parametrize("strict", [False, True], ids=["default", "strict"])
async def test_results_must_answer_the_same_calls_under_any_ids_and_in_any_order(
    recording, replaying, send, dialect, strict
):
    def weather(*results, calls=CALLS):
        return request(dialect, calls=calls, results=results)

    async with recording() as server:
        for _ in range(2):
            await send(server, weather(("a", "hot"), ("b", "cold")))
    renamed = [("y", CALLS[0][1]), ("x", CALLS[1][1])]
    async with replaying(strict=strict) as server:
        for wrong in (
            weather(("b", "hot"), ("a", "cold")),
            weather(("a", "hot"), ("c", "cold")),
            weather(("a", "hot"), ("a", "cold")),
            weather(("a", "hot"), ("a", "cold"), calls=[("a", arguments) for _, arguments in CALLS]),
            weather(("a", "hot"), ("b", "cold"), calls=renamed),
            weather(("a", "hot")),
        ):
            assert (await send(server, wrong))[0] == 400
        assert (await send(server, weather(("b", "cold"), ("a", "hot"))))[0] == 200
        assert (await send(server, weather(("x", "cold"), ("y", "hot"), calls=renamed)))[0] == 200
    assert server.tape.notes() == []


@pytest.mark.parametrize("dialect", PATHS)
async def test_of_all_ways_to_hand_out_results_only_the_recorded_one_matches(recording, replaying, send, dialect):
    dice, texts = random.Random(dialect), list("pqrs")

    def handed_out(given):
        ids = [f"call_{number}" for number in dice.sample(range(200), len(texts))]
        results = dice.sample(list(zip(ids, given, strict=True)), len(texts))
        return request(dialect, calls=[(id, {"n": n}) for n, id in enumerate(ids)], results=results)

    async with recording() as server:
        for _ in range(12):
            await send(server, handed_out(texts))
    async with replaying() as server:
        for given in [texts, dice.sample(texts, 4), dice.sample(texts, 4)] * 3:
            assert (await send(server, handed_out(given)))[0] == (200 if given == texts else 400)


CHANGED = {
    "a date": both(user, "Book the flight for @", "2027-01-05", "1970-01-01"),
    "a date that a person calls today": both(user, "Today's date is @.", "2027-01-05", "1970-01-01"),
    "a date in the system prompt": both(system, "Offers end on @.", "2027-01-05", "1970-01-01"),
    "a date in a result": both(output, "Departs @T10:00:00Z", "2027-01-05", "2027-01-06"),
    "a time": both(user, "Wake me at @", "06:30:00", "18:30:00"),
    "an order": both(user, "Refund order @", *UUIDS),
    "an order in a result": both(output, '{"order": "@"}', *UUIDS),
    "a path": both(user, "Delete /tmp/@/cache.txt", "job", "other"),
    "a long path": both(user, "Delete /tmp/@/cache.txt", "job-20270105", "job-20270106"),
    "a file in the temporary folder": [user(f"Delete {TMP[0]}/a.txt"), user(f"Delete {TMP[1]}/b.txt")],
    "two folders become one": both(user, "Copy /tmp/tmpaaaa1111 to /tmp/tmp@", "bbbb2222", "aaaa1111"),
    "two folders change places": [
        user("From /tmp/tmpaaaa1111 to /tmp/tmpbbbb2222. Delete /tmp/tmpaaaa1111."),
        user("From /tmp/tmpcccc3333 to /tmp/tmpdddd4444. Delete /tmp/tmpdddd4444."),
    ],
    "a duration that a person wrote": both(user, "It must be finished in @", "0.5s", "50.5s"),
    "a duration that is data": both(output, "The timer rings in @ seconds", "30", "90"),
    "a count beside a timing": both(output, "@", "3 passed in 0.21s", "2 passed in 0.25s"),
    "a document's chunk": both(output, '{"chunk_id":"@","text":"x"}', "abc123", "def456"),
    "a platform that a person named": both(system, "Platform: @", "iOS", "Android"),
    "an id among arguments": [request("anthropic", calls=[("a", {"id": id})], results=[("a", "")]) for id in "xy"],
    "a stored prompt": [request("responses", prompt={"id": id}) for id in ("pmpt_1", "pmpt_2")],
    "a stored item": [request("responses", input=[{"type": "item_reference", "id": id}]) for id in ("rs_1", "rs_2")],
    "results for calls that the provider holds": [held(("a", "hot"), ("b", "cold")), held(("b", "hot"), ("a", "cold"))],
    "a signature": [
        request("gemini", contents=[{"role": "model", "parts": [{"text": "Hi", **signed}]}])
        for signed in ({"thoughtSignature": "abc"}, {})
    ],
}


@pytest.mark.parametrize(("then", "now"), CHANGED.values(), ids=CHANGED)
async def test_what_someone_wrote_must_match(recording, replaying, send, then, now):
    async with recording() as server:
        await send(server, then)
    async with replaying() as server:
        status, said = await send(server, now)
        assert status == 400 and b"first difference" in said
        assert (await send(server, then))[0] == 200


VOLATILE = [
    (system, "Today's date is @.", "2027-01-02", "2028-11-30"),
    (system, "  Today's date: @\n", "Mon Jan 04 2027", "Tue Feb 02 2027"),
    (system, "Current date and time: @", "2027-01-02 10:00:01", "2027-03-02 9:12:44"),
    (system, " - OS Version: @\n", "Linux 6.1", "Darwin 25.0"),
    (system, " - Primary working directory: @\nSee @/docs.", "/home/ann/shop", "/builds/shop"),
    (user, "<environment_context>\n<current_date>@</current_date></environment_context>", "2027-01-02", "2027-01-09"),
    (
        user,
        "<session_context>Today's date is @ (so).</session_context>",
        "Monday, January 4, 2027",
        "Friday, May 7, 2027",
    ),
    (user, "Read @/a.py", *TMP),
    (user, "Read @/a.py", "/tmp/tmpab12cd_x", "/var/folders/zz/abc_123/T/tmpqq99zz11"),
    (user, "Read @\\a.py", r"C:\Temp\pytest-of-ann\pytest-0\test_it0", r"C:\Temp\pytest-of-ann\pytest-7\test_it0"),
    (output, "=== 1 failed, 3 passed in @ ===", "0.21s", "12.5s"),
    (user, "<returncode>0</returncode>\n<output>\n3 passed in @\n</output>", "0.21s", "0.35s"),
    (output, "Ran 4 tests in @", "0.002s", "0.013s"),
    (output, "ok  \tshop/cart\t@", "0.012s", "0.4s"),
    (output, "real\t@", "0m0.003s", "0m1.100s"),
    (output, '{"rows": 3, "duration_ms": @}', "17", "4"),
    (output, "-rw-r--r-- 1 ann ann 12 @ a.py", "Jan  4 16:05", "Feb 11 09:30"),
    (output, "Chunk ID: @\nWall time: 0.1 seconds", "8a0ff1", "69b63e"),
    (output, "Output: PASS\nProcess Group PGID: @", "28599", "311"),
    (output, "agentId: @ (to go on, send to '@')", "a1b2c3d4e", "f9e8d7c6b"),
]


@pytest.mark.parametrize(("make", "text", "old", "new"), VOLATILE, ids=[case[1] for case in VOLATILE])
async def test_what_varies_by_itself_matches_and_is_reported_unless_strict(
    recording, replaying, send, make, text, old, new
):
    then, now = both(make, text, old, new)
    async with recording() as server:
        await send(server, then)
    async with replaying(strict=True) as server:
        assert (await send(server, now))[0] == 400
    async with replaying() as server:
        assert (await send(server, make(text.replace("@", new) + " And more.")))[0] == 400
        assert (await send(server, now))[0] == 200
    summary = server.tape.summary()
    assert "1 matched loosely" in summary and json.dumps(old) in summary and json.dumps(new) in summary


@pytest.mark.parametrize("dialect", PATHS)
async def test_each_dialects_places_are_known(recording, replaying, send, dialect):
    def run(day, seconds, folder):
        calls, results = [("a", {"path": f"{folder}/a.py"})], [("a", f"1 passed in {seconds}s")]
        return request(dialect, f"Test {folder}.", f"Today is 2027-01-{day}.", calls, results)

    async with recording() as server:
        await send(server, run(11, 0.5, TMP[0]))
    async with replaying() as server:
        assert (await send(server, run(12, 0.7, TMP[1])))[0] == 200
    assert len(server.tape.notes()) == 3


async def test_a_prefixed_folder_is_temporary_only_if_this_run_made_it(recording, replaying, send):
    with tempfile.TemporaryDirectory(prefix="job-") as old, tempfile.TemporaryDirectory(prefix="job-") as new:
        async with recording() as server:
            await send(server, user(f"Read {old}/a.py"))
        async with replaying() as server:
            assert (await send(server, user(f"Read {new[:-8]}zzzzzzzz/a.py")))[0] == 400
            assert (await send(server, user(f"Read {new}/a.py")))[0] == 200


async def test_strict_replay_loosens_what_the_user_lists_and_a_sessions_ids(recording, replaying, send):
    def run(build, seed=1, session=UUIDS[0], **more):
        return request(user=f"Ship build {build}.", seed=seed, prompt_cache_key=session, **more)

    async with recording() as server:
        await send(server, run(17))
    async with replaying(strict=True, match_ignore=(r"build (\d+)",), match_ignore_fields=("seed",)) as server:
        assert (await send(server, run(17, metadata={"run": 2})))[0] == 400
        assert (await send(server, run(42, 2, UUIDS[1])))[0] == 200
    assert ['"build 42"' in note for note in server.tape.notes()] == [False, True]
    async with replaying() as server:
        assert (await send(server, run(17, metadata={"run": 2})))[0] == 200
    assert "metadata" in server.tape.notes()[0]


async def test_a_miss_names_the_real_difference_and_not_a_volatile_one_before_it(recording, replaying, send):
    async with recording() as server:
        await send(server, system("Today is 2027-01-02. " + "Be kind. " * 30 + "Use metres."))
    async with replaying() as server:
        said = (await send(server, system("Today is 2027-01-03. " + "Be kind. " * 30 + "Use feet.")))[1]
    assert b"metres" in said and b"feet" in said


async def test_what_reefline_answers_to_a_recall_may_change_with_its_version(recording, replaying, send):
    def recalled(text, id="reef:" + "a" * 16):
        return request(calls=[("a", {"command": f"reefline recall {id}"})], results=[("a", text)])

    async with recording() as server:
        await send(server, recalled("The old words."))
    async with replaying() as server:
        assert (await send(server, recalled("The old words.", "reef:" + "b" * 16)))[0] == 400
        assert (await send(server, recalled("The new words.")))[0] == 200
    assert "(recall)" in server.tape.notes()[0]
