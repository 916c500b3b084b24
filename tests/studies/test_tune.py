from dataclasses import replace

import keras
import keras_tuner
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.execution import runner
from nlrelu_tf.studies.parsing import parse_betas

pytestmark = pytest.mark.usefixtures("no_report")
GRID = [0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1.0, 1.05, 1.1, 1.15, 1.2]


@pytest.fixture
def tune(digits, here):
    defaults = {"dataset": digits, "seeds": 1, "steps": 6, "learning_rate": 0.001, "out": "study", **here}
    return lambda **options: nl.tune_beta(**{**defaults, **options})


@given(st.integers(1, 200), st.integers(1, 30), st.integers(0, 40))
def test_a_range_includes_both_ends(first, step, count):
    text = f"{first / 100}:{(first + count * step) / 100}:{step / 100}"
    assert parse_betas(text) == [(first + number * step) / 100 for number in range(count + 1)]


def test_the_grid_has_13_values_and_test_labels_choose_nothing(tune, digits, monkeypatch):
    told, update = {}, keras_tuner.oracles.GridSearchOracle.update_trial

    def noting(oracle, trial, scores):
        told[oracle.trials[trial].hyperparameters["beta"]] = scores["val_accuracy"]
        return update(oracle, trial, scores)

    monkeypatch.setattr(keras_tuner.oracles.GridSearchOracle, "update_trial", noting)
    study = tune()
    assert told == study.runs.dropna(subset="beta").set_index("beta")["val_accuracy"].to_dict()
    assert sorted(study.runs["beta"].dropna()) == GRID
    assert (
        study.best_beta
        == study.runs.dropna(subset="beta")
        .sort_values(["val_accuracy", "val_loss"], ascending=[False, True])["beta"]
        .iloc[0]
    )
    assert (len(study.verdicts()), study.beta_range) == (1, None)
    shuffled = tune(dataset=replace(digits, y_test=np.random.default_rng(0).permutation(digits.y_test)), out="other")
    assert shuffled.best_beta == study.best_beta
    assert not shuffled.runs["test_accuracy"].equals(study.runs["test_accuracy"])


def test_a_diverged_beta_never_wins(tune):
    study = tune(betas=[1.0, 1e38, 2e38, 3e38], seeds=3, learning_rate=0.01)
    assert set(study.runs.loc[study.runs["beta"] > 1, "status"]) == {"diverged"}
    assert (study.best_beta, study.beta_range) == (1.0, (1.0, 1.0))


@pytest.mark.parametrize(("betas", "at_an_end"), [([1e-9, 1.0], True), ([1e-9, 1.0, 3e38], False), ([1.0], False)])
def test_a_best_beta_at_an_end_of_the_range_is_pointed_out(tune, betas, at_an_end):
    study = tune(betas=betas, learning_rate=0.01)
    assert (study.best_beta, "may lie beyond" in str(study)) == (1.0, at_an_end)


def test_folds_are_kept_and_averaged_within_a_seed(tune):
    study = tune(betas=[0.7], folds=3, seeds=2, batch_size=20)
    assert (len(study.runs), study.runs.groupby("fold")["val_examples"].first().sum()) == (12, 1438)
    assert list(study.summary()["seeds"]) == [2, 2]


def test_a_bayesian_search_repeats_itself_from_the_store(tune, monkeypatch):
    first = tune(search="bayesian", trials=5)
    assert 3 < first.runs["beta"].nunique() <= 5
    assert first.runs["beta"].dropna().between(0.6, 1.2).all()
    monkeypatch.setattr(runner, "train_run", None)
    assert tune(search="bayesian", trials=5).runs.equals(first.runs)


@pytest.mark.parametrize("betas", ["1:0.5:0.1", "0.6:1.2", "0:1:0.1", "0.1:1:1e-9", "a,b"])
def test_bad_betas(betas):
    with pytest.raises(ValueError, match="beta"):
        nl.tune_beta(betas=betas)


def own_model():
    hidden = [keras.layers.Flatten(), keras.layers.Dense(8, "relu")]
    return keras.Sequential([keras.Input((8, 8, 1)), *hidden, keras.layers.Dense(3, "softmax")])


@pytest.mark.parametrize(
    ("tuner", "options", "network"),
    [
        (keras_tuner.RandomSearch, {"max_trials": 2}, "mlp"),
        (keras_tuner.Hyperband, {"max_epochs": 2, "factor": 2}, own_model),
    ],
)
def test_stock_tuners(blobs, tuner, options, network):
    hypermodel = nl.NLReLUHyperModel(
        network, betas=[0.6, 1.2], input_shape=(8, 8, 1), num_classes=3, learning_rate=0.03
    )
    search = tuner(hypermodel, objective="val_accuracy", seed=0, **options)
    search.search(blobs.x, blobs.y, validation_data=(blobs.x_test, blobs.y_test), epochs=2, verbose=0)
    assert {trial.status for trial in search.oracle.trials.values()} == {"COMPLETED"}
    betas = {layer.beta for layer in search.get_best_models()[0]._flatten_layers() if isinstance(layer, nl.NLReLU)}
    assert betas == {search.get_best_hyperparameters()[0]["beta"]}


def test_the_hypermodel_serves_regression_and_keeps_what_was_compiled():
    hp = keras_tuner.HyperParameters()
    plain = nl.NLReLUHyperModel("mlp", input_shape=(4,), task="regression").build(hp)
    assert list(plain.evaluate(np.ones((2, 4)), np.ones(2), verbose=0, return_dict=True)) == ["loss", "rmse"]
    model = own_model()
    model.compile(keras.optimizers.AdamW(0.02), "categorical_focal_crossentropy")
    built = nl.NLReLUHyperModel(model, learning_rate=0.5).build(hp)
    assert (type(built.optimizer), float(built.optimizer.learning_rate), built.loss) == (
        keras.optimizers.AdamW,
        0.5,
        model.loss,
    )
