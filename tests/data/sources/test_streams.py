import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import nlrelu_tf as nl
from nlrelu_tf.data.sources import streams

X = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 1), "uint8")
Y = np.arange(60) % 3
NAMES = np.array(["ant", "bee", "étourneau"])
CLEAN = nl.Dataset.from_arrays(X, Y)
slices = tf.data.Dataset.from_tensor_slices


def generated(stream):
    """The same elements, from a source that doesn't show how they were made."""
    elements = list(stream.as_numpy_iterator())
    return tf.data.Dataset.from_generator(lambda: elements, output_signature=stream.element_spec)


@pytest.mark.parametrize("labels", [Y, np.eye(3)[Y], NAMES[Y]], ids=["integers", "one-hot", "strings"])
@pytest.mark.parametrize(
    "batch",
    [
        lambda s: s,
        lambda s: s.batch(7),
        lambda s: s.batch(6, drop_remainder=True),
        lambda s: generated(s.batch(6, True)),
    ],
)
def test_streams_batched_or_not(labels, batch):
    assert nl.load_dataset(batch(slices((X, labels)))).fingerprint == CLEAN.fingerprint


@pytest.mark.parametrize("source", [lambda s: s, generated])
def test_an_example_with_as_many_rows_as_classes_is_no_batch(source):
    x = np.random.default_rng(0).random((60, 3, 5))
    dataset = nl.load_dataset(source(slices((x, np.eye(3, dtype=int)[Y]))))
    assert dataset.fingerprint == nl.Dataset.from_arrays(x, Y).fingerprint


@pytest.mark.parametrize("batch", [lambda s: s, lambda s: s.batch(6, drop_remainder=True)])
@pytest.mark.parametrize(
    "parts",
    [(X, X % 3), (X.astype("float32"), Y), ({"image": X, "age": Y / 2}, (Y, Y / 3), Y + 1.0), ((X, Y), Y), (X,)],
)
def test_streams_hold_what_arrays_can(parts, batch):
    arrays = nl.Dataset.from_arrays(*parts[:2], sample_weight=parts[2] if parts[2:] else None)
    dataset = nl.load_dataset(batch(slices(parts)))
    assert dataset.fingerprint == arrays.fingerprint
    assert dataset.resident_bytes < X.nbytes / 2


def test_given_splits_with_weights():
    train, validation, test = (slices((X[rows], Y[rows], Y[rows] + 1)) for rows in np.split(np.arange(60), [40, 50]))
    dataset = nl.Dataset.from_tf_dataset(train.batch(8), test, validation=validation)
    np.testing.assert_array_equal(dataset.x[dataset.partition()[1]], X[40:50])
    np.testing.assert_array_equal(dataset.sample_weight_test, Y[50:] + 1)


@pytest.mark.parametrize("labels", [Y, NAMES[Y]])
def test_a_stream_that_reshuffles_gives_the_same_data_each_time(labels):
    stream = slices((X, labels, X[:, 0, 0, 0])).shuffle(60).batch(8)
    dataset = nl.load_dataset(stream)
    assert dataset.fingerprint == nl.load_dataset(stream).fingerprint
    label_of = {image.tobytes(): label for image, label in zip(X, Y, strict=True)}
    assert [label_of[image.tobytes()] for image in dataset.x] == list(dataset.y)
    np.testing.assert_array_equal(dataset.sample_weight, dataset.x[:, 0, 0, 0])


def test_a_dropped_remainder_is_not_taken_for_augmentation():
    dataset = nl.load_dataset(slices((X, Y)).shuffle(60).batch(8, drop_remainder=True))
    assert dataset.size + dataset.test_size == 56 and "drop_remainder" in dataset.notes[0]


def test_splits_taken_from_a_shuffled_stream_are_refused():
    stream = slices((X, Y)).shuffle(60)
    with pytest.raises(ValueError, match="reshuffle_each_iteration=False"):
        nl.Dataset.from_tf_dataset(stream.take(45), stream.skip(45))
    fixed = slices((X, Y)).shuffle(60, seed=1, reshuffle_each_iteration=False)
    assert nl.Dataset.from_tf_dataset(fixed.take(45), fixed.skip(45)).test_size == 15


