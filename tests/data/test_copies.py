import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

import nlrelu_tf as nl

NOISE = np.random.default_rng(0).normal(size=(400, 6))
LABELS = np.random.default_rng(1).integers(0, 2, 400)


def rows(x):
    return {row.tobytes() for row in x}


def categories(count, levels, seed, one_hot=False):
    x = np.random.default_rng(seed).integers(0, levels, (count, len(levels)))
    y = np.random.default_rng(seed + 1).integers(0, 2, count)
    return (pd.get_dummies(pd.DataFrame(x).astype(str)).to_numpy() if one_hot else x), y


def test_noise_with_every_row_twice_scores_as_chance():
    dataset = nl.Dataset.from_arrays(np.r_[NOISE, NOISE], np.r_[LABELS, LABELS])
    assert KNeighborsClassifier(1).fit(dataset.x, dataset.y).score(dataset.x_test, dataset.y_test) < 0.6
    assert dataset.test_size == 160
    assert "400 of 800 examples repeat" in dataset.notes[1]


@given(st.integers(0, 99), st.integers(2, 30), st.sampled_from(["classes", "values", "none"]), st.booleans())
def test_copies_stay_on_one_side_of_every_split(seed, most, targets, as_bits):
    picked = np.repeat(np.arange(80), np.random.default_rng(seed).integers(1, most + 1, 80))
    x = np.random.default_rng(seed).random((80, 40))
    y = {"classes": picked % 3, "values": picked + 0.5, "none": None}[targets]
    dataset = nl.Dataset.from_arrays((x > 0.5 if as_bits else x)[picked], y)
    assert not rows(dataset.x) & rows(dataset.x_test)
    assert 0.08 < dataset.test_size / len(picked) < 0.35
    for training, validation in (dataset.partition(), dataset.partition(3, seed % 3)):
        assert len(validation) and not rows(dataset.x[training]) & rows(dataset.x[validation])


def test_one_example_with_very_many_copies_stays_in_training():
    dataset = nl.Dataset.from_arrays(np.r_[NOISE[:20], np.zeros((30, 6)), -np.zeros((30, 6))], np.arange(80) % 2)
    assert dataset.x_test.all() and dataset.x[dataset.partition()[1]].all()


@pytest.mark.parametrize("levels", [(2, 2), (3, 2, 4), (40,), (4, 4, 3, 3, 5, 3), (2,) * 12])
@pytest.mark.parametrize("one_hot", [False, True])
def test_categories_that_repeat_by_chance_are_no_leak(levels, one_hot):
    x, y = categories(1500, levels, 0, one_hot)
    assert "as expected" in nl.Dataset.from_arrays(x[:1200], y[:1200], x[1200:], y[1200:]).notes[0]
    dataset = nl.Dataset.from_arrays(x, y)
    assert dataset.test_size == pytest.approx(300, abs=40)
    if np.prod(levels) < 50:
        assert rows(dataset.x) == rows(x.astype(dataset.x.dtype))


@pytest.mark.parametrize("x", [NOISE, NOISE[:, :1], categories(400, (2,) * 20, 0)[0], categories(400, (9,) * 4, 0)[0]])
def test_given_splits_that_overlap_are_refused(x):
    with pytest.raises(ValueError, match="400 of the 400 test examples are also in the training split"):
        nl.Dataset.from_arrays(x, LABELS, x, LABELS)
    with pytest.raises(ValueError, match="test examples are also in the validation split"):
        nl.Dataset.from_arrays(x[:300], LABELS[:300], x[300:], LABELS[300:], x_val=x[300:], y_val=LABELS[300:])


@pytest.mark.parametrize("x", [NOISE, categories(400, (2,) * 20, 0)[0]])
def test_oversampling_before_the_split_is_refused(x):
    order = np.random.default_rng(0).permutation(1200) % 400
    with pytest.raises(ValueError, match="oversample"):
        nl.Dataset.from_arrays(x[order[:900]], LABELS[order[:900]], x[order[900:]], LABELS[order[900:]])


def test_a_few_shared_examples_are_counted():
    dataset = nl.Dataset.from_arrays(NOISE[:303], LABELS[:303], NOISE[300:], LABELS[300:])
    assert dataset.notes == ("3 of the 100 test examples are also in the training split.",)
