"""What is believed of a provider's usage, over generated conversations."""

from hypothesis import given
from hypothesis import strategies as st

from reefline.sizing.pressure import Calibration, Count, Figure, TokenEstimator

GROWTH = st.lists(st.integers(300, 5000), min_size=6, max_size=20)


def counts(growth):
    total = 5000
    for more in growth:
        yield Count("o200k", total := total + more, total * 4)


def errors(estimator, figures, conversation="a"):
    calibration = Calibration()
    for count, truth, reported in figures:
        yield estimator.scale("m", calibration.anchor, count).tokens(count) / truth
        calibration = estimator.weigh("m", conversation, calibration, Figure(count, reported)).calibration


@given(GROWTH, st.floats(0.5, 20))
def test_any_steady_ratio_is_learned(growth, ratio):
    figures = [(count, count.local * ratio, round(count.local * ratio)) for count in counts(growth)]
    assert all(0.97 < error < 1.03 for error in list(errors(TokenEstimator(), figures))[3:])


@given(GROWTH, st.integers(1, 4), st.sampled_from([0.01, 0.2, 0.6, 4.0, 50.0]))
def test_one_odd_figure_never_inflates_the_count(growth, place, factor):
    figures = [(c, c.local, round(c.local * (factor if n == place else 1))) for n, c in enumerate(counts(growth))]
    assert max(errors(TokenEstimator(), figures)) < 1.1


@given(GROWTH, st.floats(1.5, 3.5))
def test_one_conversations_ratio_does_not_raise_anothers(growth, ratio):
    estimator = TokenEstimator()
    list(errors(estimator, [(count, 1, round(count.local * ratio)) for count in counts(growth)]))
    assert estimator.scale("m", None, Count("o200k", 1000, 4000)).ratio == 1
