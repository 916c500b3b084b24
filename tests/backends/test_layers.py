"""These hold on every backend. `make test-backends` runs this folder on JAX and PyTorch, with no TensorFlow."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import nlrelu_tf as nl
from nlrelu_tf.activations.prelu import ChannelPReLU
from nlrelu_tf.networks.response_normalization import LocalResponseNormalization

BACKEND = keras.backend.backend()
X = np.random.default_rng(0).normal(size=(16, 4)).astype("float32")


def as_floats(tensor):
    return ops.convert_to_numpy(tensor).astype(float)


def gradients(function, *arrays):
    """Of the sum of a function's result, by the backend's own differentiation."""
    tensors = [ops.convert_to_tensor(array) for array in arrays]
    if BACKEND == "jax":
        import jax

        return jax.jit(jax.grad(lambda tensors: function(*tensors).sum()))(tensors)
    if BACKEND == "torch":
        import torch

        return torch.autograd.grad(function(*(tensor.requires_grad_() for tensor in tensors)).sum(), tensors)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        return tape.gradient(function(*tensors), tensors)


@pytest.mark.parametrize("beta", [0.6, 1.0, 1.2])
def test_float32_is_within_4_ulp(beta):
    x = np.concatenate([np.logspace(-30, 30, 20_000), np.logspace(-8, 1, 20_000)]).astype("float32")
    exact = np.log1p(beta * x.astype(float))
    assert np.max(np.abs(as_floats(nl.nlrelu(x, beta)) - exact) / np.spacing(exact.astype("float32"))) <= 4


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("bfloat16", 8e-3)])
def test_half_types_keep_their_type_their_small_values_and_their_large_ones(dtype, tolerance):
    x = ops.cast(np.float32([1e-3, 1e-2, 1, 60_000]), dtype)
    y = nl.nlrelu(x, 1.2)
    assert y.dtype == x.dtype
    np.testing.assert_allclose(as_floats(y), np.log1p(1.2 * as_floats(x)), rtol=tolerance)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="Keras caps every op at 32 bits here by default")
def test_float64_stays_float64():
    x = np.logspace(-200, 4, 100)
    y = nl.nlrelu(ops.convert_to_tensor(x, "float64"), 1.2)
    np.testing.assert_allclose(as_floats(y), np.log1p(1.2 * x), rtol=1e-15)


def test_nan_infinity_integers_and_symbols():
    np.testing.assert_array_equal(as_floats(nl.nlrelu([np.nan, np.inf, -np.inf])), [np.nan, np.inf, 0])
    np.testing.assert_allclose(as_floats(nl.nlrelu([[-1, 3]])), [[0, np.log(4)]], rtol=1e-6)
    inputs = keras.Input((4,))
    y = keras.Model(inputs, nl.nlrelu(inputs, 0.5))(X)
    np.testing.assert_allclose(as_floats(y), np.log1p(0.5 * X.clip(0)), rtol=1e-6)


def test_the_slope_is_the_papers_equation_2():
    x = np.float32([-3e38, -1 / 0.7, -1, -1e-30, 0, 1e-3, 2, 1e10])
    (slope,) = gradients(nl.NLReLU(0.7), x)
    np.testing.assert_allclose(as_floats(slope), np.where(x >= 0, 0.7 / (0.7 * x.clip(0) + 1), 0), rtol=1e-6)


def test_a_tensor_beta_gets_its_gradient():
    beta = np.float32([0.5, 0.8, 1, 2])
    _, to_beta = gradients(nl.nlrelu, X, beta)
    np.testing.assert_allclose(as_floats(to_beta), (X.clip(0) / (beta * X.clip(0) + 1)).sum(0), rtol=1e-5)


def test_variables_serve_as_either_argument():
    y = nl.nlrelu(keras.Variable(X), keras.Variable(0.5))
    np.testing.assert_allclose(as_floats(y), np.log1p(0.5 * X.clip(0)), rtol=1e-6)


def test_bad_input_is_refused():
    with pytest.raises(nl.InputError, match="beta must be a finite number above 0"):
        nl.nlrelu(X, ops.convert_to_tensor([1.0, 1.0, 0.0, 1.0]))
    with pytest.raises(nl.InputError, match="real numbers"):
        nl.nlrelu([True, False])


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_a_step_of_fit_moves_beta_down_its_gradient(policy):
    activation = nl.NLReLU(0.7, trainable_beta=True, per_channel=True, dtype=policy)
    model = keras.Sequential([keras.Input((4,)), activation])
    model.compile(keras.optimizers.SGD(1.0), lambda _, y: ops.sum(y, -1))
    model.fit(X, X, batch_size=len(X), verbose=0)
    scaled = 0.7 * X.clip(0)
    expected = 0.7 * np.exp(-np.mean(scaled / (scaled + 1), 0))
    np.testing.assert_allclose(as_floats(activation.current_beta), expected, rtol=1e-5 if policy == "float32" else 2e-2)


def test_a_mask_passes_through():
    model = keras.Sequential([layers.Embedding(5, 3, mask_zero=True), nl.NLReLU(), layers.GlobalAveragePooling1D()])
    np.testing.assert_allclose(as_floats(model(np.array([[1, 0, 0]]))), as_floats(model(np.array([[1]]))), rtol=1e-6)


def test_prelu_has_a_slope_for_each_channel():
    prelu = ChannelPReLU()
    prelu.build((None, 4))
    slopes = np.float32([0.1, 0.2, 0.3, -1])
    prelu.alpha.assign(slopes)
    np.testing.assert_allclose(as_floats(prelu(X)), np.where(X > 0, X, slopes * X), rtol=1e-6)


@pytest.mark.parametrize("radius", [1, 6])
def test_response_normalization_follows_its_formula(radius):
    x = X.reshape(2, 2, 2, 8)
    nearby = np.abs(np.subtract.outer(range(8), range(8))) <= radius
    y = LocalResponseNormalization(radius, bias=2.0, alpha=0.3, exponent=0.6)(x)
    np.testing.assert_allclose(as_floats(y), x / (2 + 0.3 * x**2 @ nearby) ** 0.6, rtol=1e-5)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="Studies work here")
@pytest.mark.parametrize("name", ["compare", "tune_beta", "train", "reproduce", "diagnose", "NLReLUHyperModel"])
def test_studies_say_that_they_need_tensorflow(name):
    with pytest.raises(ImportError, match=f"{name} needs the TensorFlow backend.*{BACKEND}"):
        getattr(nl, name)
