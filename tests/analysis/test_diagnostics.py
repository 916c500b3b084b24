import keras
import numpy as np
import pytest
import tensorflow as tf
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
        (X[:, :2], None, "can't be called on inputs"),
        (X * np.nan, None, "NaN"),
        (X, Y[1:], "100 labels"),
        (X, Y + 1, "classes 0 to 2"),
        (X, X[:, :2], r"3 output\(s\), but y has 2"),
    ],
)
def test_bad_input(x, y, cause):
    with pytest.raises(ValueError, match=cause):
        nl.diagnose(keras.Sequential([keras.Input((6,)), layers.Dense(4, "relu"), layers.Dense(3)]), x, y)


def small(outputs, head=None):
    return keras.Sequential(
        [keras.Input((6,)), layers.Dense(5), layers.Activation("gelu"), layers.Dense(outputs, head)]
    )


def gradient_by_hand(model, losses, x=X):
    """`losses` gives each example's loss from the outputs."""
    hidden = model.layers[0](x)
    with tf.GradientTape() as tape:
        tape.watch(hidden)
        total = tf.reduce_sum(losses(model.layers[2](model.layers[1](hidden))))
    return np.sqrt(np.mean(np.square(tape.gradient(total, hidden))))


FLAGS, ONE_HOT = (X[:, :3] > 0).astype("float32"), np.eye(3, dtype="float32")[Y]
SMOOTHED = keras.losses.CategoricalCrossentropy(label_smoothing=0.2)


@pytest.mark.parametrize(
    ("outputs", "head", "loss", "y", "task", "losses"),
    [
        (1, None, None, X[:, 0], None, lambda p: (p - X[:, :1]) ** 2),
        (1, None, None, Y, "regression", lambda p: (p - Y[:, None]) ** 2),
        (3, None, None, FLAGS, None, lambda p: keras.losses.binary_crossentropy(FLAGS, p, from_logits=True)),
        (3, "softmax", None, 0 * Y, None, lambda p: -tf.math.log(p[:, 0])),
        (1, None, "mae", Y, None, lambda p: abs(p - Y[:, None])),
        (6, None, keras.losses.Huber(reduction="sum"), X, None, lambda p: keras.losses.huber(X, p)),
        (3, "softmax", SMOOTHED, np.array(list("abc"))[Y], None, lambda p: SMOOTHED.call(ONE_HOT, p)),
        (3, "softmax", "sparse_categorical_crossentropy", ONE_HOT, None, lambda p: -ONE_HOT * tf.math.log(p)),
    ],
)
def test_the_gradient_is_that_of_the_compiled_loss_or_else_the_tasks(outputs, head, loss, y, task, losses):
    model = small(outputs, head)
    if loss:
        model.compile(loss=loss)
    table = nl.diagnose(model, X, y, batch_size=40, task=task)
    assert table["gradient"].tolist() == [pytest.approx(gradient_by_hand(model, losses), rel=1e-4)]


@pytest.mark.parametrize("as_dataset", [False, True])
def test_an_unbuilt_model_is_built_by_the_data(as_dataset):
    model = keras.Sequential([layers.Dense(4, "relu"), layers.Dense(3)])
    table = nl.diagnose(model, nl.Dataset.from_arrays(X, Y)) if as_dataset else nl.diagnose(model, X, Y)
    assert table["gradient"][0] > 0


def test_whole_amounts_need_the_task():
    with pytest.raises(nl.InputError, match="task='regression'"):
        nl.diagnose(small(1), X, Y)


def test_several_outputs_count_by_their_loss_weights():
    model = small(1)
    both = keras.Model(model.inputs[0], {"a": model.outputs[0], "b": model.outputs[0] * 2})
    y = {"a": X[:, :1], "b": X[:, 1:2]}
    with pytest.raises(nl.InputError, match="Compile it"):
        nl.diagnose(both, X, y)
    both.compile(loss={"a": "mse", "b": "mae"}, loss_weights={"a": 1, "b": 3})
    expected = gradient_by_hand(model, lambda p: (p - y["a"]) ** 2 + 3 * abs(2 * p - y["b"]))
    assert nl.diagnose(both, X, y)["gradient"][0] == pytest.approx(expected, rel=1e-4)


def test_a_dataset_gives_its_test_split_with_its_weights():
    weights = np.linspace(0.5, 2, 21, dtype="float32")
    data = nl.Dataset.from_arrays(
        X[:80], X[:80, 0], X[80:], X[80:, 0], sample_weight=np.ones(80), sample_weight_test=weights
    )
    model = small(1)
    expected = gradient_by_hand(model, lambda p: weights * (p[:, 0] - X[80:, 0]) ** 2, X[80:])
    assert nl.diagnose(model, data)["gradient"][0] == pytest.approx(expected, rel=1e-4)


def test_a_datasets_pixels_are_scaled_as_in_a_study():
    pixels = np.random.default_rng(0).integers(0, 256, (101, 8, 8, 1), "uint8")
    data = nl.Dataset.from_arrays(pixels, Y)
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Conv2D(2, 3, activation="mish"), layers.Flatten(), layers.Dense(3)]
    )
    columns = ["mean", "gradient"]
    by_hand = nl.diagnose(model, data.x_test / 255, data.y_test)
    np.testing.assert_allclose(nl.diagnose(model, data)[columns], by_hand[columns], rtol=1e-5)


class Block(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.functions = [tf.nn.silu, lambda x: keras.ops.gelu(x)]

    @tf.function
    def call(self, x):
        return self.functions[1](self.functions[0](x) - 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["tanh", "swish", "gelu", "hard_swish", "prelu"]),
        ({"replace": "rectifiers"}, ["swish", "gelu", "hard_swish", "prelu"]),
        ({"replace": "gelu,tanh"}, ["tanh", "gelu"]),
        ({"where": ["first", "block"]}, ["tanh", "swish", "gelu"]),
    ],
)
def test_finds_every_hidden_kind_but_no_gate_output_or_recurrent_cell(options, expected):
    inputs = keras.Input((3, 2))
    x = layers.Dense(4, "tanh", name="first")(layers.GRU(4)(inputs))
    x = layers.Dense(4, "hard_swish")(Block(name="block")(x))
    x = layers.PReLU()(x * layers.Dense(4, "sigmoid")(x))
    model = keras.Model(inputs, layers.Dense(1, "relu")(x))
    assert list(nl.diagnose(model, X.reshape(-1, 3, 2), **options)["activation"]) == expected
