import os
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.execution import runner

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def trained(monkeypatch):
    """The specs that this process trains."""
    specs, real = [], runner.train_run
    monkeypatch.setattr(
        runner, "train_run", lambda trainer, spec, *rest: specs.append(spec) or real(trainer, spec, *rest)
    )
    return specs


@pytest.fixture
def compare(blobs, here):
    defaults = {"dataset": blobs, "activations": ["nlrelu:0.5", "nlrelu"], "seeds": 3, "steps": 12, "batch_size": 30}
    defaults |= {"learning_rate": 0.001, "out": "study", **here}
    return lambda **options: nl.compare(**{**defaults, **options})


def test_only_what_is_new_is_trained_and_old_settings_are_kept_apart(compare, trained):
    first = compare()
    assert (len(trained), list(first.runs["status"].unique()), len(first.verdicts())) == (6, ["ok"], 1)
    pd.testing.assert_frame_equal(compare().runs, first.runs)
    assert len(trained) == 6
    more = compare(seeds=4, activations="nlrelu:0.5,NLReLU,nlrelu:2")
    assert (len(trained), len(more.runs)) == (12, 12)

    longer = compare(steps=13)
    assert (len(trained), set(longer.runs["steps"]), len(longer.runs)) == (18, {13}, 6)
    pd.testing.assert_frame_equal(nl.load_study("study/earlier/1").runs, more.runs)
    pd.testing.assert_frame_equal(compare().runs, first.runs)
    assert len(trained) == 18


def test_a_damaged_record_is_named_and_redone(compare, trained, capsys):
    first = compare()
    cut, altered = (Path(f"study/records/{key}.json") for key in first.runs["key"][:2])
    cut.write_text(cut.read_text()[:50])
    altered.write_text(altered.read_text().replace('"test_accuracy": ', '"test_accuracy": -'))
    assert (nl.load_study("study").pending, str(nl.load_study("study")).count("is damaged")) == (2, 2)
    assert compare().runs["test_loss"].equals(first.runs["test_loss"])
    told = capsys.readouterr().err
    assert (len(trained), cut.name in told, altered.name in told) == (8, True, True)


def test_a_full_disk_leaves_earlier_records_whole(compare, monkeypatch):
    real = os.fsync

    def fsync(descriptor):
        if len(list(Path("study").glob("records/*.json"))) >= 2:
            raise OSError(28, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="No space left on device"):
        patch.setattr(os, "fsync", fsync)
        compare()
    assert (len(nl.load_study("study").runs), list(Path("study").rglob("*.partial"))) == (2, [])
    assert len(compare().runs) == 6


def test_an_error_is_not_scored_and_is_tried_again(compare, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runner, "train_run", lambda *arguments: 1 / 0)
        broken = compare()
    assert list(broken.summary()[["seeds", "errors"]].iloc[0]) == [0, 3]
    assert "ZeroDivisionError" in str(broken)
    assert list(broken.verdicts()["verdict"]) == ["no verdict"]
    assert set(compare().runs["status"]) == {"ok"}


def test_each_activation_gets_the_rate_that_validation_chose(compare):
    study = compare(learning_rates=[1e-9, 0.01, 1e38], learning_rate=None, optimizer="rmsprop")
    assert list(study.summary()["failed"])[1:3] == [0, 3]
    chosen = study.runs[study.runs["learning_rate"] == 0.01].groupby("variant")["test_accuracy"].mean()
    assert study.verdicts()["difference"][0] == pytest.approx(chosen["nlrelu"] - chosen["nlrelu:0.5"])
    assert [axes.get_ylabel() for axes in study.plot().axes] == ["Validation accuracy (%)", "Failed runs (%)"]


def test_all_runs_diverging_gives_a_table_at_chance(compare):
    study = compare(learning_rate=1e38, optimizer="rmsprop")
    assert set(study.runs["status"]) == {"diverged"}
    assert "33.33 ± 0.00" in str(study)
    assert list(study.verdicts().iloc[0][["verdict", "failed", "baseline_failed"]]) == ["no verdict", 3, 3]


def test_a_dry_run_writes_nothing_and_knows_what_is_done(compare, trained):
    assert not compare(dry_run=True).runs["done"].any()
    assert (Path("study").exists(), trained) == (False, [])
    compare(seeds=1)
    plan = compare(dry_run=True)
    assert (list(plan.runs["done"]), plan.seconds > 0, plan.memory > 0) == ([True, False, False] * 2, True, True)
    assert "2 already stored, 4 to train" in str(plan)


def test_a_new_strategy_object_for_each_study(blobs):
    for depth in (1, 2):
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        run = nl.train("mlp", blobs, steps=20, learning_rate=0.01, hidden_layers=depth, strategy=strategy).runs.iloc[0]
        assert (run["status"], run["replicas"]) == ("ok", 2)


def test_a_saved_model_takes_raw_input_and_scores_what_the_study_did(blobs, here, trained):
    raw = nl.Dataset.from_arrays((255 * blobs.x[..., 0]).astype("uint8"), blobs.y)
    normalization = layers.BatchNormalization(trainable=False)
    base = keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            normalization,
            layers.Conv2D(4, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )
    normalization.beta.assign([1, 2, 3])
    study = nl.train(base, raw, "nlrelu:0.7", steps=5, learning_rate=0.01, **here)
    nl.train(base, raw, "nlrelu:0.7", steps=5, learning_rate=0.01, save="models/m.keras", **here)
    logits = keras.saving.load_model("models/m.keras")(raw.x_test)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(raw.y_test, logits)
    assert (float(loss), len(trained)) == (pytest.approx(study.runs["test_loss"][0], rel=1e-4), 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 1, "epochs": 1}, "steps and epochs conflict"),
        ({"learning_rate": 0.1, "learning_rates": [0.1]}, "conflict"),
        ({"strategy": "mirrored", "logical_cpus": 2, "workers": 2}, "workers and strategy conflict"),
        ({"strategy": "mirrored", "scheduler": "tcp://127.0.0.1:1"}, "scheduler and strategy conflict"),
        ({"logical_cpus": 2}, "needs strategy"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 10_000, "learning_rates": np.arange(1, 7)}, "up to 100,000 runs"),
        ({"max_seeds": 9}, "needs seeds='auto'"),
        ({"margin": -1}, "margin must be"),
        ({"image_size": "big"}, "image_size must be"),
        ({"activations": []}, "activations is empty"),
        (
            {"network": lambda: keras.Sequential([keras.Input((64,)), layers.ReLU(), layers.Dense(5)])},
            "5 output.*3 classes",
        ),
        ({"network": lambda: keras.Sequential([keras.Input((9,)), layers.ReLU(), layers.Dense(3)])}, r"shape \(9,\)"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(blobs, options, cause):
    with pytest.raises(ValueError, match=cause):
        nl.compare(**{"dataset": blobs, **options})
    assert not any(Path().iterdir())


def test_a_folder_of_other_things_is_not_overwritten(compare):
    Path("study").mkdir()
    Path("study/report.html").write_text("mine")
    with pytest.raises(ValueError, match=r"would overwrite its report\.html"):
        compare()
