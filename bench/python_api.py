"""`reefline.Proxy` inside a sync program: how long it takes to start and stop, and what it adds to a request."""

import statistics
import time
from http.client import HTTPConnection

import reefline
from bench.rig import SETTLE_S, Rig, percentile, show
from reefline.testing.standin import Agent, coding_session

# A name, the window, and the turns of one conversation that are sent.
CASES = (
    ("small", 1_000_000, [0] * 300),
    ("large, growing", 1_000_000, range(700, 1000)),
    ("large, relieved again and again", 64_000, range(700, 1000)),
)


def request_ms(connection: HTTPConnection, agent: Agent, body: bytes) -> float:
    began = time.perf_counter()
    connection.request("POST", agent.path, body, agent.headers)
    reply = connection.getresponse()
    reply.read()
    assert reply.status == 200
    return (time.perf_counter() - began) * 1000


def main() -> None:
    added: list[list[object]] = [["", "KB", "median", "mean", "p99"]]
    lives: list[list[object]] = [["", "start", "stop"]]
    with Rig() as rig:
        for seed, (name, window, turns) in enumerate(CASES):
            agent, began = Agent("chat", coding_session(1000, seed), stream=False), time.perf_counter()
            with reefline.Proxy(upstream=rig.direct.url, window=window, state_dir=rig.state, judge="off") as proxy:
                start_ms = (time.perf_counter() - began) * 1000
                time.sleep(SETTLE_S)
                through, direct = (HTTPConnection(url.removeprefix("http://")) for url in (proxy.url, rig.direct.url))
                request_ms(through, agent, agent.body(turns[0]))
                bodies = map(agent.body, turns[1:])
                times = [request_ms(through, agent, body) - request_ms(direct, agent, body) for body in bodies]
                began = time.perf_counter()
            lives.append([name if seed else f"{name}, with the import", start_ms, (time.perf_counter() - began) * 1000])
            figures = statistics.median(times), statistics.mean(times), percentile(times, 99)
            added.append([name, len(agent.body(turns[-1])) // 1000, *figures])
    show("Milliseconds added to a request", added)
    show("Milliseconds to start and to stop", lives)


if __name__ == "__main__":
    main()
