from hypothesis import given
from hypothesis import strategies as st

from reefline.store.baseline import Baseline

K = 1000


def test_a_client_that_compacts_goes_on_from_a_fifth_of_its_limit():
    client = Baseline(160 * K, 190 * K)
    histories = [160 * K, 161 * K, 288 * K, 289 * K]
    assert [client.size(history) for history in histories] == [160 * K, 33 * K, 160 * K, 33 * K]
    assert [client.compactions(history) for history in histories] == [0, 1, 1, 2]
    assert not client.refuses(900 * K)


def test_a_compaction_cannot_remove_the_system_text_and_tools():
    assert Baseline(40 * K, None, fixed=20 * K).size(41 * K) == 24 * K


def test_otherwise_the_window_is_the_limit():
    for client in (Baseline(None, 30 * K), Baseline(160 * K, 30 * K)):
        assert (client.size(90 * K), client.compactions(900 * K)) == (30 * K, 0)
        assert [client.refuses(history) for history in (30 * K, 30 * K + 1)] == [False, True]
    assert (Baseline(None, None).size(900 * K), Baseline(None, None).refuses(900 * K)) == (900 * K, False)


@given(st.integers(1, 10**6), st.integers(0, 10**6), st.integers(1, 10**8))
def test_a_compacting_client_never_sends_more_than_its_limit_or_its_history(limit, fixed, history):
    assert 0 < Baseline(limit, None, fixed).size(history) <= min(limit, history)
