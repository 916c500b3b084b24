import keras
import numpy as np
import pytest
from keras import layers, ops

import nlrelu_tf as nl

# On TensorFlow, tests/models and tests/networks cover this sooner.
pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(8, 6)).astype("float32")


@pytest.mark.parametrize(("name", "activation"), [("mlp", "nlrelu-trainable"), ("alexnet", "prelu")])
def test_the_papers_networks_build_and_learn(name, activation):
    x = np.random.default_rng(0).random((4, 12, 12, 1), "float32")
    model = nl.build_model(name, activation, input_shape=(12, 12, 1), num_classes=2)
    model.compile(keras.optimizers.SGD(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    slopes = [weight for weight in model.weights if weight.name in ("log_gain", "alpha")]
    before = [slope.numpy().copy() for slope in slopes]
    assert np.isfinite(model.train_on_batch(x, np.array([0, 1, 0, 1])))
    assert slopes
    assert all(np.any(slope.numpy() != start) for slope, start in zip(slopes, before, strict=True))


def test_one_seed_gives_the_same_kernels_whatever_the_activation():
    first, second, other = (
        nl.build_model("mlp", activation, seed=seed).get_weights()[0]
        for activation, seed in [("relu", 1), ("nlrelu", 1), ("relu", 2)]
    )
    np.testing.assert_array_equal(first, second)
    assert np.any(first != other)


def sequential():
    return keras.Sequential(
        [keras.Input((6,)), layers.Dense(5, "gelu"), layers.Dense(4), layers.ReLU(), layers.Dense(1, "sigmoid")]
    )


def functional():
    inputs = keras.Input((6,))
    return keras.Model(inputs, layers.Dense(1, "sigmoid")(ops.relu(layers.Dense(4)(layers.Dense(5, "swish")(inputs)))))


@keras.saving.register_keras_serializable(package="backend_tests")
class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.second, self.head = layers.Dense(5, "mish"), layers.Dense(4), layers.Dense(1, "sigmoid")
        self.rectify = layers.LeakyReLU()

    def call(self, x):
        return self.head(self.rectify(self.second(self.first(x))))


@pytest.mark.parametrize("make", [sequential, functional, Subclassed])
def test_a_copy_with_nlrelu_computes_it_trains_alone_and_saves(make, tmp_path):
    model = make()
    before = model.predict(X, verbose=0)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    w1, b1, w2, b2, w3, b3 = model.get_weights()
    hidden = np.log1p(0.7 * (np.log1p(0.7 * (X @ w1 + b1).clip(0)) @ w2 + b2).clip(0))

    copy = nl.replace_activations(model, "nlrelu-trainable:0.7", verbose=False)

    np.testing.assert_allclose(copy.predict(X, verbose=0), 1 / (1 + np.exp(-(hidden @ w3 + b3))), rtol=1e-5)
    copy.fit(X, np.ones(8), verbose=0)
    assert [bool(weight.numpy()) for weight in copy.trainable_weights if weight.name == "log_gain"] == [True, True]
    np.testing.assert_array_equal(model.predict(X, verbose=0), before)
    copy.save(tmp_path / "copy.keras")
    loaded = keras.saving.load_model(tmp_path / "copy.keras")
    np.testing.assert_allclose(loaded.predict(X, verbose=0), copy.predict(X, verbose=0), rtol=1e-6)
