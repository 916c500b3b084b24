import keras
import numpy as np
import pytest
from keras import layers

import nlrelu_tf as nl

X = np.random.default_rng(0).normal(size=(101, 6)).astype("float32")
Y = np.arange(101) % 3


@pytest.mark.parametrize("batch_size", [7, 500])
def test_finds_planted_dead_units_and_equals_numpy(batch_size):
    hidden = [layers.Dense(10, activation="relu", name="first"), layers.Dense(8), nl.NLReLU(0.7, name="second")]
    model = keras.Sequential([keras.Input((6,)), *hidden, layers.Dense(3, activation="softmax")])
    model.layers[0].bias.assign([-100] * 3 + [0] * 7)
    model.layers[1].bias.assign([-100] * 2 + [1] * 6)
    w1, b1, w2, b2, w3, b3 = (weight.astype(float) for weight in model.get_weights())
    first = np.maximum(X @ w1 + b1, 0)
    z = first @ w2 + b2
    second = np.log1p(0.7 * np.maximum(z, 0))
    scores = np.exp(second @ w3 + b3)
    at_second = (
        (scores / scores.sum(1, keepdims=True) - np.eye(3)[Y]) @ w3.T * (z >= 0) * 0.7 / (0.7 * np.maximum(z, 0) + 1)
    )
    at_first = at_second @ w2.T * (first > 0)

    table = nl.diagnose(model, X, Y, batch_size=batch_size)

    assert table[["layer", "units", "dead_fraction"]].to_numpy().tolist() == [["first", 10, 0.3], ["second", 8, 0.25]]
    expected = {
        "sparsity": [np.mean(first == 0), np.mean(second == 0)],
        "mean": [first.mean(), second.mean()],
        "variance": [first.var(), second.var()],
        "variance_spread": np.std([first.var(), second.var()]),
        "gradient": [np.sqrt(np.mean(at_first**2)), np.sqrt(np.mean(at_second**2))],
        "beta": [np.nan, 0.7],
    }
    for column, values in expected.items():
        np.testing.assert_allclose(table[column], values, rtol=1e-5)
    assert model.layers[0].activation is keras.activations.relu


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = (
            layers.Dense(4, activation=nl.NLReLU(0.5, trainable_beta=True)),
            layers.Dense(1, "sigmoid"),
        )

    def call(self, x):
        return self.head(self.hidden(x))


def test_a_subclassed_model_with_a_learned_beta():
    model = Subclassed()
    model.hidden.activation.log_gain.assign(np.log(3))
    table = nl.diagnose(model, X, Y % 2)
    assert (len(table), table["beta"][0]) == (1, pytest.approx(1.5))
    assert table["gradient"][0] > 0


def test_nested_models_operations_and_several_inputs():
    inner = keras.Sequential([keras.Input((6,)), layers.Dense(4, activation="elu", name="deep")])
    a, b = keras.Input((6,)), keras.Input((6,))
    table = nl.diagnose(keras.Model([a, b], layers.Dense(2)(keras.ops.relu(inner(a) + inner(b)))), [X, -X])
    assert list(table["activation"]) == ["elu", "elu", "relu"]
    assert table["gradient"].isna().all()
    assert len(nl.plot_diagnostics({"one": table, "two": table}).axes) == 4


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (X[:, :2], None, "can't take these inputs"),
        (X * np.nan, None, "NaN"),
        (X, Y[1:], "100 labels"),
        (X, Y + 1, "classes 0 to 2"),
    ],
)
def test_bad_input(x, y, cause):
    with pytest.raises(ValueError, match=cause):
        nl.diagnose(keras.Sequential([keras.Input((6,)), layers.Dense(4, "relu"), layers.Dense(3)]), x, y)
