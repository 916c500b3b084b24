from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import nlrelu_tf as nl
from nlrelu_tf.activations.catalogue import Activation


@pytest.mark.parametrize(
    ("value", "label", "at_minus_one"),
    [
        ("lrelu", "lrelu", -0.01),
        ("lrelu:0.2", "lrelu:0.2", -0.2),
        ("leaky_relu", "leaky_relu", -0.2),
        ("ELU:0.5", "elu:0.5", 0.5 * np.expm1(-1)),
        ("elu:1", "elu", np.expm1(-1)),
        ("steep = lrelu:0.5", "steep", -0.5),
        (("square", lambda x: x * x), "square", 1),
        (layers.LeakyReLU(), "lrelu:0.3", -0.3),
    ],
)
def test_a_name_may_have_a_parameter_and_a_label(value, label, at_minus_one):
    activation = Activation.parse(value)
    assert activation.label == label
    assert float(activation.layer("a")(-np.ones((1, 1)))[0, 0]) == pytest.approx(at_minus_one)


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (layers.ReLU(), "relu"),
        (layers.ReLU, "relu"),
        (layers.Activation("relu"), "relu"),
        (tf.nn.relu, "relu"),
        (layers.ReLU(6), "relu6"),
        ("silu", "swish"),
        (nl.NLReLU(0.7), "nlrelu:0.7"),
    ],
)
def test_the_same_function_is_the_same_activation(value, name):
    assert Activation.parse(value) == Activation.parse(name)
    assert Activation.parse(value).identity == Activation.parse(name).identity


def test_a_function_in_a_file_is_known_by_what_it_computes():
    def parse(source):
        Path("mine.py").write_text(f"import tensorflow as tf\n{source}")
        return Activation.parse("rival=mine.py:f")

    plain = parse("def f(x): return tf.maximum(x, 0.1 * x)")
    assert (plain.label, plain.name) == ("rival", "f")
    assert parse("def f(renamed): return tf.maximum(renamed, 0.1 * renamed)").identity == plain.identity
    assert parse("def f(x): return tf.maximum(x, 0.2 * x)").identity != plain.identity
    gradient = "@tf.custom_gradient\ndef f(x): return tf.maximum(x, 0), lambda g: {} * g"
    assert parse(gradient.format(1)).identity != parse(gradient.format(2)).identity
    assert parse("def f(x): return tf.ensure_shape(tf.numpy_function(abs, [x], x.dtype), x.shape)").identity is None


class Bent(layers.Layer):
    def call(self, x):
        return keras.ops.maximum(x, self.slope * x)


def test_a_layer_is_taken_as_it_is_now():
    layer = Bent()
    layer.slope = 0.25
    before = Activation.parse(layer)
    layer.slope = 0.5
    assert before != Activation.parse(layer)
    assert before.layer("a")(-np.ones((1, 1)))[0, 0] == -0.25


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("gelu:0.5", "take a number"),
        ("lrelu:steep", "Write a number"),
        ("lrelu:-1", "0 or more"),
        ("nlrelu:0", "above 0"),
        ("=relu", "label must be"),
        ("absent_module:f", "Can't import absent_module"),
        (lambda x: x[:, :1], "of the shape that it was given"),
        (3, "a name, a layer or a function"),
    ],
)
def test_bad_activations(value, cause):
    with pytest.raises(nl.InputError, match=cause):
        Activation.parse(value)
