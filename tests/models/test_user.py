from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from nlrelu_tf.activations.catalogue import Activation
from nlrelu_tf.models.seeding import SeededModel
from nlrelu_tf.networks.sources import resolve_network

SOURCE = """
import keras
FACTOR = {factor}
class Gain(keras.layers.Layer):
    def call(self, x):
        return FACTOR * x
def build():
    hidden = [keras.layers.Dense({width}, activation="relu"), Gain(), keras.layers.Dense(3, trainable=False)]
    return keras.Sequential([keras.Input((4,)), *hidden, keras.layers.Dense(2)])
"""


def identity(width=5, factor=2):
    Path("model.py").write_text(SOURCE.format(width=width, factor=factor))
    return resolve_network("model.py:build").identity


def test_identity_ignores_automatic_names_but_not_widths_or_code():
    assert identity() == identity()
    assert len({identity(), identity(width=6), identity(factor=3)}) == 3


def test_identity_counts_kept_weights_only():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3, activation="relu", trainable=False), layers.Dense(2)])
    before = resolve_network(model).identity
    model.layers[1].bias.assign([1, 1])
    assert resolve_network(model).identity == before
    model.layers[0].bias.assign([1, 1, 1])
    assert resolve_network(model).identity != before


def test_each_seed_starts_trainable_layers_afresh_and_keeps_the_rest():
    normalization = layers.Normalization()
    normalization.adapt(np.arange(40.0).reshape(10, 4))
    fixed = layers.Dense(3, activation="relu", kernel_initializer=keras.initializers.HeNormal(seed=1), name="fixed")
    custom = layers.Dense(3, kernel_initializer=numpy_normal, name="custom")
    frozen = layers.Dense(2, trainable=False, name="frozen")
    network = resolve_network(keras.Sequential([keras.Input((4,)), normalization, fixed, custom, frozen]))

    def started(activation, seed):
        seeded = SeededModel(partial(network.assemble, Activation.parse(activation), (4,), 2), 99, network.is_studied)
        seeded.reseed(seed)
        network.restore_kept(seeded.model)
        return seeded.model

    first, paired, second = started("relu", 0), started("prelu", 0), started("relu", 1)
    for name in ("fixed", "custom"):
        np.testing.assert_array_equal(first.get_layer(name).kernel, paired.get_layer(name).kernel)
        assert not np.array_equal(first.get_layer(name).kernel, second.get_layer(name).kernel)
    np.testing.assert_array_equal(second.get_layer("frozen").kernel, frozen.kernel)
    np.testing.assert_array_equal(second.layers[0](np.ones((1, 4))), normalization(np.ones((1, 4))))


def numpy_normal(shape, dtype=None):
    return np.random.normal(size=shape).astype(dtype)


def headed(*head, shape=(4,), loss=None):
    model = keras.Sequential([keras.Input(shape), layers.Dense(3, activation="relu"), *head])
    model.compile(loss=loss)
    return model


@pytest.mark.parametrize(
    ("build", "task"),
    [
        (lambda: headed(layers.Dense(1), loss="mse"), "regression"),
        (lambda: headed(layers.Dense(4, activation="sigmoid")), "multi-label"),
        (lambda: headed(layers.Dense(4), shape=(5, 4)), "segmentation or sequence"),
        (lambda: "model", "must return a keras.Model"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_other_tasks_are_refused_by_name(build, task):
    with pytest.raises(ValueError, match=task):
        resolve_network(build)


def test_a_file_is_loaded_in_safe_mode():
    headed(layers.Dense(2)).save("plain.keras")
    assert resolve_network("plain.keras").name == "plain"
    headed(layers.Lambda(lambda x: x), layers.Dense(2)).save("code.keras")
    with pytest.raises(ValueError, match="module:function"):
        resolve_network("code.keras")


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (lambda: layers.Rescaling(1 / 255), True),
        (lambda: layers.Lambda(lambda x: x / 127.5 - 1), True),
        (lambda: layers.Lambda(lambda x: x[:, ::-1]), False),
        (layers.Flatten, False),
    ],
)
def test_knows_whether_a_model_scales_its_inputs(first, expected):
    model = keras.Sequential([keras.Input((4,)), first(), layers.Dense(3, activation="relu"), layers.Dense(2)])
    assert resolve_network(model).scales_inputs == expected
