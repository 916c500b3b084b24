import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nlrelu_tf.analysis import statistics


def table(scores, statuses=None, examples=1000):
    rows = [
        {
            "variant": name,
            "seed": seed,
            "status": (statuses or {}).get((name, seed), "ok"),
            "test_accuracy": score,
            "val_accuracy": score,
        }
        for name, values in scores.items()
        for seed, score in enumerate(values)
    ]
    return pd.DataFrame(rows).assign(test_examples=examples, val_examples=examples)


def verdict(*arguments):
    return statistics.verdicts(table(*arguments), [("b", "a")]).iloc[0]


def test_matches_scipys_paired_test():
    a, b = [0.80, 0.85, 0.90, 0.82], [0.83, 0.87, 0.94, 0.84]
    row, expected = verdict({"a": a, "b": b}), stats.ttest_rel(b, a)
    assert (row.p_value, row.ci_low, row.ci_high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert (row.verdict, verdict({"a": b, "b": a}).verdict) == ("better", "worse")


@pytest.mark.parametrize(("seeds", "noise", "failure_rate"), [(3, 0.001, 0), (5, 0.01, 0), (10, 0.01, 0.2)])
def test_with_no_true_difference_at_most_5_percent_of_studies_give_a_verdict(seeds, noise, failure_rate):
    generator, studies, wrong = np.random.default_rng(0), 400, 0
    for _ in range(studies):
        scores = (
            np.round((0.9 + generator.normal(0, noise, seeds) + generator.normal(0, noise, (4, seeds))) * 360) / 360
        )
        scores[generator.random(scores.shape) < failure_rate] = 0.1
        verdicts = statistics.verdicts(
            table(dict(zip("abcd", scores, strict=True)), examples=360), [(x, "a") for x in "bcd"]
        )
        wrong += (verdicts["verdict"] != "inconclusive").any()
    assert wrong <= stats.binom.ppf(0.99, studies, 0.05)


def test_ties_give_no_false_certainty():
    assert (verdict({"a": [0.9] * 5, "b": [0.9] * 5})[["verdict", "p_value"]] == ["inconclusive", 1]).all()
    assert verdict({"a": [0.9] * 3, "b": [0.901] * 3}).verdict == "inconclusive"
    assert verdict({"a": [0.9] * 3, "b": [0.95] * 3}).verdict == "better"


def test_errors_are_not_scored_and_failures_are_counted():
    row = verdict({"a": [0.9] * 3, "b": [0.1, 0.9, np.nan]}, {("b", 0): "diverged", ("b", 2): "error"})
    assert (row.verdict, row.seeds, row.failed, row.difference) == ("no verdict", 2, 1, pytest.approx(-0.4))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_lies_between_no_correction_and_bonferroni(p):
    adjusted = statistics.holm([*p, np.nan])[:-1]
    assert (adjusted >= p).all()
    assert adjusted.min() == pytest.approx(min(1, min(p) * len(p)))
    assert (np.diff(adjusted[np.argsort(p)]) >= 0).all()


def test_holm_by_hand():
    np.testing.assert_allclose(statistics.holm([0.04, 0.01, 0.03]), [0.06, 0.03, 0.06])


def test_choice_and_what_cannot_be_told_from_it():
    runs = table({1: [0.50, 0.51, 0.52], 2: [0.90, 0.93, 0.91], 3: [0.92, 0.91, 0.93]})
    assert statistics.choose(runs, "variant") == statistics.Choice(3, (2, 3))


def test_a_candidate_that_diverged_never_wins():
    runs = table({1: [0.3] * 3, 2: [0.99, 0.99, 0.1]}, {(2, 2): "diverged"})
    assert statistics.choose(runs, "variant").best == 1
    assert statistics.choose(runs.assign(status="diverged"), "variant") is None


def test_folds_are_averaged_within_a_seed():
    runs = pd.concat([table({"a": [0.1, 0.5]}), table({"a": [0.3, 0.7]})])
    row = statistics.summarize(runs, ["variant"], ["val_accuracy"]).iloc[0]
    assert (row.seeds, row.val_accuracy_mean, row.val_accuracy_std) == pytest.approx(
        (2, 0.4, np.std([0.2, 0.6], ddof=1))
    )
