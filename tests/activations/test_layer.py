import doctest
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.activations import function, layer
from nlrelu_tf.activations.catalogue import Activation

X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")


@pytest.mark.parametrize("module", [function, layer])
def test_docstring_examples(module):
    assert doctest.testmod(module) == (0, 1)


def test_every_form_loads_in_a_new_process_whose_settings_the_import_leaves_alone():
    model = keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(5, activation=nl.nlrelu),
            layers.Dense(5, activation=nl.NLReLU(0.7)),
            layers.Dense(5, activation=nl.NLReLU(0.7, trainable_beta=True)),
            layers.Dense(5, activation=nl.NLReLU(0.7, trainable_beta=True, per_channel=True)),
            layers.Dense(5),
            nl.NLReLU(1.1, trainable_beta=True, per_channel=True),
        ]
    )
    model.compile(keras.optimizers.SGD(0.5), "mse")
    model.fit(X, np.ones((16, 5)), epochs=3, verbose=0)
    assert all(np.any(weight.numpy()) for weight in model.weights if weight.name == "log_gain")
    model.save("model.keras")
    np.savez("expected.npz", x=X, y=model(X))
    script = """
import os, sys, keras, numpy as np, tensorflow as tf
settings = lambda: (dict(os.environ), keras.config.floatx(), keras.config.dtype_policy().name, tf.get_logger().level)
before = settings()
import nlrelu_tf
assert settings() == before
assert not {"tensorflow_datasets", "keras_tuner", "loky", "nlrelu_tf.studies"} & set(sys.modules)
expected = np.load("expected.npz")
np.testing.assert_allclose(keras.saving.load_model("model.keras")(expected["x"]), expected["y"], rtol=1e-6)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("update", [-1e30, -200.0, 1e30])
def test_trainable_beta_stays_positive_and_finite(update):
    activation = nl.NLReLU(0.7, trainable_beta=True)
    assert float(activation.current_beta) == np.float32(0.7)
    activation.trainable_weights[0].assign_add(update)
    assert 0 < float(activation.current_beta) < np.inf
    assert np.isfinite(activation(X)).all()


def test_a_host_layer_has_beta_before_its_first_call():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2, activation=nl.NLReLU(trainable_beta=True))])
    assert [weight.name for weight in model.trainable_weights] == ["kernel", "bias", "log_gain"]


def test_per_channel_needs_a_trainable_beta_and_known_channels():
    with pytest.raises(ValueError, match="needs trainable_beta"):
        nl.NLReLU(per_channel=True)
    with pytest.raises(ValueError, match="known last axis"):
        nl.NLReLU(trainable_beta=True, per_channel=True)(keras.Input((None,)))


def test_mask_passes_through():
    outputs = nl.NLReLU()(layers.Embedding(5, 3, mask_zero=True)(np.array([[1, 0]])))
    np.testing.assert_array_equal(outputs._keras_mask, [[True, False]])


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_follows_the_dtype_policy(policy):
    activation = nl.NLReLU(0.7, trainable_beta=True, per_channel=True, dtype=policy)
    y = activation(X)
    assert (y.dtype.name, activation.log_gain.dtype) == (activation.compute_dtype, activation.variable_dtype)
    np.testing.assert_allclose(y.numpy().astype(float), np.log1p(0.7 * X.clip(0)), rtol=2e-2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NL-ReLU:0.5", np.log1p([0, 1])),
        ("nlrelu_trainable", np.log1p([0, 2])),
        ("LReLU", [-0.01, 2]),
        ("prelu", [-0.25, 2]),
        ("swish", [-1 / (1 + np.e), 2 / (1 + np.exp(-2))]),
        ("Hard-Tanh", [-1, 1]),
    ],
)
def test_catalogue_has_the_papers_settings(name, expected):
    np.testing.assert_allclose(Activation.parse(name).layer("a")(np.array([[-1.0, 2.0]]))[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "cause"), [("rleu", "Did you mean 'relu'"), ("tanh:2", "tanh:2"), ("nlrelu:x", "nlrelu:0.7")]
)
def test_bad_activation_names(name, cause):
    with pytest.raises(ValueError, match=cause):
        Activation.parse(name)


def test_layers_with_other_settings_are_other_activations():
    gentle, again, steep = (Activation.parse(layers.LeakyReLU(slope)) for slope in (0.1, 0.1, 0.2))
    assert gentle == again != steep
    assert gentle.label == "lrelu:0.1"
