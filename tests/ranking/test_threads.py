import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

from reefline_rules.plan import Budget, Options
from reefline_rules.planner import Planner
from tests.rules.histories import Talk, prose, unseen


def test_conversations_that_take_turns_each_go_on_from_their_own_steps_and_none_is_kept_alive():
    planner, talks = Planner(), [Talk("One"), Talk("Two")]
    for talk in talks:
        talk.go_on(5)
    before = [planner.transcript(talk.messages).steps[2] for talk in talks]
    for talk in talks:
        talk.go_on(1)
    assert [planner.transcript(talk.messages).steps[2] for talk in talks] == before
    message = weakref.ref(talks.pop(0).messages[2])
    gc.collect()
    assert message() is None


def test_threads_that_share_a_planner_get_the_plans_that_each_would_alone():
    histories = []
    for seed in range(4):
        talk = Talk(f"Task {seed}")
        for step in range(24):
            talk.call("Read", prose(50, seed + step), file_path=f"src/part_{step}.py")
        histories += [talk.messages[:end] for end in (30, 40, 50)]

    def plan(planner, messages):
        planner.prepare(reversed(messages[:-2]), 100_000)
        return planner.relieve(messages, Budget(2000, 60_000), Options()).plan

    shared = Planner()
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda messages: plan(shared, messages), histories * 2))
    assert together == [plan(Planner(), unseen(messages)) for messages in histories] * 2
