import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes, load_wine
from sklearn.model_selection import StratifiedKFold, train_test_split

import nlrelu_tf as nl
from nlrelu_tf.data.nests import leaves

X = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 1), "uint8")
Y = np.arange(60) % 3
FLAT = X.reshape(60, -1)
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
        ((X, Y, ~X, Y + 1), r"never seen in training: \['3'\]"),
        ((X, Y, X[:, :4], Y), "shape"),
        ((X, Y, X / 255, Y), "already scaled"),
        ((X / 255, Y, 255.0 - X, Y), "x_test holds values up to 255.*already scaled"),
        ((FLAT / 255, Y, 255.0 - FLAT, Y), "already scaled"),
        ((X, [*NAMES[Y[:9]], np.nan, *NAMES[Y[10:]]]), "missing or unusable label in example 9"),
        ((X, np.eye(3)[Y], ~X[Y > 0], np.eye(2)[Y[Y > 0] - 1]), "y has 3 but y_test has 2"),
        ((X, Y, ~X, NAMES[Y]), "both be numbers or both be strings"),
        (((X, X[:5]), Y), r"x\[0\] has 60, x\[1\] has 5"),
        (({"a": X}, Y, {"b": ~X}, Y), "same parts"),
        (([X, X], Y), "as a tuple or dict"),
        ((X, Y, X), "y_test is missing"),
        ((X[:0], Y[:0]), "empty"),
        (([[1], [1, 2]], [0, 1]), "one shape"),
        ((np.broadcast_to(np.uint8(1), (60, 10**6, 10**6)), Y), "too large for the disk"),
    ],
)
def test_bad_arrays_get_an_error_that_names_the_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        nl.Dataset.from_arrays(*arguments).require_classes()


def test_data_without_copies_keeps_scikit_learns_splits():
    held = np.sort(train_test_split(np.arange(60), test_size=12, stratify=Y, random_state=0)[1])
    np.testing.assert_array_equal(CLEAN.x_test, X[held])
    folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(CLEAN.y, CLEAN.y))
    np.testing.assert_array_equal(CLEAN.partition(3, 1)[1], folds[1][1])


def test_examples_given_as_tuples_are_not_several_inputs():
    assert nl.Dataset.from_arrays(*zip(*zip(X, Y, strict=True), strict=True)).fingerprint == CLEAN.fingerprint


@given(st.integers(20, 80), st.booleans(), st.booleans())
def test_several_inputs_outputs_and_weights_stay_aligned(count, has_validation, has_test):
    def split(start, size):
        number = np.arange(start, start + size)
        return {"tokens": number[:, None] + [2**40, 0], "size": number + 0.5}, (number / 8, np.c_[number, -number])

    x_val, y_val = split(count, 5) if has_validation else (None, None)
    test = split(count + 5, 7) if has_test else ()
    weights = np.arange(count) + 2
    dataset = nl.Dataset.from_arrays(*split(0, count), *test, x_val=x_val, y_val=y_val, sample_weight=weights)
    assert (dataset.classes, dataset.x["tokens"].dtype, dataset.y[0].dtype) == ((), np.int64, np.float32)
    assert dataset.size + dataset.test_size == count + 5 * has_validation + 7 * has_test
    assert (dataset.sample_weight_test is None) == has_test
    sides = [
        (dataset.x, dataset.y, dataset.sample_weight),
        (dataset.x_test, dataset.y_test, dataset.sample_weight_test),
    ]
    for x, y, weight in sides:
        number = x["tokens"][:, 0] - 2**40
        for found in (x["size"][:, 0] - 0.5, y[0] * 8, -y[1][:, 1]):
            np.testing.assert_array_equal(found, number)
        if weight is not None:
            np.testing.assert_array_equal(weight, np.where(number < count, number + 2, 1))


@pytest.mark.parametrize(("weights", "cause"), [(Y[1:], "has 59"), (Y - 1, "negative"), (Y * np.nan, "NaN")])
def test_bad_weights(weights, cause):
    with pytest.raises(ValueError, match=cause):
        nl.Dataset.from_arrays(X, Y, sample_weight=weights)


def test_the_fingerprint_covers_weights_shapes_types_and_the_reading_of_targets():
    others = [
        CLEAN,
        CLEAN.as_values(),
        nl.Dataset.from_arrays(X, Y, sample_weight=Y + 1),
        nl.Dataset.from_arrays(X, Y, sample_weight=Y + 2),
        nl.Dataset.from_arrays(FLAT, Y),
        nl.Dataset.from_arrays(FLAT.astype("int32"), Y),
        nl.Dataset.from_arrays((X,), Y),
    ]
    assert len({dataset.fingerprint for dataset in others}) == len(others)