@pytest.mark.parametrize("batch", [lambda s: s, lambda s: s.batch(30, drop_remainder=True)])
def test_random_augmentation_is_refused_even_under_a_global_seed(batch):
    with pytest.raises(ValueError, match="augment="):
        nl.load_dataset(batch(slices((X, Y)).map(lambda x, y: (tf.image.random_flip_left_right(x), y))))


def test_endless_streams_are_refused(monkeypatch):
    endless = slices((X, Y)).repeat()
    for stream in (endless, endless.filter(lambda x, y: True)):
        with pytest.raises(ValueError, match="infinite"):
            nl.load_dataset(stream)
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10**6))
    monkeypatch.setattr("nlrelu_tf.data.storage._SPARE_BYTES", 0)
    with pytest.raises(ValueError, match="hasn't ended"):
        nl.load_dataset(tf.data.Dataset.range(1).flat_map(lambda _: endless))
    with pytest.raises(ValueError, match="too large for the disk"):
        nl.load_dataset(endless.take(10**9))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: slices((X, Y)).take(0), "empty"),
        (lambda: slices((NAMES[Y], Y)), "only labels may be strings"),
        (lambda: slices((X, Y, Y, Y)), "4 parts"),
        (lambda: slices((X, Y)).map(lambda x, y: (x[: y + 4], y)), "one shape"),
        (lambda: slices((np.where(np.arange(60) == 9, np.nan, 1.0), Y)), "NaN.*example 9"),
    ],
)
def test_bad_streams(make, cause):
    with pytest.raises(ValueError, match=cause):
        nl.load_dataset(make())


@pytest.fixture
def decodings(monkeypatch):
    """Makes the folder data/, and lists each time that a stream is decoded."""
    for number in range(12):
        Path("data", str(Y[number])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(X[number, ..., 0]).save(f"data/{Y[number]}/{number}.png")
    calls, decode = [], streams.decode_streams
    monkeypatch.setattr(streams, "decode_streams", lambda *given: calls.append(given[0]) or decode(*given))
    return calls


def test_a_stream_of_files_is_decoded_once_until_a_file_or_a_step_changes(decodings):
    def load(size=8):
        return nl.load_dataset(keras.utils.image_dataset_from_directory("data", image_size=(size, size), seed=1))

    first = load()
    assert (load().fingerprint, len(decodings)) == (first.fingerprint, 1)
    assert load(5).input_shape == (5, 5, 3) and load(5).has_raw_pixels
    Image.fromarray(X[59, ..., 0]).save("data/0/0.png")
    assert load().fingerprint != first.fingerprint


def test_the_seed_of_a_shuffle_counts(decodings):
    files = slices([f"data/{Y[number]}/{number}.png" for number in range(12)])

    def load(seed):
        taken = files.shuffle(12, seed, reshuffle_each_iteration=False).take(8)
        return nl.load_dataset(taken.map(lambda path: tf.io.decode_png(tf.io.read_file(path))).batch(4)).fingerprint

    assert load(1) == load(1) != load(2)
    assert len(decodings) == 2


@pytest.mark.parametrize("is_one_step", [True, False])
def test_a_stream_that_computes_its_paths_is_read_each_time(decodings, is_one_step):
    names = slices([f"{Y[number]}/{number}.png" for number in range(12)])
    prefix = "data/" if is_one_step else None
    paths = names if is_one_step else names.map(lambda name: "data/" + name)
    stream = paths.map(lambda path: tf.io.decode_png(tf.io.read_file(prefix + path if prefix else path))).batch(4)
    first = nl.load_dataset(stream).fingerprint
    Image.fromarray(X[59, ..., 0]).save("data/0/0.png")
    assert nl.load_dataset(stream).fingerprint != first
