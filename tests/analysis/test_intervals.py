import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nlrelu_tf.analysis.intervals import paired
from nlrelu_tf.analysis.sequential import looks
from nlrelu_tf.analysis.verdicts import Verdict, default_margin, holm
from nlrelu_tf.tasks.scale import Scale


def drawn(mean, seed, example, noise, seeds=5, examples=400, draw=0):
    """A difference with exactly this mean, and these deviations of its seeds, its examples and its cells."""
    generator = np.random.default_rng(draw)
    cells = generator.normal(0, seed, (seeds, 1)) + generator.normal(0, example, examples)
    cells += generator.normal(0, noise, cells.shape)
    cells += mean - cells.mean()
    return paired(cells.mean(1), cells)


def test_without_examples_it_is_scipys_paired_test():
    a, b = np.array([0.80, 0.85, 0.90, 0.82]), np.array([0.83, 0.87, 0.94, 0.84])
    difference, expected = paired(b - a), stats.ttest_rel(b, a)
    assert (difference.p_value(), *difference.interval()) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


def test_with_identical_seeds_it_is_the_t_test_over_examples():
    row = np.random.default_rng(0).normal(0.02, 1, 10_000)
    expected = stats.ttest_1samp(row, 0).confidence_interval()
    np.testing.assert_allclose(paired([row.mean()] * 3, [row] * 3).interval(), expected, atol=1e-4)


def test_the_parts_of_the_variance_are_recovered():
    difference = drawn(0, seed=0.1, example=0.5, noise=2, seeds=400, examples=1000)
    parts = (difference.seed_variance, difference.noise_variance, difference.example_variance)
    assert parts == pytest.approx((0.1**2 + 2**2 / 1000, 2**2 / 1000, 0.5**2 / 1000), rel=0.15)


def test_memory_does_not_grow_with_the_seeds():
    generator = np.random.default_rng(0)
    tracemalloc.start()
    paired(np.zeros(40), (generator.random(100_000) for _ in range(40)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 800_000


@pytest.mark.parametrize(("examples", "word"), [(200, "inconclusive"), (1000, "equivalent")])
def test_agreeing_on_every_example_proves_only_as_much_as_there_are_examples(examples, word):
    assert Verdict(paired(np.zeros(9), np.zeros((9, examples)), 1 / examples), margin=0.01).word == word


def test_seeds_that_each_gain_one_example_give_no_false_certainty():
    assert Verdict(paired([0.001] * 3, resolution=0.001)).word == "inconclusive"
    assert Verdict(paired([0.001] * 40, [np.eye(1000)[0]] * 40, 0.001)).word == "inconclusive"
    assert Verdict(paired([0.05] * 3, resolution=0.001)).word == "better"


@pytest.mark.parametrize(
    ("mean", "higher_is_better", "word"),
    [(0.05, True, "better"), (0.05, False, "worse"), (-0.05, False, "better"), (0.005, True, "equivalent")],
)
def test_words(mean, higher_is_better, word):
    assert Verdict(drawn(mean, 0.001, 0.01, 0.01), higher_is_better, margin=0.01).word == word


def test_two_seeds_give_no_verdict():
    assert Verdict(drawn(1, 0.001, 0.01, 0.01, seeds=2)).word == "no verdict"


@given(st.floats(-0.1, 0.1), st.integers(1, 6), st.integers(1, 4), st.integers(0, 99))
def test_the_p_value_agrees_with_the_interval(mean, comparisons, count, draw):
    verdict = Verdict(drawn(mean, 0.01, 0.2, 0.2, draw=draw), comparisons=comparisons, looks=count)
    assert (verdict.word != "inconclusive") == (verdict.p_value < 0.05 / comparisons)


def test_four_in_five_studies_with_the_seeds_asked_for_are_settled():
    first = Verdict(drawn(0.02, 0.05, 0.05, 0.1, seeds=12))
    assert (first.word, first.is_beyond_seeds) == ("inconclusive", False)
    deviation, generator = math.sqrt(first.difference.seed_variance), np.random.default_rng(1)
    means = generator.normal(0.02, deviation / math.sqrt(first.seeds_needed), 100)
    later = [drawn(mean, deviation, 0.05, 0.1, first.seeds_needed, draw=draw) for draw, mean in enumerate(means)]
    assert 68 < sum(Verdict(each).word == "better" for each in later) < 92


def test_when_the_examples_are_the_limit_it_asks_for_those():
    verdict = Verdict(drawn(0.002, 0.0001, 0.3, 0.01), margin=0.01)
    assert (verdict.word, verdict.seeds_needed, verdict.is_beyond_seeds) == ("inconclusive", math.inf, True)
    fewer, more = (round(400 * verdict.examples_factor * share) for share in (0.7, 1.3))
    words = [Verdict(drawn(0.002, 0.0001, 0.3, 0.01, examples=count), margin=0.01).word for count in (fewer, more)]
    assert words == ["inconclusive", "equivalent"]


def test_a_difference_that_seeds_could_still_move_is_not_beyond_them():
    verdict = Verdict(drawn(0.002, 0.1, 0.3, 0.01), margin=0.01)
    assert (verdict.seeds_needed, verdict.is_beyond_seeds) == (math.inf, False)


@pytest.mark.parametrize(
    ("metric", "level", "margin"),
    [
        ("accuracy", 0.8, 0.01),
        ("accuracy", 0.992, 0.002),
        ("auc", 1, 0.001),
        ("r2", -3, 0.01),
        ("rmse", 55, 1),
        ("loss", -0.3, 0.006),
    ],
)
def test_default_margins(metric, level, margin):
    assert default_margin(Scale.of(metric), level) == margin


@given(st.integers(1, 10_000))
def test_looks_rise_to_the_most_seeds(most):
    counts = looks(most)
    assert (counts == sorted(set(counts)), counts[-1], counts[0] >= min(most, 5)) == (True, most, True)
    assert len(counts) <= 1 + math.log2(most)


def test_holm_by_hand():
    np.testing.assert_allclose(holm([0.04, np.nan, 0.01, 0.03]), [0.06, np.nan, 0.03, 0.06])
