from concurrent.futures import ThreadPoolExecutor

from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from tests.rules.histories import Talk, prose


def test_threads_that_share_a_planner_with_a_small_cache_get_the_plans_that_each_would_alone():
    histories = []
    for seed in range(4):
        talk = Talk(f"Task {seed}")
        for step in range(24):
            talk.call("Read", prose(50, seed + step), file_path=f"src/part_{step}.py")
        histories += [talk.messages[:end] for end in (30, 40, 50)]

    def plan(planner, messages):
        planner.prepare(messages[:-2])
        return planner.relieve(messages, Budget(6000, 60_000), Options()).plan

    shared = Planner(cache_bytes=30_000)
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda messages: plan(shared, messages), histories * 2))
    assert together == [plan(Planner(), messages) for messages in histories] * 2
