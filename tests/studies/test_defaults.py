"""What nobody stated: the rate, the length and the number of seeds."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.studies import estimate
from nlrelu_tf.studies.rates import RateSearch
from nlrelu_tf.tasks.scale import Scale
from nlrelu_tf.training.result import RunResult

pytestmark = pytest.mark.usefixtures("no_report")


def searched(error_at, status_at=lambda rate: "ok"):
    """The chosen rate and the tried ones, if a run's validation error is a function of its rate."""
    search, tried = RateSearch(lambda rate: SimpleNamespace(rate=rate), 1e-3, Scale.of("rmse")), []
    while rates := [trial.rate for trial in search.next_trials()]:
        tried += rates
        search.record([RunResult(status_at(rate), {"val_rmse": error_at(rate)}) for rate in rates])
    return search.rate, tried


@given(st.sampled_from([1e-6, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 0.3]))
def test_the_search_widens_until_the_best_rate_has_a_worse_one_on_each_side(best):
    rate, tried = searched(lambda rate: abs(np.log(rate / best)))
    assert (rate, min(tried) < best < max(tried), len(tried)) == (best, True, len(set(tried)))
    assert len(tried) <= 4 + 2 * abs(np.log10(best / 5e-3))


def test_of_equally_good_rates_the_middle_one_is_chosen():
    assert searched(lambda rate: 1) == (1e-2, [3e-3, 1e-2, 3e-2])


def test_the_search_looks_afield_while_nothing_learns_and_then_gives_up():
    assert searched(lambda rate: -np.log(rate), lambda rate: "ok" if rate < 2e-4 else "diverged")[0] == 1e-4
    rate, tried = searched(lambda rate: 1, lambda rate: "not_converged")
    assert (rate, len(tried)) == (1e-3, 5)


def test_test_labels_choose_no_rate_or_length_and_a_rerun_trains_nothing(blobs, capsys):
    study = nl.compare("mlp", blobs, seeds=1, batch_size=30, hidden_layers=1, out="study")
    trials, scored = study.rate_search, study.runs
    assert trials.groupby("variant")["learning_rate"].nunique().min() >= 3
    assert set(scored["key"]) <= set(trials["key"])
    assert (scored["until_flat"] & scored["rate_chosen"] & (scored["steps_trained"] < scored["steps"])).all()

    capsys.readouterr()
    assert nl.compare("mlp", blobs, seeds=1, batch_size=30, hidden_layers=1, out="study").runs.equals(scored)
    assert all(" 0 to train" in line for line in capsys.readouterr().err.splitlines() if "to train" in line)
    assert nl.compare("mlp", blobs, seeds=1, batch_size=30, hidden_layers=1, out="study", dry_run=True).seconds == 0

    shuffled = replace(blobs, y_test=np.random.default_rng(0).permutation(blobs.y_test))
    other = nl.compare("mlp", shuffled, seeds=1, batch_size=30, hidden_layers=1, out="other", verbose=False)
    choices = ["variant", "learning_rate", "steps_trained", "best_step", "val_loss"]
    assert other.rate_search[choices].equals(trials[choices])
    assert other.runs[choices].equals(scored[choices])
    assert not other.runs["test_accuracy"].equals(scored["test_accuracy"])


def test_tune_finds_a_rate_before_it_sweeps_beta(blobs):
    study = nl.tune_beta("mlp", blobs, 1, betas=[0.6, 0.9, 1.2], steps=6, batch_size=30, hidden_layers=1)
    assert set(study.rate_search["variant"]) == {"relu", "nlrelu:0.9"}
    assert study.runs.groupby("activation")["learning_rate"].nunique().tolist() == [1, 1]


@pytest.mark.parametrize(("rival", "seeds"), [("nlrelu:1e-6", 5), ("nlrelu", 10)])
def test_seeds_are_added_only_while_a_verdict_could_change(digits, monkeypatch, rival, seeds):
    if rival == "nlrelu":
        monkeypatch.setattr(nl.Study, "is_settled", False)
    options = {"steps": 20, "batch_size": 647, "learning_rate": 0.01, "hidden_layers": 1, "max_seeds": 10}
    study = nl.compare("mlp", digits, ["relu", rival], "auto", **options)
    assert list(study.summary()["seeds"]) == [seeds, seeds]


def test_a_long_study_says_its_cost_first(blobs, capsys, monkeypatch):
    monkeypatch.setattr(estimate, "_LONG_STEPS", 5)
    nl.train("mlp", blobs, steps=6, batch_size=30, hidden_layers=1, learning_rate=0.01)
    told = capsys.readouterr().err
    assert 0 < told.index("Estimate from a few timed steps") < told.index("1 to train")
