"""A reply that quotes a volatile value gives the client its own."""

import json

import pytest

from tests.tape.histories import request
from tests.tape.streams import EVENTS, joined, streamed

OLD, NEW = "/tmp/pytest-of-ann/pytest-3/test_it1", "/tmp/pytest-of-ci/pytest-12/popen-gw1/test_it0"


@pytest.mark.parametrize("form", EVENTS)
async def test_a_folder_is_mapped_wherever_a_stream_cuts_it(recording, replaying, answering, send, form):
    said = json.dumps({"from": f"{OLD}/a.py", "to": f"here\n{OLD}", "not": f"{OLD}0"})
    answering(*streamed(form, said))
    async with recording() as server:
        await send(server, request(user=f"Tidy {OLD}."))
    async with replaying() as server:
        _, body = await send(server, request(user=f"Tidy {NEW}."))
    assert json.loads(joined(form, body)) == {"from": f"{NEW}/a.py", "to": f"here\n{NEW}", "not": f"{OLD}0"}


async def test_a_mapped_date_may_come_back_but_a_persons_date_is_not_mapped(recording, replaying, answering, send):
    def turns(today):
        system = f"Today's date is {today}."
        yield request(system=system, user="Book one for today.")
        yield request(system=system, user="Book one for today.", calls=[("a", {"day": today})], results=[("a", today)])
        yield request(user=f"Check this: Booked for {today}.")
        yield request(system=system, user="Book one for 2027-01-04.")

    answering(b'{"text": "Booked for 2027-01-04.", "price": 1.50}')
    async with recording() as server:
        for each in turns("2027-01-04"):
            await send(server, each)
    async with replaying() as server:
        said = [(await send(server, each))[1] for each in turns("2027-06-30")]
    assert said[:3] == [b'{"text":"Booked for 2027-06-30.","price":1.50}'] * 3
    assert said[3] == b'{"text": "Booked for 2027-01-04.", "price": 1.50}'


async def test_a_folder_is_mapped_where_the_provider_holds_the_history(recording, replaying, answering, send):
    answering(json.dumps({"text": OLD}).encode())
    later = request("responses", previous_response_id="resp_1")
    async with recording() as server:
        for each in request("responses", f"Tidy {OLD}."), later:
            await send(server, each)
    async with replaying() as server:
        for each in request("responses", f"Tidy {NEW}."), later:
            assert json.loads((await send(server, each))[1]) == {"text": NEW}


async def test_what_the_user_lists_is_mapped_as_text_and_as_a_number(recording, replaying, answering, send):
    def reply(order):
        return {"content": [{"text": f"Order {order}"}, {"input": {"order": order}}], "usage": {"tokens": 1234}}

    answering(json.dumps(reply(1234)).encode())
    async with recording() as server:
        await send(server, request(user="Refund #1234"))
    async with replaying(match_ignore=(r"(?<=#)\d+",)) as server:
        assert json.loads((await send(server, request(user="Refund #98765")))[1]) == reply(98765)
