import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import nlrelu_tf as nl
from nlrelu_tf.data import memory

X = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 1), "uint8")
Y = np.arange(60) % 3
CLEAN = nl.Dataset.from_arrays(X, Y)
NAMES = np.array(["ant", "bee", "étourneau"])


@pytest.mark.parametrize(
    "labels",
    [Y + 1, Y * 10 - 5, Y.astype(float), Y[:, None], np.eye(3)[Y], np.eye(3, dtype=bool)[Y], NAMES[Y], list(NAMES[Y]),
     np.char.encode(NAMES[Y], "utf-8"), pd.Series(NAMES[Y], dtype="category"), pd.DataFrame({"y": NAMES[Y]})],
)  # fmt: skip
def test_every_form_of_label_gives_the_same_data(labels):
    assert nl.Dataset.from_arrays(X, labels).fingerprint == CLEAN.fingerprint


@pytest.mark.parametrize(
    "pixels", [X[..., 0], X.astype(float), X.astype(int), X.tolist(), np.asfortranarray(X), tf.constant(X)]
)
def test_every_form_of_pixel_gives_the_same_data(pixels):
    assert nl.Dataset.from_arrays(pixels, Y).fingerprint == CLEAN.fingerprint


def test_one_changed_label_changes_the_fingerprint_and_a_later_change_does_not_reach_it():
    x = X.copy()
    dataset = nl.Dataset.from_arrays(x, Y, ~x, Y)
    x[:] = 0
    assert dataset.fingerprint == nl.Dataset.from_arrays(X, Y, ~X, Y).fingerprint
    assert dataset.fingerprint != nl.Dataset.from_arrays(X, np.r_[1, Y[1:]], ~X, Y).fingerprint


@given(st.lists(st.integers(5, 60), min_size=2, max_size=6))
def test_splits_are_stratified_and_disjoint_even_for_sorted_labels(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    dataset = nl.Dataset.from_arrays(np.arange(len(y)) + 0.5, y)
    training, validation = dataset.partition()
    parts = [dataset.x[training], dataset.x[validation], dataset.x_test]
    np.testing.assert_array_equal(np.sort(np.concatenate(parts).ravel()), np.arange(len(y)) + 0.5)
    assert np.abs(np.bincount(dataset.y_test, minlength=len(counts)) - 0.2 * np.array(counts)).max() <= 1.5
    assert set(dataset.y[training]) == set(y)
    assert "No test split was given" in dataset.notes[0]


def test_folds_cover_the_training_data_once():
    held = np.concatenate([CLEAN.partition(4, fold)[1] for fold in range(4)])
    assert sorted(held) == list(range(len(CLEAN.y)))
    with pytest.raises(ValueError, match="too few for 30 folds"):
        CLEAN.partition(30, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.where(np.arange(60)[:, None] == 7, np.nan, 1.0), Y), "NaN.*example 7"),
        ((X, np.r_[np.nan, Y[1:]]), "y holds NaN"),
        ((X, pd.Series(["a", None] * 30)), "missing or unusable label"),
        ((X, Y[:-1]), "60 examples but y has 59"),
        ((X, 0 * Y), "only one class"),
        ((X, Y + 0.5), "one class for each"),
        ((X, np.arange(60)), "regression"),
        ((X, np.ones((60, 3))), "one class for each"),
        ((X, np.zeros((60, 8, 8))), "one class for each"),
        ((X, Y, ~X, Y + 1), r"never seen in training: \[3\]"),
        ((X, Y, X[:, :4], Y), "shape"),
        ((X, Y, X / 255, Y), "already scaled"),
        ((X, Y, X), "y_test is missing"),
        ((X[:0], Y[:0]), "empty"),
        (([[1], [1, 2]], [0, 1]), "one shape"),
        ((np.broadcast_to(np.uint8(1), (60, 10**6, 10**6)), Y), "too large for the disk"),
    ],
)
def test_bad_arrays_get_an_error_that_names_the_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        nl.Dataset.from_arrays(*arguments).require_classes()


@pytest.mark.parametrize("labels", [Y, np.eye(3)[Y], NAMES[Y]], ids=["integers", "one-hot", "strings"])
@pytest.mark.parametrize("batch", [lambda s: s, lambda s: s.batch(7), lambda s: s.batch(6, drop_remainder=True)])
def test_streams_batched_or_not(labels, batch):
    assert nl.load_dataset(batch(tf.data.Dataset.from_tensor_slices((X, labels)))).fingerprint == CLEAN.fingerprint


def test_a_stream_that_reshuffles_gives_the_same_data_each_time():
    stream = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(60).batch(8)
    assert nl.load_dataset(stream).fingerprint == nl.load_dataset(stream).fingerprint


def test_endless_streams_are_refused(monkeypatch):
    endless = tf.data.Dataset.from_tensor_slices((X, Y)).repeat()
    with pytest.raises(ValueError, match="infinite"):
        nl.load_dataset(endless)
    monkeypatch.setattr(memory, "total_memory", lambda: 10**6)
    with pytest.raises(ValueError, match="too large for memory"):
        nl.load_dataset(endless.filter(lambda x, y: True))


def test_npz_with_keras_key_names():
    np.savez_compressed(
        "all.npz", x_train=X[:40], y_train=Y[:40], X_test=X[40:50], y_test=Y[40:50], x_val=X[50:], y_val=Y[50:]
    )
    dataset = nl.load_dataset("all.npz")
    np.testing.assert_array_equal(dataset.x[dataset.partition()[1]], X[50:])
    np.testing.assert_array_equal(dataset.x_test, X[40:50])


def test_bad_npz_files(tmp_path):
    np.savez("keys.npz", images=X)
    np.savez("pickled.npz", x_train=X, y_train=Y.astype(object))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "keys.npz").read_bytes()[:100])
    causes = {
        "keys": "It holds: images",
        "pickled": "not objects",
        "cut": "not a whole .npz",
        "absent": "no file or folder",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            nl.load_dataset(f"{name}.npz")
