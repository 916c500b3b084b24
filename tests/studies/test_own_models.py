"""Whole studies of models that a study once trained differently from their own `fit`."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from sklearn.datasets import load_diabetes

import nlrelu_tf as nl

pytestmark = pytest.mark.usefixtures("no_report")
RANDOM = np.random.default_rng(0)


def test_focal_loss_adamw_and_auc_all_apply_to_rare_positives(here):
    x = RANDOM.normal(size=(1500, 4))
    model = keras.Sequential([keras.Input((4,)), layers.Dense(8, "gelu"), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.AdamW(0.02), keras.losses.BinaryFocalCrossentropy(), metrics=[keras.metrics.AUC()])
    study = nl.compare(model, nl.Dataset.from_arrays(x, x[:, 0] > 1.88), seeds=3, epochs=10, **here)
    settings = study.runs[["status", "optimizer", "loss", "learning_rate"]].drop_duplicates().to_numpy().tolist()
    assert settings == [["ok", "adamw", "binary_focal_crossentropy", 0.02]]
    assert study.runs["test_auc"].min() > 0.95
    verdict = study.verdicts().iloc[0]
    means = study.runs.groupby("variant")["test_auc"].mean()
    assert (verdict["baseline"], verdict["difference"]) == ("gelu", pytest.approx(means["nlrelu"] - means["gelu"]))
    assert study.rate_search.empty


def test_the_mean_of_two_sigmoids_is_a_probability(here):
    x, inputs = RANDOM.normal(size=(400, 4)), keras.Input((4,))
    hidden = layers.Dense(8, "relu")(inputs)
    model = keras.Model(inputs, layers.Average()([layers.Dense(1, "sigmoid")(hidden) for _ in range(2)]))
    study = nl.train(model, nl.Dataset.from_arrays(x, x[:, 0] > 0), steps=60, learning_rate=0.03, **here)
    assert study.runs["test_accuracy"][0] > 0.9


def test_spectral_normalization_holds_and_the_saved_winner_scores_what_it_did(digits, here):
    names = np.array(list("jihgfedcba"))
    data = nl.Dataset.from_arrays(digits.x, names[digits.y], digits.x_test, names[digits.y_test])
    hidden = layers.SpectralNormalization(layers.Dense(32, "relu"))
    model = keras.Sequential([keras.Input((64,)), hidden, layers.Dense(10)])
    options = {"seeds": 2, "steps": 150, "learning_rate": 0.01, **here}
    nl.compare(model, data, **options)
    study = nl.compare(model, data, save="best.keras", **options)
    saved, best = keras.saving.load_model("best.keras"), study.best_run()
    assert np.linalg.norm(saved.get_weights()[0], 2) < 1.5 or np.linalg.norm(saved.get_weights()[1], 2) < 1.5
    predicted = np.array(nl.load_classes("best.keras"))[np.argmax(saved(digits.x_test), 1)]
    assert np.mean(predicted == names[digits.y_test]) == best["test_accuracy"]
    assert [path.stem for path in study.folder.glob("weights/*")] == [best["key"]]


def test_a_catalogue_network_learns_a_tables_amounts_in_their_units(here):
    table = load_diabetes(as_frame=True, scaled=False).frame.assign(sex=lambda rows: rows["sex"].map({1: "f", 2: "m"}))
    table.to_csv("diabetes.csv", index=False)
    options = {"target": "target", "task": "regression", "steps": 20, "learning_rate": 0.003, "save": "best.keras"}
    study = nl.tune_beta("mlp", "diabetes.csv", seeds=1, betas=[1e-6, 1.0], **options, **here)
    assert (study.best_beta, 45 < study.best_run()["test_rmse"] < 65) == (1.0, True)
    columns = {name: column.to_numpy() for name, column in pd.read_csv("diabetes.csv").drop(columns="target").items()}
    predicted = keras.saving.load_model("best.keras").predict(columns, verbose=0)[:, 0]
    assert np.sqrt(np.mean((predicted - table["target"]) ** 2)) < 60


def test_an_autoencoders_pixels_are_scaled_on_both_sides(digits, here):
    pixels = (digits.x * 255).astype("uint8")
    model = keras.Sequential([keras.Input((64,)), layers.Dense(16, "relu"), layers.Dense(64, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    run = nl.train(model, nl.Dataset.from_arrays(pixels, pixels), steps=100, **here).runs.iloc[0]
    assert (run["status"], run["test_loss"] < 0.05) == ("ok", True)
