"""Verdicts in studies with a known truth. Each bound is 5% plus the sampling error of so many studies."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from nlrelu_tf.analysis.intervals import paired
from nlrelu_tf.analysis.verdicts import Verdict

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "experiments/interval_error_rates.py"))
ERRORS = ["false difference", "false equivalent", "misses"]
METRICS = ["accuracy", "auc", "rmse"]


def allowed(studies):
    return stats.binom.ppf(0.995, studies, 0.05) / studies


def simulate(metric, world, *arguments):
    return SCRIPT["simulate"](metric, SCRIPT["WORLDS"][world], *arguments)


@pytest.mark.parametrize("metric", METRICS)
def test_many_seeds_and_repeated_looks_on_few_examples(metric):
    assert simulate(metric, "both", 200, 100)[ERRORS].max(axis=None) <= allowed(100)


@pytest.mark.parametrize("metric", METRICS)
def test_three_seeds_on_many_examples(metric):
    shares = simulate(metric, "examples", 10_000, 40, (3,))
    assert shares[ERRORS].max(axis=None) <= allowed(40)
    assert shares[["finds difference", "finds equivalent"]].min(axis=None) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "examples", "studies"), [("seeds", 200, 200), ("both", 1000, 200), ("examples", 10_000, 50)]
)
@pytest.mark.parametrize("metric", METRICS)
def test_from_3_to_40_seeds_and_200_to_10_000_examples(metric, world, examples, studies):
    assert simulate(metric, world, examples, studies)[ERRORS].max(axis=None) <= allowed(studies)


@pytest.mark.parametrize("example_deviation", [0, 3, 10])
def test_comparisons_and_looks_hold_together(example_deviation):
    generator, studies, wrong = np.random.default_rng(0), 300, 0
    for _ in range(studies):
        baseline, *rivals = generator.normal(0, 1, (4, 20, 1)) + generator.normal(0, example_deviation, (4, 1, 100))
        seen = [(rival - baseline)[:seeds] for rival in rivals for seeds in (5, 10, 20)]
        wrong += any(
            Verdict(paired(each.mean(1), each), comparisons=3, looks=3).word != "inconclusive" for each in seen
        )
    assert 0 < wrong / studies <= allowed(studies)


def test_real_runs_on_360_examples(real_data):
    with np.load(real_data / "fashion-hits.npz") as hits:
        differences = hits["nlrelu"].astype(np.int8) - hits["relu"].astype(np.int8)
    shares = SCRIPT["resample"](differences, 360, 400)
    assert shares["misses"].max() <= allowed(400)
    assert shares.loc[20, "misses"] <= 0.05 < 0.12 < shares.loc[20, "misses, seeds only"]
