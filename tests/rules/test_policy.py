import pytest
from hypothesis import given
from hypothesis import strategies as st

from reefline_rules.policy import Action, Limits, Measurements, Pace, Size, decide, largest_useful, limits

ROOM = Limits(usable=1000, trigger=600, target=400, source="window")
BEFORE_CLIENT = Limits(usable=5000, trigger=850, target=400, source="client", compacts_at=1000)


@pytest.mark.parametrize(
    ("size", "given_too", "action", "reason"),
    [
        (600, {}, "forward", ""),
        (9999, {"limits": Limits()}, "forward", "unknown-window"),
        (400, {"cache_expired": True}, "forward", ""),
        (601, {}, "relieve", "trigger"),
        (401, {"cache_expired": True}, "relieve", "idle"),
        (Size(10, "images", 1), {"limits": Limits()}, "relieve", "images"),
        (700, {"declined_at": 690}, "decline", "declined-lately"),
        (700, {"declined_at": 650}, "relieve", "trigger"),
        (700, {"sent_before": True}, "decline", "sent-before"),
        (1001, {"sent_before": True, "declined_at": 1000}, "relieve", "trigger"),
        (700, {"proposal": Size(400)}, "relieve", "trigger"),
        (700, {"proposal": Size(700)}, "decline", "nothing-to-cut"),
        (700, {"proposal": Size(560)}, "decline", "saves-too-little: 20%"),
        (990, {"proposal": Size(650)}, "decline", "stays-over-trigger"),
        (500, {"proposal": Size(480), "cache_expired": True}, "relieve", "idle"),
        (1100, {"proposal": Size(1090)}, "relieve", "trigger"),
        (1100, {"ceiling": 1000}, "relieve", "trigger"),
        (1100, {"proposal": Size(1090), "ceiling": 1000}, "refuse", "over-window"),
        (1100, {"proposal": Size(1100), "ceiling": 1000}, "refuse", "over-window"),
        (Size(10, "bytes", 50), {"proposal": Size(12)}, "relieve", "bytes"),
        (Size(10, "bytes", 50), {"proposal": Size(9, "bytes", 50)}, "decline", "nothing-to-cut"),
        (100, {"refused": True}, "relieve", "overflow"),
        (100, {"refused": True, "proposal": Size(99)}, "relieve", "overflow"),
        (100, {"refused": True, "proposal": Size(100)}, "refuse", "provider-refused"),
        (900, {"limits": BEFORE_CLIENT, "proposal": Size(800)}, "decline", "saves-too-little: 11%"),
        (950, {"limits": BEFORE_CLIENT, "proposal": Size(860)}, "relieve", "trigger"),
    ],
)
def test_the_decision(size, given_too, action, reason):
    size = size if isinstance(size, Size) else Size(size)
    assert decide(Measurements(**{"limits": ROOM, "size": size} | given_too)) == (action, reason)


@given(st.sampled_from([ROOM, BEFORE_CLIENT]), st.integers(401, 1200), st.booleans(), st.booleans())
def test_a_plan_is_declined_just_above_the_largest_useful_size_and_not_below(room, tokens, expired, refused):
    def action(proposal):
        return decide(Measurements(room, Size(tokens), None, expired, refused=refused, proposal=Size(proposal))).action

    most = largest_useful(Measurements(room, Size(tokens), None, expired, refused=refused))
    if most is None:
        assert action(tokens - 1) != Action.DECLINE
    else:
        assert (action(most - 1), action(most + 1)) == (Action.RELIEVE, Action.DECLINE)


@pytest.mark.parametrize(
    ("usable", "given_too", "trigger", "source"),
    [
        (None, {}, None, ""),
        (None, {"trigger": 0.5}, None, ""),
        (None, {"trigger": 9000}, 9000, "setting"),
        (None, {"compacts_at": 10_000}, 8500, "client"),
        (1_000_000, {"compacts_at": 10_000}, 8500, "client"),
        (1_000_000, {"compacts_at": 10_000, "trigger": 0.5}, 500_000, "setting"),
    ],
)
def test_what_sets_the_trigger(usable, given_too, trigger, source):
    found = limits(usable, "context", **given_too)
    assert (found.trigger, found.source) == (trigger, source)


def test_a_trigger_that_cannot_hold_gives_way_to_the_default():
    assert limits(8000, "cost", trigger=9000) == limits(8000, "cost")


def test_cost_relieves_sooner_where_steps_are_small_unless_the_user_has_chosen():
    small, usual, large = (Pace(opening=2000, step=step) for step in (50, 1500, 20_000))
    triggers = [limits(60_000, "cost", pace=pace).trigger for pace in (small, usual, large)]
    assert 36_000 == triggers[0] < triggers[1] < triggers[2] == 54_000
    assert limits(60_000, "context", pace=small).trigger == 54_000
    assert limits(60_000, "cost", trigger=0.8, pace=small).trigger == 48_000
    assert limits(60_000, "cost", target=0.7, pace=small)[1:3] == (54_000, 42_000)


def test_cost_cuts_deeper_than_context_unless_a_target_is_set():
    assert 0 < limits(64_000, "cost").room < limits(64_000, "context").room
    assert not limits(64_000, "cost", target=0.5).room
    assert limits(64_000, "cost", target=0.5).target == limits(64_000, "context", target=0.5).target == 32_000


@given(st.integers(0, 2000), st.integers(0, 2000), st.booleans(), st.integers(0, 2000))
def test_only_what_is_over_a_limit_is_touched_and_only_what_cannot_fit_is_refused(before, after, repeat, declined_at):
    measured = Measurements(ROOM, Size(before), 1000, False, repeat, declined_at, proposal=Size(after))
    action = decide(measured).action
    assert (action is Action.FORWARD) == (before <= 600)
    assert (action is Action.REFUSE) == (min(before, after) > 1000)
    assert action is not Action.RELIEVE or after < before
