from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from nlrelu_tf.tasks.metrics import METRICS, MOST_CONTRIBUTIONS, pooled


def examples(kind, seed, count=60):
    random = np.random.default_rng(seed)
    if kind == "values":
        y = random.normal(size=(count, 2))
        return y, y + random.normal(size=y.shape)
    if kind == "labels":
        y = random.permuted(np.arange(3 * count).reshape(count, 3) % 4 == 0, axis=0)
        return y.astype(float), np.round(0.3 * y + 0.7 * random.random(y.shape), 1)
    y = random.permutation(np.arange(count) ** 2 % 7 % (2 if kind == "binary" else 3))
    scores = random.random((count, y.max() + 1)) + 0.4 * np.eye(y.max() + 1)[y]
    scores /= scores.sum(1, keepdims=True)
    return y, np.round(scores[:, 1], 1) if kind == "binary" else scores


def deciding(score, **options):
    return lambda y, p: score(y, p.argmax(1) if y.ndim < p.ndim else p > 0.5, **options)


CASES = [
    ("accuracy", "classes", deciding(reference.accuracy_score)),
    ("accuracy", "labels", lambda y, p: 1 - reference.hamming_loss(y, p > 0.5)),
    ("balanced_accuracy", "classes", deciding(reference.balanced_accuracy_score)),
    ("f1", "binary", deciding(reference.f1_score)),
    ("f1", "classes", deciding(reference.f1_score, average="macro")),
    ("f1", "labels", deciding(reference.f1_score, average="macro")),
    ("auc", "binary", reference.roc_auc_score),
    ("auc", "classes", partial(reference.roc_auc_score, multi_class="ovr")),
    ("auc", "labels", reference.roc_auc_score),
    ("rmse", "values", lambda y, p: reference.root_mean_squared_error(y.ravel(), p.ravel())),
    ("mae", "values", reference.mean_absolute_error),
    ("r2", "values", reference.r2_score),
]


@given(st.sampled_from(CASES), st.integers(0, 1000))
def test_contributions_average_to_scikit_learns_score(case, seed):
    name, kind, score = case
    y, predictions = examples(kind, seed)
    assert METRICS[name].contributions(y, predictions).mean() == pytest.approx(score(y, predictions))


@pytest.mark.parametrize(("name", "kind", "score"), CASES)
def test_a_contribution_is_what_leaving_the_example_out_shows(name, kind, score):
    y, predictions = examples(kind, 0, 2000)
    whole = score(y, predictions)
    left_out = [2000 * whole - 1999 * score(np.delete(y, i, 0), np.delete(predictions, i, 0)) for i in range(4)]
    assert METRICS[name].contributions(y, predictions)[:4] == pytest.approx(left_out, abs=0.02)


def test_many_contributions_are_pooled_with_the_same_mean_and_error():
    values = np.random.default_rng(0).normal(5, 1, 70_001)
    few = pooled(values)
    assert (len(few), few.mean()) == (MOST_CONTRIBUTIONS, pytest.approx(values.mean()))
    assert few.var() / len(few) == pytest.approx(values.var() / len(values), rel=0.05)
