"""Which proxies are running on a state folder, and what `status` says of them."""

import json
import socket

import pytest

from reefline.errors import ReeflineError
from reefline.server.instances import Instance, announced, running
from reefline.server.sockets import bound
from reefline.testing.standin import Agent, coding_session


@pytest.fixture
def out_of_reach():
    """A loopback address that refuses connections, as a proxy's does from another network namespace."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


async def test_a_live_proxy_that_cannot_be_reached_stays_registered(out_of_reach, command, tmp_path):
    instance = Instance(1, out_of_reach, "token")
    with announced(tmp_path / "state", instance):
        assert "does not answer from here" in (await command("status"))[1]
        assert json.loads((await command("status", "--json"))[1])["unreachable"] == [{"pid": 1, "url": out_of_reach}]
        assert running(tmp_path / "state") == [instance]
    assert running(tmp_path / "state") == []


def test_containers_with_the_same_address_and_process_id_are_both_listed(out_of_reach, tmp_path):
    with announced(tmp_path, Instance(1, out_of_reach, "a")), announced(tmp_path, Instance(1, out_of_reach, "b")):
        assert sorted(instance.token for instance in running(tmp_path)) == ["a", "b"]


async def test_a_killed_proxy_is_cleared_away_even_if_another_program_has_its_port(serve, tmp_path):
    served = await serve()
    port = int(served.url.rpartition(":")[2])
    await served.kill()
    with bound("127.0.0.1", port):
        assert running(tmp_path / "state") == list((tmp_path / "state" / "running").iterdir()) == []


def test_every_address_of_a_name_gets_the_same_port_and_a_taken_one_is_named():
    with bound("localhost", 0) as sockets:
        [port] = {each.getsockname()[1] for each in sockets}
        with pytest.raises(ReeflineError, match=rf"cannot listen on localhost port {port}: Address already in use$"):
            bound("localhost", port).__enter__()


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "sooner if the client would compact"), ({"trigger": 0.5}, "50% of the"), ({"trigger": 9000}, "9,000 tokens")],
)
async def test_the_banner_and_status_say_where_relief_starts(serve, command, settings, words):
    served = await serve(**settings)
    assert words in (await command("status"))[1] and words in served.output


async def test_status_lists_what_was_learned_with_no_proxy_running(serve, provider, command):
    provider.window, served = 9000, await serve(window=50_000)
    assert not (await Agent("chat", coding_session(60), served.url).play(every=60))[-1].error
    await served.stop()
    output = (await command("status"))[1]
    assert "No proxy is running" in output and "a window of 9,000 tokens" in output and "reefline forget" in output
    assert [lesson["limit"] for lesson in json.loads((await command("status", "--json"))[1])["lessons"]] == [9000]
    await command("forget")
    assert "Learned" not in (await command("status"))[1]