def test_whole_number_quantities_load_and_only_a_classifier_minds():
    x, y = load_diabetes(return_X_y=True)
    dataset = nl.Dataset.from_arrays(x, y)
    with pytest.raises(ValueError, match='task="regression"'):
        dataset.require_classes()
    dataset.require_classes(stated=True)
    values = dataset.as_values()
    assert (values.classes, values.test_size, values.y.dtype) == ((), 88, np.float32)
    assert sorted([*values.y, *values.y_test]) == sorted(y)
    assert len(values.partition(5, 4)[1]) == 70


def test_many_numbered_classes_need_no_task():
    nl.Dataset.from_arrays(np.arange(500) + 0.5, np.arange(500) % 50).require_classes()


@pytest.mark.parametrize("y", [Y * 10 - 5, Y[:, None].astype("float32"), np.eye(3, dtype="float32")[Y]])
def test_targets_come_back_as_given_in_the_same_splits(y):
    dataset = nl.Dataset.from_arrays(np.arange(60), y)
    values = dataset.as_values()
    np.testing.assert_array_equal(values.y, y[values.x[:, 0]], strict=True)
    for folds in (1, 3):
        np.testing.assert_array_equal(values.partition(folds)[1], dataset.partition(folds)[1])


def test_names_are_no_values():
    dataset = nl.Dataset.from_arrays(X, NAMES[Y])
    assert dataset.describe() == "3 classes: ant (20), bee (20), étourneau (20)."
    with pytest.raises(ValueError, match="names, such as 'ant'"):
        dataset.as_values()


def test_other_targets_stay_as_they_are():
    masks = nl.Dataset.from_arrays(X, X % 4)
    np.testing.assert_array_equal(masks.y_test, masks.x_test % 4, strict=True)
    own, none = nl.Dataset.from_arrays(X, X), nl.Dataset.from_arrays(X)
    assert own.y is own.x and own.y_test is own.x_test and own.nbytes == X.nbytes
    assert (none.y, none.y_test, none.test_size) == (None, None, 12)


@pytest.mark.parametrize(
    ("x", "expected"),
    [(X, True), (FLAT, True), (X * 0.999, True), (X / 255, False), (FLAT % 6, False), (X % 6, False),
     (FLAT.astype(int), False), (load_wine().data[:60, :, None], False), (load_wine().data[:60, :12, None], False)],
)  # fmt: skip
def test_only_eight_bit_pixels_are_raw_pixels(x, expected):
    dataset = nl.Dataset.from_arrays(x, Y)
    assert dataset.has_raw_pixels is expected
    assert max(dataset.x.max(), dataset.x_test.max()) == pytest.approx(x.max())


def test_dummies_with_a_column_fewer_are_matched_by_name():
    test = Y > 0
    dataset = nl.Dataset.from_arrays(X, pd.get_dummies(NAMES[Y]), ~X[test], pd.get_dummies(NAMES[Y[test]]))
    assert dataset.classes == tuple(NAMES)
    np.testing.assert_array_equal(dataset.y_test, Y[test])


def test_the_columns_of_dataframes_are_matched_by_name():
    frame = pd.DataFrame(FLAT[:, :3] / 255, columns=["a", "b", "c"])
    dataset = nl.Dataset.from_arrays(frame[:40], Y[:40], frame[40:][["c", "a", "b"]], Y[40:])
    np.testing.assert_allclose(dataset.x_test, frame[40:], rtol=1e-6)
    assert dataset.table is None
    with pytest.raises(ValueError, match=r"same columns.*\['b'\]"):
        nl.Dataset.from_arrays(frame[:40], Y[:40], frame[40:][["c", "a"]], Y[40:])
    with pytest.raises(ValueError, match="'label' of x is a copy of the target"):
        nl.Dataset.from_arrays(frame.assign(label=Y), Y)


def test_a_shared_data_set_pickles_by_path_and_any_other_by_value(tmp_path):
    x = np.random.default_rng(0).random((1500, 1000), "float32")
    dataset = nl.Dataset.from_arrays(x, x)
    shared = dataset.shared(tmp_path / "shared")
    validation = dataset.partition()[1]
    assert len(pickle.dumps(shared)) < x.nbytes / 100 < x.nbytes < len(pickle.dumps(dataset))
    received = pickle.loads(pickle.dumps(shared))
    assert (received.resident_bytes, dataset.resident_bytes) == (0, x.nbytes)
    assert received.y is received.x and received.fingerprint == dataset.fingerprint
    np.testing.assert_array_equal(received.x_test, dataset.x_test)
    np.testing.assert_array_equal(received.partition()[1], validation)
    assert not any(array.flags.writeable for array in leaves((received.x, dataset.x)))
    shared.shared(tmp_path / "again")
    assert not any((tmp_path / "again").iterdir())


def test_arrays_tables_and_folders_load_without_tensorflow():
    modules = ", ".join(f"nlrelu_tf.data.sources.{name}" for name in ("arrays", "digits", "folders", "npz", "tables"))
    check = f"import sys, {modules}; sys.exit(bool({{'tensorflow', 'keras', 'sklearn'}} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)
